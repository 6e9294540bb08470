/* Crashes in the way that its argument names. The tests find lines by their comments. */
#include "case.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

static int *volatile nowhere = (int *)0x123;
static void (*volatile nothing)(void);

static inline __attribute__((always_inline)) void inlined(void) {
    *nowhere = 1; /* the store */
}

CALLED void store(void) {
    WORK();
    inlined(); /* the inlined call */
    WORK();
}

CALLED void recurse(void) {
    if (sink >= 0) recurse();
    WORK();
}

CALLED void again(int number) {
    signal(number, SIG_DFL);
    raise(number); /* the raise */
    WORK();
}

static void pass_on(int number) {
    signal(number, SIG_DFL);
    kill(getpid(), number);
    pause();
}

CALLED void trap(void) {
    __asm__ volatile(EITHER("int3", "brk 0")); /* the trap */
    WORK();
}

CALLED void forbid(void) {
    struct sock_filter kill = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &kill});
    getppid(); /* the forbidden call */
    WORK();
}

static sigjmp_buf safety;
static void recover(int number) { siglongjmp(safety, 1); }

CALLED void *crash(void *how) {
    static char spare[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, 0);
    struct sigaction action = {.sa_handler = again, .sa_flags = SA_NODEFER | SA_ONSTACK};
    if (strstr(how, "recovered")) action.sa_handler = recover;
    if (strstr(how, "passed")) action.sa_handler = pass_on, action.sa_flags = 0;
    if (strstr(how, "deferred")) action.sa_flags = 0;
    if (strstr(how, "caught")) sigaction(SIGSEGV, &action, 0);
    if (strstr(how, "store") && !sigsetjmp(safety, 1)) store(); /* the call */
    if (strstr(how, "null")) nothing();
    if (strstr(how, "overflow")) recurse();
    if (strstr(how, "trap")) trap();
    if (strstr(how, "forbid")) forbid();
    if (strstr(how, "abort")) abort();
    WORK();
    return 0;
}

int main(int count, char **arguments) {
    pthread_t thread;
    if (!strstr(arguments[1], "thread")) crash(arguments[1]);
    else if (!pthread_create(&thread, 0, crash, arguments[1])) pthread_join(thread, 0);
    WORK();
}
