/* An allocator with hooks, as glibc's is up to 2.33. Its own first hooks do the work in line or jump back, and the
 * program's hook calls the allocator again.
 * build: $CC -O2 -DLIBRARY -shared -fPIC hooks.c -o hooked.so && strip hooked.so && $CC hooks.c ./hooked.so -o dynamic
 * build: $CC -O2 -DLIBRARY -c hooks.c -o hooked.o && $CC -no-pie hooks.c hooked.o -o linked_in
 * run: ./dynamic
 * run: ./linked_in
 * allocations: all=13 first_calls=3 hooked_calls=10
 * leaked_bytes: all=0
 * double_frees: all=0
 * unknown_frees: all=0
 */
#include "case.h"

#ifdef LIBRARY
static _Alignas(16) char pool[1 << 16];
static size_t used;

static inline __attribute__((always_inline)) void *take(size_t size) {
    used += (size + 31) & ~15;
    return pool + used - ((size + 31) & ~15);
}

static void *first_malloc(size_t), *first_realloc(void *, size_t);
void *(*volatile malloc_hook)(size_t) = first_malloc;
static void *(*volatile realloc_hook)(void *, size_t) = first_realloc;

FRAME void *malloc(size_t size) {
    void *(*hook)(size_t) = malloc_hook;
    return hook ? hook(size) : take(size);
}

FRAME void *realloc(void *block, size_t size) {
    void *(*hook)(void *, size_t) = realloc_hook;
    return hook ? hook(block, size) : take(size);
}

void free(void *block) { sink = block; }

static void *first_malloc(size_t size) {
    malloc_hook = NULL;
    return take(size);
}

static void *first_realloc(void *block, size_t size) {
    realloc_hook = NULL;
    return realloc(block, size);
}
#else
extern void *(*volatile malloc_hook)(size_t);

static void *own_hook(size_t size) {
    malloc_hook = NULL;
    void *block = malloc(size);
    malloc_hook = own_hook;
    return block;
}

FRAME void first_calls(void) {
    free(malloc(1));
    free(realloc(malloc(10), 12));
}

FRAME void hooked_calls(void) {
    void *blocks[10];
    malloc_hook = own_hook;
    for (int i = 0; i < 10; i++) blocks[i] = malloc(100);
    for (int i = 0; i < 10; i++) free(blocks[i]);
}

int main(void) {
    first_calls();
    hooked_calls();
    return 0;
}
#endif
