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

#define CALLER(name, callee)                                                                                           \
    ".type " name ", @function; " name ": .cfi_startproc; sub $24, %rsp; .cfi_def_cfa_offset 32; .fill 20000, 1, 0x90;" \
    "call " callee "; add $24, %rsp; .cfi_def_cfa_offset 8; ret; .cfi_endproc; .size " name ", . - " name "\n"
__asm__(".text\n" CALLER("near", "allocate") ".rept 12000; .cfi_startproc; push %rax; .cfi_def_cfa_offset 16; pop %rax;"
        ".cfi_def_cfa_offset 8; ret; .cfi_endproc; .endr\n" CALLER("far", "near"));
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
