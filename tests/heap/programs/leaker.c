/* Does what its arguments say, in turn. */
#include "case.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static void *volatile kept;

FRAME void lose(void) {
    for (int i = 0; i < 100; i++) sink = malloc(1000);
    sink = NULL;
}

/* Each block that the list points to is reachable throughout, though the list is mostly on the move. */
static void *churn(void *ready) {
    void **list = malloc(1 << 16);
    for (int i = 0; i < 100; i++) list[i] = malloc(10);
    *(volatile int *)ready = 1;
    for (int i = 0; list; i++) {
        void *volatile wall = malloc(3000);
        list = realloc(list, i % 2 ? 1 << 16 : 1 << 15);
        free(wall);
    }
    return NULL;
}

int main(int count, char **words) {
    static volatile int ready;
    for (words++; --count > 0; words++) {
        if (!strcmp(*words, "lose")) lose();
        if (!strcmp(*words, "keep")) kept = malloc(500);
        if (!strcmp(*words, "drop")) kept = NULL;
        if (!strcmp(*words, "lose-one-and-quit")) sink = malloc(40), sink = NULL, _exit(0);
        if (!strcmp(*words, "exec")) execl("/bin/true", "true", NULL);
        if (!strcmp(*words, "fail-exec")) execl("/dev/null", "null", NULL);
        if (!strcmp(*words, "forbid-clock")) prctl(PR_SET_TSC, PR_TSC_SIGSEGV), free(kept);
        if (!strcmp(*words, "child") && fork() != 0) return wait(NULL) < 0;
        if (!strcmp(*words, "daemon") && fork() != 0) return 0;
        if (!strcmp(*words, "linger")) sleep(4);
        if (!strcmp(*words, "churn")) {
            pthread_create(&(pthread_t){0}, NULL, churn, (void *)&ready);
            while (!ready) {}
        }
    }
    return 0;
}
