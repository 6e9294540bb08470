/* A routine that makes system calls leaves a thread in streaming mode, with its registers whole.
 * compile: cc -O2 -Wall -Wextra -Werror streaming_vectors.c -o streaming_vectors
 * needs: sme
 * probe: uprobe:./streaming_vectors:between { @[comm, uid == uid] = count(); }
 * prints: @[streaming_vecto, true]: 1
 */
#include <stdio.h>

void between(void);
long sum_of_lanes(void);
__asm__(".arch armv9-a+sme\n.text\n.type between,@function\nbetween: .cfi_startproc\n ret\n.cfi_endproc\n.size between,.-between\n"
        ".type sum_of_lanes,@function\nsum_of_lanes: .cfi_startproc\n mov x9, x30\n.cfi_register 30, 9\n"
        " smstart sm\n msr fpsr, xzr\n index z20.d, 1, 3\n ptrue p5.d\n bl between\n"
        " uaddv d0, p5, z20.d\n fmov x0, d0\n mrs x1, svcr\n mrs x2, fpsr\n add x0, x2, x0, lsl 32\n add x0, x0, x1, lsl 28\n"
        " smstop sm\n mov x30, x9\n ret\n.cfi_endproc\n.size sum_of_lanes,.-sum_of_lanes\n");

int main(void) { printf("%lx\n", sum_of_lanes()); }
