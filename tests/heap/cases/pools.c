/* A pool that cuts its blocks from malloc's, and forgives bad frees.
 * build: $CC pools.c -o pools
 * run: --pool take:2,give_back:2 -- ./pools
 * allocations: all=102 fill=100 twice=1 main=102
 * leaked_bytes: fill=1600 twice=0
 * double_frees: all=1
 * unknown_frees: all=1
 * run: ./pools
 * allocations: all=4 fill=3
 */
#include "case.h"

enum { CHUNK = 1024 };

struct pool {
    char *chunk;
    size_t used, returned;
};

FRAME void *take(struct pool *pool, size_t size) {
    if (pool->used + size > CHUNK) pool->chunk = malloc(CHUNK), pool->used = 0;
    pool->used += size;
    return memset(pool->chunk + pool->used - size, 0, size);
}

FRAME void give_back(struct pool *pool, void *block) { pool->returned += block != NULL; }

FRAME void fill(struct pool *pool) {
    for (int i = 0; i < 100; i++) {
        sink = take(pool, 32);
        if (i % 2) give_back(pool, sink);
    }
}

FRAME void twice(struct pool *pool) {
    void *block = take(pool, 8);
    give_back(pool, block);
    give_back(pool, block);
}

FRAME void stranger(struct pool *pool) { give_back(pool, &pool->used); }

int main(void) {
    struct pool pool = {.chunk = malloc(CHUNK)};
    fill(&pool);
    twice(&pool);
    stranger(&pool);
    return 0;
}
