/* Starts and ends threads as fast as it can, and now and then a child. */
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long sink;
__attribute__((noinline)) void leaf(void) { sink++; }

static void *job(void *unused) {
    for (int i = 0; i < 300; i++) leaf();
    return unused;
}

static void *boss(void *unused) {
    for (pthread_t thread;;)
        if (!pthread_create(&thread, NULL, job, NULL)) pthread_join(thread, NULL);
}

int main(void) {
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, boss, NULL);
    if (write(1, "ok\n", 3) != 3) return 1;
    for (;; usleep(2000)) fork() ? wait(NULL) : (job(NULL), _exit(0), 0);
}
