/* A timer's handler reaches the same probes and system calls that it interrupts, on a small stack of its own.
 * compile: cc -O2 -Wall -Wextra -Werror signals.c -o signals
 * probe: u:./signals:work { @seen[str(arg0), ustack(1)]++; @n = count(); } u:./signals:done { print(@n == arg0); } end { clear(@n); clear(@seen); }
 * prints: true
 * probe: t:syscalls:sys_exit_getppid /args.ret > 0/ { @n++; } t:syscalls:sys_exit_close { @bad = sum(args.ret > 0); } u:./signals:done { print(@n == arg0); @n = 0; }
 * prints: true
 * prints: @bad: 0
 * prints: @n: 0
 */
#include <errno.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

static volatile long handled;

__attribute__((noipa)) void work(const char *who) { __asm__ volatile("" : : "r"(who + getppid())); }
__attribute__((noipa)) void done(long calls) { __asm__ volatile("" : : "r"(calls)); }

static void on_timer(int signal) {
    work("handler");
    handled += signal == SIGALRM;
}

int main(void) {
    static char stack[32768];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer, .sa_flags = SA_ONSTACK}, NULL);
    long calls = 0;
    while (handled < 100) {
        long before = handled;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50}, NULL);
        for (; handled == before; calls++) {
            close(-1);
            work(NULL);
            if (errno != EBADF) return 1;
        }
    }
    done(calls + handled);
}
