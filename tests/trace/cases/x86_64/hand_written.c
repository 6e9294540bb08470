/* Assembly that a scan of direct branches misreads: a jump into the prologue through a register, one that is
 * computed, data that looks like returns, and a function that falls into the next.
 * build: gcc -O2
 * build: gcc -O2 -no-pie
 * calls: count_down=1 pick=4 first=1 second=2
 * edges: first>second=1 main>second=1
 * hooks: no
 */
#include "case.h"

long count_down(long), computed(long), pick(long), first(long), second(long);
ASSEMBLY(count_down, "xor %eax, %eax\n 1: inc %rax\n dec %rdi\n jz 2f\n lea 1b(%rip), %rcx\n jmp *%rcx\n 2: ret");
ASSEMBLY(computed, "1: xor %eax, %eax\n inc %rax\n dec %rdi\n jz 2f\n lea 1b(%rip), %rcx\n add $2, %rcx\n jmp *%rcx\n 2: ret");
ASSEMBLY(pick, "lea 1f(%rip), %rax\n movzbl (%rax,%rdi), %eax\n ret\n 1: .byte 0x90, 0xc3, 0xc3, 0xcc, 0x90, 0x90, 0x90, 0xc3");
ASSEMBLY(first, "lea 1000(%rdi), %rdi");
ASSEMBLY(second, "lea 1000(%rdi), %rax\n ret");

int main(void) {
    CHECK(count_down(7) == 7 && computed(7) == 7);
    CHECK(pick(0) == 0x90 && pick(1) == 0xc3 && pick(3) == 0xcc && pick(7) == 0xc3);
    CHECK(first(1) == 2001 && second(1) == 1001);
}
