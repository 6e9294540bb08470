/* Has the kernel start an io_uring worker in this process, where io_uring is allowed. */
#include <linux/io_uring.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    struct io_uring_params about = {.flags = IORING_SETUP_SQPOLL};
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    puts(syscall(SYS_io_uring_setup, 4, &about) < 0 ? "none" : "ready");
    fflush(stdout);
    for (;;) usleep(10000);
}
