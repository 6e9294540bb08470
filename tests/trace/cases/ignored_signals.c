/* An ignored signal, which only tracing makes visible, cuts short neither a wait nor a large write.
 * build: gcc -O2
 * calls: wait_out=1 send_all=2
 */
#include "case.h"
#include <sys/epoll.h>
#include <sys/uio.h>

static char bytes[1 << 20];

CALLED void wait_out(void) {
    struct epoll_event event;
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    CHECK(epoll_wait(epoll_create1(0), &event, 1, 100) == 0);
    clock_gettime(CLOCK_MONOTONIC, &end);
    CHECK((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec >= 100000000);
}

CALLED long send_all(int pipe_end, int is_vector) {
    struct iovec halves[] = {{bytes, sizeof bytes / 2}, {bytes + sizeof bytes / 2, sizeof bytes / 2}};
    return is_vector ? writev(pipe_end, halves, 2) : write(pipe_end, bytes, sizeof bytes);
}

int main(void) {
    int ends[2], status;
    for (size_t place = 0; place < sizeof bytes; place++) bytes[place] = place % 251;
    CHECK(pipe(ends) == 0);
    if (!fork()) {
        FILE *input = fdopen(ends[0], "r");
        close(ends[1]);
        for (size_t place = 0; place < 2 * sizeof bytes; place++) {
            if (place % 65536 == 0) usleep(3000);
            CHECK(getc_unlocked(input) == (int)(place % sizeof bytes % 251));
        }
        _exit(getc(input) != EOF);
    }
    for (int is_vector = 0; is_vector < 2; is_vector++) {
        timer_t timer;
        timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGWINCH}, &timer);
        timer_settime(timer, 0, &(struct itimerspec){{0, 7000000}, {0, 7000000}}, NULL);
        if (is_vector) wait_out();
        CHECK(send_all(ends[1], is_vector) == sizeof bytes);
        timer_delete(timer);
    }
    close(ends[1]);
    CHECK(wait(&status) > 0 && status == 0);
}
