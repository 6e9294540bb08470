/* Blocks that each kind of root keeps, and blocks that nothing does.
 * build: $CC reachability.c -o dynamic && $CC -static reachability.c -o static
 * run: ./dynamic
 * run: ./static
 * leaked_bytes: keep_blocks=1000364 drop_blocks=400 drop_ring=64 hold=77 late=0
 * lost_bytes: all=464 drop_blocks=400 drop_ring=64
 */
#include "case.h"

#include <pthread.h>
#include <sys/mman.h>

void **volatile list;
char *volatile interior, *volatile freed_late;
_Thread_local void *volatile per_thread;
pthread_barrier_t holding;

FRAME void keep_blocks(void) {
    list = calloc(1, 1000000);
    list[100000] = malloc(100);
    interior = (char *)malloc(64) + 40;
    per_thread = malloc(150);
    void **page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = malloc(50);
    CHECK(mprotect(page, 4096, PROT_READ) == 0);
}

FRAME void drop_blocks(void) {
    for (int i = 0; i < 10; i++) sink = malloc(40);
    sink = NULL;
}

FRAME void **ring_head(void) { return calloc(1, 32); }

FRAME void drop_ring(void) {
    void *volatile *head = ring_head(), *volatile *other = calloc(1, 32);
    *head = (void *)other;
    *other = (void *)head;
}

FRAME void *hold(void *unused) {
    void *volatile block = malloc(77);
    pthread_barrier_wait(&holding);
    while (block) pause();
    return unused;
}

FRAME void late(void) { freed_late = malloc(3000); }
__attribute__((destructor)) static void clean_up(void) { free(freed_late); }

int main(void) {
    pthread_t holder;
    pthread_barrier_init(&holding, NULL, 2);
    pthread_create(&holder, NULL, hold, NULL);
    pthread_barrier_wait(&holding);
    keep_blocks();
    late();
    drop_ring();
    drop_blocks();
    return 0;
}
