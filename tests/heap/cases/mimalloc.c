/* mimalloc's own functions, and heaps that are dropped whole.
 * build: $CC mimalloc.c -l:libmimalloc.so.2 -o mimalloc
 * run: ./mimalloc
 * allocations: plain=12 in_heap=13 expand=2 destroyed=42 deleted=5 surrender=1
 * bytes: plain=1016 in_heap=1111 expand=212
 * leaked_bytes: all=607 destroyed=107 deleted=500
 * lost_bytes: all=0
 * unknown_frees: all=0
 * double_frees: all=0
 */
#include "case.h"

typedef size_t size;
void *mi_malloc(size), *mi_expand(void *, size), *mi_reallocf(void *, size), mi_free(void *);
void *mi_strdup(const char *), *mi_strndup(const char *, size), *mi_wcsdup(const short *);
void *mi_malloc_aligned_at(size, size, size), *mi_zalloc_aligned_at(size, size, size);
void *mi_calloc_aligned_at(size, size, size, size), *mi_new_aligned_nothrow(size, size);
void *mi_realloc_aligned_at(void *, size, size, size), *mi_rezalloc_aligned_at(void *, size, size, size);
void *mi_recalloc_aligned(void *, size, size, size), *mi_aligned_offset_recalloc(void *, size, size, size, size);
int mi_reallocarr(void *, size, size);
void *mi_heap_new(void), *mi_heap_set_default(void *), mi_heap_destroy(void *), mi_heap_delete(void *);
void *mi_heap_malloc(void *, size), *mi_heap_malloc_small(void *, size), *mi_heap_alloc_new(void *, size);
void *mi_heap_zalloc_aligned(void *, size, size), *mi_heap_malloc_aligned_at(void *, size, size, size);
void *mi_heap_calloc_aligned(void *, size, size, size), *mi_heap_alloc_new_n(void *, size, size);
void *mi_heap_strdup(void *, const char *), *mi_heap_strndup(void *, const char *, size);
void *mi_heap_realloc(void *, void *, size), *mi_heap_reallocf(void *, void *, size);
void *mi_heap_recalloc(void *, void *, size, size), *mi_heap_reallocn(void *, void *, size, size);
void *mi_heap_rezalloc_aligned_at(void *, void *, size, size, size);

void *kept[7];

FRAME void plain(void) {
    mi_free(mi_strdup("text"));
    mi_free(mi_strndup("longer text", 6));
    mi_free(mi_wcsdup((short[]){'a', 0}));
    mi_free(mi_realloc_aligned_at(mi_malloc_aligned_at(100, 64, 8), 100, 64, 8));
    mi_free(mi_rezalloc_aligned_at(mi_zalloc_aligned_at(100, 64, 8), 100, 64, 8));
    mi_free(mi_aligned_offset_recalloc(mi_calloc_aligned_at(10, 10, 64, 8), 10, 10, 64, 8));
    void *block = mi_recalloc_aligned(mi_new_aligned_nothrow(100, 64), 10, 10, 64);
    CHECK(mi_reallocarr(&block, 20, 10) == 0);
    mi_free(block);
}

FRAME void in_heap(void) {
    void *heap = mi_heap_new();
    mi_heap_strdup(heap, "text");
    mi_heap_strndup(heap, "longer text", 5);
    mi_heap_reallocf(heap, mi_heap_malloc_small(heap, 100), 100);
    mi_heap_reallocn(heap, mi_heap_alloc_new(heap, 100), 10, 10);
    mi_heap_recalloc(heap, mi_heap_calloc_aligned(heap, 10, 10, 64), 10, 10);
    mi_heap_rezalloc_aligned_at(heap, mi_heap_zalloc_aligned(heap, 100, 64), 100, 64, 0);
    mi_heap_malloc_aligned_at(heap, 100, 64, 8);
    mi_free(mi_heap_alloc_new_n(heap, 10, 10));
    mi_heap_malloc(heap, 100);
    mi_heap_destroy(heap);
}

FRAME void expand(void) {
    void *block = mi_malloc(100);
    CHECK(mi_expand(block, 112) == block && mi_expand(block, 5000) == NULL);
    mi_free(block);
}

FRAME void surrender(void) { CHECK(mi_reallocf(mi_malloc(100), -1ul / 4) == NULL); }

FRAME void destroyed(void) {
    void *heap = mi_heap_new(), *usual = mi_heap_set_default(heap);
    for (int i = 0; i < 40; i++) sink = mi_malloc(100);
    mi_heap_set_default(usual);
    kept[5] = mi_malloc(107);
    /* It is resized in place, and so stays in its heap. */
    CHECK(mi_heap_realloc(usual, sink, 99) == sink);
    mi_heap_destroy(heap);
}

FRAME void deleted(void) {
    void *heap = mi_heap_new();
    for (int i = 0; i < 5; i++) kept[i] = mi_heap_malloc(heap, 100);
    mi_heap_delete(heap);
    mi_heap_destroy(mi_heap_new());
}

int main(void) {
    plain();
    in_heap();
    expand();
    surrender();
    destroyed();
    deleted();
    return 0;
}
