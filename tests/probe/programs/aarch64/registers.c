/* Every instruction of a leaf that has x16, x17, x30, the flags and a vector live between instructions.
 * compile: cc -O2 -Wall -Wextra -Werror -Wl,--no-warn-rwx-segments registers.c -o registers
 * probe: uprobe:./registers:sum_to+* { @hits = count(); }
 * prints: @hits: 520
 * probe: u:./registers:sum_to+* { @hits[comm, str(0), nsecs > 0, 9 / (arg0 + 99), len(ustack) > 2, cpu < 4095] = count(); }
 * prints: @hits[registers, , true, 0, true, true]: 520
 * probe: u:./registers:sum_to+24 /reg("r0") == 1/ { @[probe, usym(reg("pc")), reg("x16"), reg("r17"), (int64)reg("lr")] = count(); }
 * prints: @[uprobe:./registers:sum_to+24, sum_to, 54, 1000, -77]: 10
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
long sum_to(long n); /* 12 + 4n instructions a call */
__asm__(".text\n.globl sum_to\n.type sum_to,@function\nsum_to:\n.cfi_startproc\n"
        "  mov x9, x30\n.cfi_register 30, 9\n  mov x30, -77\n  mov x17, 1000\n  fmov d1, x0\n  mov x16, 0\n  cmp x0, 0\n"
        "1: add x16, x16, x0\n  sub x0, x0, 1\n  nop\n  cbnz x0, 1b\n"
        "  fmov x1, d1\n  adc x0, x16, x1\n  add x0, x0, x17\n  add x0, x0, x30\n  mov x30, x9\n.cfi_restore 30\n  ret\n"
        ".cfi_endproc\n.size sum_to,.-sum_to\n");
__asm__(".section .changing,\"awx\"\n.balign 4\n.type changing,@function\nchanging: mov w0, 1\n  ret\n.size changing,.-changing\n.text\n");

int main(void) {
    long total = 0;
    for (int i = 0; i < rounds; i++) total += sum_to(10);
    printf("%ld\n", total);
}
