/* Every way to start a process or a thread, after closing all descriptors as a daemon does.
 * build: gcc -O2 -pthread
 * build: gcc -O2 -pthread -static
 * calls: main=3 in_fork=1000 in_clone=1000 in_exec=2 in_thread=40000 launch=1
 * edges: main>in_fork=1000 main>in_exec=2 worker>in_thread=40000
 */
#include "case.h"
#include <sched.h>
#include <spawn.h>

#define THREADS 40
static pthread_barrier_t all_started;

CALLED void in_fork(void) { WORK(); }
CALLED void in_clone(void) { WORK(); }
CALLED void in_exec(void) { WORK(); }
CALLED void in_thread(void) { WORK(); }

CALLED int cloned(void *unused) {
    for (int round = 0; round < 1000; round++) in_clone();
    return unused != NULL;
}

CALLED void *worker(void *unused) {
    pthread_barrier_wait(&all_started);
    for (int round = 0; round < 1000; round++) in_thread();
    return unused;
}

CALLED void launch(char **again) {
    if (!vfork()) execv(again[0], again), _exit(1);
}

int main(int count, char **words) {
    if (count > 1) return in_exec(), 0;
    static char stack[1 << 18];
    char *again[] = {words[0], "again", NULL};
    closefrom(3);
    int file = memfd_create("mine", 0), status;
    if (!fork()) {
        for (int round = 0; round < 1000; round++) in_fork();
        _exit(0);
    }
    clone(cloned, stack + sizeof stack, SIGCHLD, NULL);
    launch(again);
    posix_spawn(&status, again[0], NULL, NULL, again, NULL);
    while (wait(&status) > 0) CHECK(status == 0);

    pthread_t threads[THREADS];
    pthread_barrier_init(&all_started, NULL, THREADS);
    for (int which = 0; which < THREADS; which++) pthread_create(&threads[which], NULL, worker, NULL);
    for (int which = 0; which < THREADS; which++) pthread_join(threads[which], NULL);
    CHECK(file == 3 && lseek(file, 0, SEEK_END) == 0 && dup(0) == 4);
}
