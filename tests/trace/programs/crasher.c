/* Crashes in the way that its argument names. The tests find lines by their comments. */
#include "case.h"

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

static sigjmp_buf safety;
static void recover(int number) { siglongjmp(safety, 1); }

CALLED void *crash(void *how) {
    static char spare[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, 0);
    struct sigaction action = {.sa_handler = again, .sa_flags = SA_NODEFER | SA_ONSTACK};
    if (strstr(how, "recovered")) action.sa_handler = recover;
    if (strstr(how, "caught")) sigaction(SIGSEGV, &action, 0);
    if (strstr(how, "store") && !sigsetjmp(safety, 1)) store(); /* the call */
    if (strstr(how, "null")) nothing();
    if (strstr(how, "overflow")) recurse();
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
