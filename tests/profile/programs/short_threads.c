/* Works in threads that are mostly too short to get a sample, and then waits in vfork. */
#include <pthread.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static
static volatile long sink;

FUNCTION void *task(void *unused) {
    unsigned long state = 1;
    for (int step = 0; step < 300000; step++) {
        state = state * 0x5851f42d4c957f2d + 1;
        __asm__ volatile("" : "+r"(state));
    }
    return unused;
}

FUNCTION void start_child(void) {
    if (!vfork()) usleep(100000), _exit(0);
    sink++;
}

int main(void) {
    pthread_t thread;
    for (int turn = 0; turn < 1500; turn++) pthread_create(&thread, NULL, task, NULL), pthread_join(thread, NULL);
    start_child();
}
