/* Vector arguments, scratch registers that gcc keeps across a known call, and a result in the flags all survive,
 * also when a ring fills.
 * build: gcc -O2 -mavx2
 * calls: add_vectors=300000 note=300000 is_below=300000
 * hooks: no
 */
#include "case.h"
#include <immintrin.h>

ASSEMBLY(is_below, "cmp %rsi, %rdi\n ret\n .p2align 4");

CALLED __m256d add_vectors(__m256d left, __m256d right) { return _mm256_add_pd(left, right); }
static __attribute__((noinline, noclone)) void note(long round) { sink = round; }

int main(int count, char **words) {
    __m256d sum = _mm256_setzero_pd();
    for (int round = 0; round < 300000; round++) sum = add_vectors(sum, _mm256_set_pd(4, 3, 2, 1));
    double scalar = 0;
    for (int round = 0; round < 300000; round++) scalar += count, note(round);
    long below = 0;
    for (long round = 0; round < 300000; round++)
        __asm__ volatile("call is_below\n adc $0, %0" : "+r"(below) : "D"(round % 3), "S"(1L) : "cc", "memory");
    CHECK(words && sum[0] == 300000 && sum[3] == 1200000 && scalar == 300000 && below == 100000);
}
