/* Every instruction of a leaf that keeps data in the red zone, and flags and vectors live between instructions.
 * compile: cc -O2 -Wall -Wextra -Werror -Wl,--no-warn-rwx-segments registers.c -o registers
 * probe: uprobe:./registers:sum_to+* { @hits = count(); }
 * prints: @hits: 480
 * probe: u:./registers:sum_to+* { @hits[comm, str(0), nsecs > 0, 9 / (arg0 + 99), len(ustack) > 2] = count(); }
 * prints: @hits[registers, , true, 0, true]: 480
 * probe: u:./registers:sum_to+17 /reg("di") == 1/ { @[probe, usym(reg("ip")), reg("ax"), *(reg("sp") - 8)] = count(); }
 * prints: @[uprobe:./registers:sum_to+17, sum_to, 54, 1000]: 10
 * probe: uprobe:./registers:sum_to+1 { }
 * refused: no instruction starts there
 * probe: uprobe:./registers:sum_to+4096 { }
 * refused: ends before offset 4096
 * probe: uprobe:./registers:rounds { }
 * refused: `rounds` is data
 * probe: uprobe:./registers:changing { }
 * refused: can be rewritten
 * probe: uprobe:./registers:absent { }
 * refused: has no function `absent`
 * probe: config = { missing_probes = warn } u:./registers:absent, u:./registers:main { @[*uaddr("rounds")] = count(); }
 * prints: @[10]: 1
 * warns: No matches for uprobe ./registers:absent. Skipping.
 */
#include <stdio.h>

int rounds = 10;
long sum_to(long n); /* 8 + 4n instructions a call */
__asm__(".text\n.globl sum_to\n.type sum_to,@function\nsum_to:\n.cfi_startproc\n"
        "  movq $1000,-8(%rsp)\n  movq %rdi,%xmm1\n  xor %eax,%eax\n  stc\n"
        "1: lea (%rax,%rdi),%rax\n  dec %rdi\n  nop\n  jnz 1b\n"
        "  movq %xmm1,%rcx\n  adc %rcx,%rax\n  add -8(%rsp),%rax\n  ret\n"
        ".cfi_endproc\n.size sum_to,.-sum_to\n");
__asm__(".section .changing,\"awx\"\n.type changing,@function\nchanging: movl $1,%eax\n  ret\n.size changing,.-changing\n.text\n");

int main(void) {
    long total = 0;
    for (int i = 0; i < rounds; i++) total += sum_to(10);
    printf("%ld\n", total);
}
