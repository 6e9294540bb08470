/* Sizes far below, near and far above the sampling interval, in a fixed rhythm. Each range allows six deviations.
 * build: $CC sampling.c -o sampling
 * run: --sample 4096 -- ./sampling
 * bytes: small=14400000..17600000 near=39000000..43000000 huge=1000000000
 * allocations: small=900000..1100000 near=9500..10500 huge=1000
 * leaked_bytes: small=0 near=39000000..43000000 huge=0
 * lost_bytes: all=null
 * estimated: all=true
 */
#include "case.h"

FRAME void small(void) { free(malloc(16)); }
FRAME void near(void) { sink = calloc(1, 4096); }
FRAME void huge(void) { free(malloc(1000000)); }

int main(void) {
    for (int i = 0; i < 1000000; i++) {
        small();
        if (i % 100 == 0) near();
        if (i % 1000 == 0) huge();
    }
    return 0;
}
