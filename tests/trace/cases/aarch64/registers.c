/* Vector arguments, scratch registers that gcc keeps across a known call, the two that a linker may use, and a result in
 * the flags all survive, also when a ring fills.
 * build: gcc -O2
 * calls: add_vectors=300000 note=300000 is_below=300000
 * hooks: no
 */
#include "case.h"
#include <arm_neon.h>

ASSEMBLY(is_below, "cmp x16, x17\n ret");

CALLED float64x2_t add_vectors(float64x2_t left, float64x2_t right) { return vaddq_f64(left, right); }
static __attribute__((noinline, noclone)) void note(long round) { sink = round; }

int main(int count, char **words) {
    float64x2_t sum = {0, 0};
    for (int round = 0; round < 300000; round++) sum = add_vectors(sum, (float64x2_t){1, 4});
    double scalar = 0;
    for (int round = 0; round < 300000; round++) scalar += count, note(round);
    long below = 0;
    for (long round = 0; round < 300000; round++)
        __asm__ volatile("mov x16, %1\n mov x17, 1\n bl is_below\n csel x17, x17, xzr, lo\n add %0, %0, x17"
                         : "+r"(below) : "r"(round % 3) : "x16", "x17", "x30", "cc", "memory");
    CHECK(words && sum[0] == 300000 && sum[1] == 1200000 && scalar == 300000 && below == 100000);
}
