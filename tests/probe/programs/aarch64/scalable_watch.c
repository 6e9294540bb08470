/* A watchpoint sees just the elements that the predicate of a scalable load or store allows.
 * compile: cc -O2 -g -Wall -Wextra -Werror scalable_watch.c -o scalable_watch
 * needs: sve
 * probe: w:0x10000104:4:w { print((func, args.address - 0x10000100, args.size)); }
 * prints: (prefix, 0, 5)
 * prints: (every_other, 4, 4)
 * prints: (narrowing, 2, 4)
 * prints: (pairs, 0, 8)
 * prints: (one_vector_on, 0, 16)
 * probe: w:0x10000104:4:r { print((args.address - 0x10000100, args.size)); }
 * prints: (3, 2)
 */
#include <sys/mman.h>

#define DEFINE(name, code) \
    void name(char *at, long count); \
    __asm__(".arch armv8-a+sve\n.text\n.type " #name ",@function\n" #name ": .cfi_startproc\n" code \
            "\nret\n.cfi_endproc\n.size " #name ",.-" #name);

DEFINE(prefix, "whilelo p1.b, xzr, x1; st1b z0.b, p1, [x0]")
/* Of the first three words, only those whose places `count` has as bits. */
DEFINE(every_other, "ptrue p0.s, vl3; index z1.s, 0, 1; mov z2.s, w1; lsr z2.s, p0/m, z2.s, z1.s; and z2.s, z2.s, 1;"
                    "cmpne p7.s, p0/z, z2.s, 0; st1w z0.s, p7, [x0]")
DEFINE(narrowing, "ptrue p2.d, vl2; st1h z0.d, p2, [x0, x1, lsl 1]")
DEFINE(pairs, "whilelo p0.h, xzr, x1; st2h {z0.h, z1.h}, p0, [x0]")
DEFINE(one_vector_on, "addvl x0, x0, -1; ptrue p0.b, vl16; st1b z0.b, p0, [x0, 1, mul vl]")
DEFINE(widening, "ptrue p0.d, vl2; ld1sb z0.d, p0/z, [x0, x1]")

int main(void) {
    char *at = (char *)mmap((void *)0x10000000, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 256;
    prefix(at, 4), prefix(at, 5);
    every_other(at, 5), every_other(at, 2);
    narrowing(at, 0), narrowing(at, 1);
    pairs(at, 1), pairs(at, 2);
    one_vector_on(at, 0);
    widening(at, 2), widening(at, 3);
}
