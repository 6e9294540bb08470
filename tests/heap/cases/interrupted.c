/* Signal handlers that allocate while they interrupt the allocator, on the same stack and on one above it.
 * build: $CC interrupted.c -o dynamic && musl-gcc $FLAGS interrupted.c -o musl
 * run: ./dynamic
 * run: --sample 1 -- ./dynamic
 * allocations: handler=12 interrupted=18
 * leaked_bytes: handler=4200 all=4200
 * run: ./musl
 * allocations: handler=12 all=18
 */
#include "case.h"

#include <signal.h>
#include <sys/syscall.h>

static _Alignas(16) char pool[1 << 16];
static size_t used;
static volatile int is_due;

FRAME void *malloc(size_t size) {
    char *block = pool + used;
    used += (size + 15) & ~15;
    if (is_due) is_due = 0, raise(SIGUSR1);
    return block;
}

FRAME void free(void *block) {
    if (is_due) is_due = 0, raise(SIGUSR1);
    sink = block;
}

FRAME void *calloc(size_t count, size_t size) { return memset(malloc(count * size), 0, count * size); }

FRAME void handler(int signal) {
    CHECK(signal == SIGUSR1 && syscall(SYS_getpid) == getpid());
    free(calloc(3, 100));
    sink = malloc(700);
}

FRAME void interrupted(int flags) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    is_due = 1;
    void *block = malloc(100);
    is_due = 1;
    free(block);
    is_due = 1;
    free(calloc(10, 10));
    free(calloc(10, 10));
}

int main(void) {
    char upper_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = upper_stack, .ss_size = sizeof upper_stack}, NULL);
    interrupted(0);
    interrupted(SA_ONSTACK);
    return 0;
}
