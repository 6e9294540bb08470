/* A fault in a moved instruction, whose handler retries or skips it. With a second argument it first kills informer. */
#include "case.h"

long load(const long *);
LABELS load_accessed[];
ASSEMBLY(load, EITHER("nop\n mov (%rdi), %eax\n load_accessed: inc %eax\n inc %rax\n ret",
                      "ldr w0, [x0]\n load_accessed: add x0, x0, 2\n ret"));
static long *page;
static int skips, kills, faults;

static void on_fault(int number, siginfo_t *about, void *context) {
    pid_t informer = getppid();
    CHECK(faults++ == 0);
    if (kills) kill(informer, SIGKILL);
    while (kills && getppid() == informer) usleep(1000);
    if (skips) INSTRUCTION_IN(context) = (long)load_accessed, RESULT_IN(context) = 40;
    else mprotect(page, 4096, PROT_READ);
}

int main(int count, char **words) {
    skips = !strcmp(words[1], "skip"), kills = count > 2;
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 40;
    mprotect(page, 4096, PROT_NONE);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    puts(load(page) == 42 ? "right" : "wrong");
}
