/* A fault in a moved instruction shows its original address, and the handler may retry or skip it.
 * build: gcc -O2
 * calls: load=20 on_fault=20
 * edges: load>on_fault=20 main>load=20
 */
#include "case.h"

long load(const long *);
LABELS load_access[], load_accessed[];
ASSEMBLY(load, EITHER("xor %eax, %eax\n load_access: mov (%rdi), %rax\n load_accessed: inc %rax\n ret",
                      "load_access: ldr x0, [x0]\n load_accessed: add x0, x0, 1\n ret"));
static long *page;

CALLED void on_fault(int number, siginfo_t *about, void *context) {
    CHECK(number == SIGSEGV && (char *)INSTRUCTION_IN(context) == load_access);
    if (about->si_addr == page) mprotect(page, 4096, PROT_READ);
    else INSTRUCTION_IN(context) = (long)load_accessed;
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
