/* So much call-frame information that the unwind tables are made as threads ask for them, also under a seccomp filter.
 * build: $CC large_tables.c -o large_tables
 * run: ./large_tables
 * run: ./large_tables sandboxed
 * allocations: allocate=9 near=9 far=9 worker=8
 * cut_short_allocations: all=0
 */
#include "case.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>

FRAME void allocate(void) { sink = malloc(8); }

#ifdef __aarch64__
#define PUSH "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8;"
#define POP "ldp x29, x30, [sp], #16; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30;"
#define CALL ".fill 5000, 4, 0xd503201f; bl "
#else
#define PUSH "push %rax; .cfi_def_cfa_offset 16;"
#define POP "pop %rax; .cfi_def_cfa_offset 8;"
#define CALL ".fill 20000, 1, 0x90; call "
#endif

#define CALLER(name, callee)                                                                                           \
    ".type " name ", @function; " name ": .cfi_startproc;" PUSH CALL callee ";" POP "ret; .cfi_endproc;"               \
    ".size " name ", . - " name "\n"
__asm__(".text\n" CALLER("near", "allocate") ".rept 12000; .cfi_startproc;" PUSH POP "ret; .cfi_endproc; .endr\n"
        CALLER("far", "near"));
void far(void);

FRAME void *worker(void *argument) {
    far();
    far();
    return argument;
}

int main(int count, char **words) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    if (count > 1 && words[1]) {
        CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}) == 0);
    }
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, worker, NULL) == 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    far();
    return 0;
}
