/* Cancels a waiting thread once the file "go" exists. Built with -fexceptions, only unwinding runs its cleanup. */
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

static void *wait_long(void *unused) {
    pthread_cleanup_push((void (*)(void *))(void (*)(void))puts, "cleaned up");
    epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 600000);
    pthread_cleanup_pop(0);
    return unused;
}

int main(void) {
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_create(&thread, NULL, wait_long, NULL);
    while (access("go", F_OK) != 0) usleep(10000);
    return pthread_cancel(thread) || pthread_join(thread, NULL);
}
