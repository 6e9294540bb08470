/* Pointers whose top byte has a tag, where the processor ignores it, and a large block of thread-local variables.
 * build: $CC tags.c -o dynamic && $CC -static tags.c -o static
 * run: ./dynamic
 * run: ./static
 * leaked_bytes: keep_blocks=600 drop_block=40
 * lost_bytes: all=40 drop_block=40
 */
#include "case.h"

#include <stdint.h>

#ifdef __aarch64__
#define TAGGED(pointer) ((void *)((uintptr_t)(pointer) | 0x5aul << 56))
#else
#define TAGGED(pointer) (pointer)
#endif

void **volatile list;
_Thread_local void *volatile per_thread[2000];

FRAME void keep_blocks(void) {
    list = TAGGED(calloc(1, 100));
    list[1] = TAGGED(malloc(200));
    per_thread[1999] = malloc(300);
}

FRAME void drop_block(void) {
    sink = malloc(40);
    sink = NULL;
}

int main(void) {
    keep_blocks();
    drop_block();
    return 0;
}
