/* A system call clears the upper parts of the scalable registers, and all predicates. They survive those that informer
 * makes: as a ring fills, and as a signal is held back. A processor without them makes the same calls with none.
 * build: gcc -O2
 * calls: between=400000 on_alarm=100
 * hooks: no
 */
#include "case.h"
#include <sys/auxv.h>

static volatile int handled;
static const struct itimerval soon = {{0, 0}, {0, 300}};

ASSEMBLY(between, "nop\n ret");
ASSEMBLY(idle, "nop\n ret");
void between(void);

/* Gives the sum of 1 to the number of lanes, less what is left of it after a call. */
long lost_across(void (*function)(void));
void idle(void);
ASSEMBLY(lost_across, ".arch_extension sve\n str x30, [sp, -16]!\n index z9.d, 1, 1\n ptrue p5.d\n uaddv d0, p5, z9.d\n"
                      "fmov x9, d0\n blr x0\n uaddv d0, p5, z9.d\n fmov x0, d0\n sub x0, x9, x0\n ldr x30, [sp], 16\n ret");

CALLED void on_alarm(int number) {
    if (number && ++handled < 100) setitimer(ITIMER_REAL, &soon, NULL);
}

int main(void) {
    int has_them = getauxval(AT_HWCAP) & HWCAP_SVE;
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &soon, NULL);
    while (handled < 100) CHECK(!has_them || lost_across(idle) == 0);
    for (int round = 0; round < 400000; round++) has_them ? CHECK(lost_across(between) == 0) : between();
}
