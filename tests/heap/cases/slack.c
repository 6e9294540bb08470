/* Pointers that are kept beyond the size that was asked for, where the allocator has said that there is room.
 * build: $CC slack.c -o dynamic && $CC -static slack.c -o static
 * run: ./dynamic
 * run: ./static
 * run: env LD_PRELOAD=libjemalloc.so.2 ./dynamic
 * run: env LD_PRELOAD=libmimalloc.so.2 ./dynamic
 * run: env LD_PRELOAD=libtcmalloc_minimal.so.4 ./dynamic
 * leaked_bytes: fill=1140
 * lost_bytes: fill=0
 */
#include "case.h"

#include <malloc.h>

void **volatile list;

FRAME void fill(void) {
    list = malloc(1040);
    list[malloc_usable_size(list) / sizeof *list - 1] = malloc(100);
}

FRAME void wipe_stack(void) {
    volatile char junk[8192];
    for (size_t i = 0; i < sizeof junk; i++) junk[i] = 0;
}

int main(void) {
    fill();
    wipe_stack();
    return 0;
}
