/* Grows in three known phases, with a pause after each. It allocates nothing else. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static

static void *tables[100], *rows[300];

FUNCTION void fill_tables(void) {
    for (int place = 0; place < 100; place++) tables[place] = malloc(1000);
}

FUNCTION void add_rows(void) {
    for (int place = 0; place < 300; place++) rows[place] = malloc(200);
}

FUNCTION void churn(void) {
    for (int turn = 0; turn < 50; turn++) free(malloc(70));
}

FUNCTION void drop_tables(void) {
    for (int place = 0; place < 40; place++) free(tables[place]);
}

FUNCTION void in_child(void) {
    if (!fork()) rows[0] = malloc(5000), _exit(0);
    wait(NULL);
}

FUNCTION void second(void) { add_rows(), churn(); }

int main(void) {
    fill_tables();
    usleep(150000);
    second();
    usleep(150000);
    drop_tables(), in_child();
    usleep(1200000);
    free(malloc(1));
}
