/* jemalloc's own functions, and arenas that are dropped whole.
 * build: $CC jemalloc.c -ljemalloc -o dynamic && $CC jemalloc.c -l:libjemalloc_pic.a -lm -o linked_in
 * run: ./dynamic
 * run: ./linked_in
 * allocations: resize=2 by_name=11 by_numbers=10 by_thread=10
 * leaked_bytes: resize=110 by_name=33 by_numbers=0 by_thread=0
 * lost_bytes: main=0
 * unknown_frees: all=0
 */
#include "case.h"

#include <jemalloc/jemalloc.h>
#include <stdio.h>

void *kept[2];

static unsigned new_arena(void) {
    unsigned arena;
    CHECK(mallctl("arenas.create", &arena, &(size_t){sizeof arena}, NULL, 0) == 0);
    return arena;
}

static void control(const char *format, unsigned arena) {
    char name[32];
    snprintf(name, sizeof name, format, arena);
    CHECK(mallctl(name, NULL, NULL, NULL, 0) == 0);
}

FRAME void resize(void) {
    kept[0] = mallocx(100, 0);
    CHECK(xallocx(kept[0], 105, 5, 0) == 112 && xallocx(kept[0], 5000, 0, 0) == 112);
}

FRAME void by_name(void) {
    unsigned arena = new_arena();
    for (int i = 0; i < 10; i++) sink = mallocx(100, MALLOCX_ARENA(arena) | MALLOCX_TCACHE_NONE);
    kept[1] = malloc(33);
    control("arena.%u.destroy", arena);
}

FRAME void by_numbers(void) {
    size_t mib[3], length = 3;
    CHECK(mallctlnametomib("arena.0.reset", mib, &length) == 0);
    mib[1] = new_arena();
    for (int i = 0; i < 10; i++) sink = mallocx(100, MALLOCX_ARENA(mib[1]) | MALLOCX_TCACHE_NONE);
    CHECK(mallctlbymib(mib, length, NULL, NULL, NULL, 0) == 0);
}

FRAME void by_thread(void) {
    unsigned arena = new_arena(), usual;
    CHECK(mallctl("thread.tcache.enabled", NULL, NULL, &(bool){false}, sizeof(bool)) == 0);
    CHECK(mallctl("thread.arena", &usual, &(size_t){sizeof usual}, &arena, sizeof arena) == 0);
    for (int i = 0; i < 10; i++) sink = malloc(100);
    CHECK(mallctl("thread.arena", NULL, NULL, &usual, sizeof usual) == 0);
    control("arena.%u.reset", arena);
}

int main(void) {
    resize();
    by_name();
    by_numbers();
    by_thread();
    return 0;
}
