/* A seccomp filter kills on any call that the program itself does not make, with full rings and held signals.
 * build: gcc -O2
 * calls: step=1000000 on_alarm=20
 */
#include "case.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define ALLOW(number) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static volatile int handled;
static const struct itimerval soon = {{0, 0}, {0, 300}};

CALLED void step(void) { WORK(); }
CALLED void spin(void) { WORK(); }
CALLED void on_alarm(int number) {
    if (number && ++handled < 20) setitimer(ITIMER_REAL, &soon, NULL);
}

int main(void) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_exit_group), ALLOW(SYS_rt_sigreturn),
                                  ALLOW(SYS_setitimer), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    signal(SIGALRM, on_alarm);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}) == 0);
    setitimer(ITIMER_REAL, &soon, NULL);
    for (int round = 0; round < 1000000; round++) step();
    while (handled < 20) spin();
}
