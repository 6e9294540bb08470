/* The same calls through each C library and allocator, linked in or preloaded.
 * build: $CC allocators.c -o dynamic && $CC -static allocators.c -o static
 * build: $CC allocators.c -l:libjemalloc_pic.a -lm -o jemalloc
 * build: musl-gcc $FLAGS allocators.c -o musl && musl-gcc $FLAGS -static allocators.c -o static_musl
 * run: ./static
 * run: ./jemalloc
 * run: ./musl
 * run: ./static_musl
 * run: env LD_PRELOAD=libjemalloc.so.2 ./dynamic
 * run: env LD_PRELOAD=libmimalloc.so.2 ./dynamic
 * run: env LD_PRELOAD=libtcmalloc_minimal.so.4 ./dynamic
 * allocations: churn=5000 keep=10 drop=10
 * leaked_bytes: churn=0 keep=5000 drop=7000
 * lost_bytes: keep=0 drop=5600..7000 all=5600..7000
 * mapped_bytes: main=0 all=0..4096
 * unknown_frees: all=0
 */
#include "case.h"

void *kept[10];

FRAME void churn(void) {
    for (size_t i = 1; i <= 1000; i++) {
        void *aligned;
        CHECK(posix_memalign(&aligned, 256, i) == 0);
        free(aligned);
        free(aligned_alloc(64, 64 * i));
        free(realloc(malloc(i), 500 * i));
        free(calloc(i, 3));
    }
}

FRAME void keep(void) {
    for (int i = 0; i < 10; i++) kept[i] = calloc(5, 100);
}

FRAME void drop(void) {
    for (int i = 0; i < 10; i++) sink = calloc(7, 100);
    sink = NULL;
}

int main(void) {
    keep();
    drop();
    churn();
    return 0;
}
