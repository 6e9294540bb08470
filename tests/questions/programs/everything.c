/* Gives every tool something that takes DWARF: a struct as an argument, and an inlined call that allocates or crashes. */
#include <stdlib.h>

struct point { int across, down; long first, second; };
void *volatile kept;
int *volatile nowhere;

static inline __attribute__((always_inline)) void keep(int size) {
    kept = malloc(size);
    if (size > 41) *nowhere = 1;
}

__attribute__((noinline)) int outer(struct point at, int size) {
    keep(size);
    return at.down;
}

int main(int count, char **words) { return outer((struct point){1, 0, 3, 4}, 40 + count); }
