/* A fault in a moved instruction shows its original address, and the handler may retry or skip it.
 * build: gcc -O2
 * calls: load=20 on_fault=20
 * edges: load>on_fault=20 main>load=20
 */
#include "case.h"

long load(const long *);
extern char load_access[], load_accessed[];
ASSEMBLY(load, "xor %eax, %eax\n load_access: mov (%rdi), %rax\n load_accessed: inc %rax\n ret");
static long *page;

CALLED void on_fault(int number, siginfo_t *about, void *context) {
    greg_t *instruction = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    CHECK(number == SIGSEGV && *instruction == (greg_t)load_access);
    if (about->si_addr == page) mprotect(page, 4096, PROT_READ);
    else *instruction = (greg_t)load_accessed;
}

int main(void) {
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 41;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    for (int round = 0; round < 10; round++) {
        mprotect(page, 4096, PROT_NONE);
        CHECK(load(page) == 42 && load(NULL) == 1);
    }
}
