/* Each allocation function of glibc, and calls that give no block.
 * build: $CC functions.c -o dynamic && $CC -static functions.c -o static
 * run: ./dynamic
 * run: ./static
 * allocations: main=10 failures=1
 * leaked_bytes: by_malloc=1000 by_calloc=2000 by_realloc=3000 by_reallocarray=4000 by_posix_memalign=5000
 * leaked_bytes: by_aligned_alloc=6400 by_memalign=7000 by_valloc=8000 by_pvalloc=9000 failures=0
 * unknown_frees: all=0
 */
#include "case.h"

#include <errno.h>
#include <malloc.h>
#include <stdint.h>

void *volatile none, *volatile first;
volatile size_t too_much = INT64_MAX;

FRAME void by_malloc(void) { first = malloc(1000); }
FRAME void by_calloc(void) { sink = calloc(20, 100); }
FRAME void by_realloc(void) { sink = realloc(none, 3000); }
FRAME void by_reallocarray(void) { sink = reallocarray(none, 40, 100); }
FRAME void by_posix_memalign(void) { CHECK(posix_memalign((void **)&sink, 64, 5000) == 0); }
FRAME void by_aligned_alloc(void) { sink = aligned_alloc(64, 6400); }
FRAME void by_memalign(void) { sink = memalign(64, 7000); }
FRAME void by_valloc(void) { sink = valloc(8000); }
FRAME void by_pvalloc(void) { sink = pvalloc(9000); }

FRAME void failures(void) {
    CHECK(!realloc(first, too_much) && errno == ENOMEM);
    CHECK(!reallocarray(first, too_much, 4) && !malloc(too_much) && !calloc(too_much, 4));
    CHECK(posix_memalign((void **)&sink, 3, 10) == EINVAL);
    errno = 1234;
    CHECK(!realloc(malloc(10), 0) && errno == 1234);
    free(none);
}

int main(void) {
    by_malloc();
    by_calloc();
    by_realloc();
    by_reallocarray();
    by_posix_memalign();
    by_aligned_alloc();
    by_memalign();
    by_valloc();
    by_pvalloc();
    failures();
    return 0;
}
