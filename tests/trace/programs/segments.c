/* Takes the GS register for itself, by an instruction with -DINSTRUCTION and otherwise by a system call. */
#include "case.h"
#include <asm/prctl.h>
#include <sys/syscall.h>

static long own[64] = {7};
CALLED void step(void) { WORK(); }

int main(void) {
    step();
    CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, own) == 0);
    for (int round = 0; round < 1000; round++) step();
#ifdef INSTRUCTION
    CHECK(*(volatile long __seg_gs *)0 == 7);
#endif
    CHECK(own[0] == 7 && own[1] == 0);
}
