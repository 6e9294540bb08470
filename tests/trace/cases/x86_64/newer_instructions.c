/* Instructions of APX keep their function traced, also where they move. A handler skips those that the processor lacks.
 * build: gcc -O2
 * calls: count=3 tight=3
 * hooks: no
 */
#include "case.h"

/* mov r16d, eax, and add r16, r17, r18 */
#define REX2 ".byte 0xd5, 0x10, 0x89, 0xc0\n"
#define EVEX ".byte 0x62, 0xec, 0xfc, 0x10, 0x01, 0xd1\n"

int count(void), tight(void);
ASSEMBLY(count, "xor %eax, %eax\n 1: inc %eax\n cmp $3, %eax\n" REX2 "jne 1b\n xchg %ax, %ax\n ret\n .p2align 4");
ASSEMBLY(tight, EVEX "mov $7, %al\n movzbl %al, %eax\n" EVEX "ret");

static int length;
static void skip(int number, siginfo_t *about, void *context) {
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += length;
}

int main(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skip, .sa_flags = SA_SIGINFO}, 0);
    for (int round = 0; round < 3; round++) {
        length = 4;
        CHECK(count() == 3);
        length = 6;
        CHECK(tight() == 7);
    }
}
