/* Timer signals land at any instruction, mostly in stubs. Each handler must unwind to main, and half of them leave
 * by siglongjmp from a stack within main's frame. On aarch64, nothing unwinds from a procedure linkage table.
 * build on x86_64: gcc -O2
 * build on aarch64: gcc -O2 -fno-plt
 * calls: main=1 on_alarm=400 reaches_main=400
 * edges: on_alarm>reaches_main=400
 */
#include "case.h"
#include <execinfo.h>

static volatile int handled;
static sigjmp_buf again;
static void *return_to_main;
static const struct itimerval soon = {{0, 0}, {0, 300}};

CALLED int reaches_main(void) {
    void *frames[64];
    for (int count = backtrace(frames, 64); count--;)
        if (frames[count] == return_to_main) return 1;
    return 0;
}

CALLED void on_alarm(int number) {
    CHECK(number == SIGALRM && reaches_main());
    if (++handled % 2) siglongjmp(again, 1);
    if (handled < 400) setitimer(ITIMER_REAL, &soon, NULL);
}

CALLED long small(long value) { return value * 3 + sink; }
CALLED long framed(long value) { return small(value) + small(value + 1); }

CALLED void spin(void) {
    return_to_main = __builtin_return_address(0);
    sigsetjmp(again, 1);
    setitimer(ITIMER_REAL, &soon, NULL);
    for (long value = 0; handled < 400; value++) CHECK(framed(value) == 6 * value + 3);
}

int main(void) {
    char stack[1 << 16];
    void *frame;
    backtrace(&frame, 1);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_ONSTACK}, NULL);
    spin();
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    CHECK(sigisemptyset(&blocked));
}
