/* A routine that makes system calls leaves the program's SVE registers whole.
 * compile: cc -O2 -Wall -Wextra -Werror scalable_vectors.c -o scalable_vectors
 * probe: uprobe:./scalable_vectors:between { @[comm, cpu < 4095, uid == uid, str(8)] = count(); }
 * prints: @[scalable_vector, true, true, ]: 1
 * warns: the target's memory cannot be read there
 */
#include <stdio.h>
#include <sys/auxv.h>

void between(void);
long sum_of_lanes(void);
__asm__(".arch armv8-a+sve\n.text\n.type between,@function\nbetween: .cfi_startproc\n ret\n.cfi_endproc\n.size between,.-between\n"
        ".type sum_of_lanes,@function\nsum_of_lanes: .cfi_startproc\n mov x9, x30\n.cfi_register 30, 9\n"
        " index z20.d, 1, 3\n ptrue p5.d\n bl between\n uaddv d0, p5, z20.d\n fmov x0, d0\n mov x30, x9\n ret\n"
        ".cfi_endproc\n.size sum_of_lanes,.-sum_of_lanes\n");

int main(void) {
    if (getauxval(AT_HWCAP) & HWCAP_SVE) printf("%ld\n", sum_of_lanes());
    else between();
}
