/* The program in the README's examples. It leaks on purpose. Build: cc -g shop.c -o shop */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *copy_name(int id) {
    char *name = malloc(64);
    sprintf(name, "item %d", id);
    return name;
}

static int price(int id) { return strlen(copy_name(id)); }

static int add_up(int items) {
    int sum = 0;
    while (items--) sum += price(items);
    return sum;
}

static void load(void) {
    free(calloc(1, 2000000));
    puts("catalogue loaded");
}

int main(void) {
    load();
    printf("total %d\n", add_up(1000));
}
