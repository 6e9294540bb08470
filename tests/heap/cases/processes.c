/* A daemon's habits, a fork and an exec. What a child inherits counts in its parent, and the child may free it.
 * build: $CC processes.c -o processes
 * run: ./processes
 * allocations: in_parent=1 in_fork=20 before_exec=1 after_exec=300
 * leaked_bytes: in_parent=1000 in_fork=20000 before_exec=1000 after_exec=300000
 * lost_bytes: in_parent=0 in_fork=19000 before_exec=0 all=318000
 * unknown_frees: all=0
 */
#include "case.h"

#include <sched.h>
#include <sys/wait.h>

static inline __attribute__((always_inline)) void leak(int count) {
    while (count--) sink = malloc(1000);
}

FRAME void in_parent(void) { leak(1); }
FRAME void in_fork(void) { leak(20); }
FRAME void before_exec(void) { leak(1); }
FRAME void after_exec(void) { leak(300); }

int main(int count, char **arguments) {
    if (count > 1) {
        after_exec();
        return 0;
    }
    closefrom(3);
    in_parent();
    /* This fails in a process with a second thread. */
    CHECK(unshare(CLONE_THREAD) == 0 && dup(0) == 3);
    if (fork() == 0) {
        free(sink);
        in_fork();
        exit(0);
    }
    if (fork() == 0) {
        before_exec();
        execl("/proc/self/exe", arguments[0], "again", NULL);
    }
    while (wait(NULL) > 0) {}
    return 0;
}
