/* Changes the constants in two of its own functions, each on a page of its own, and leaves a third alone. */
#include "case.h"

int first(void), second(void), third(void);
ASSEMBLY(first, "mov $1, %eax\n ret");
__asm__(".p2align 12");
ASSEMBLY(second, "mov $3, %eax\n ret");
__asm__(".p2align 12");
ASSEMBLY(third, "mov $5, %eax\n ret");

static void rewrite(int (*function)(void), int execute) {
    char *code = (char *)function;
    int before = function();
    char *page = code - (long)code % 4096;
    CHECK(mprotect(page, code + 8 - page, PROT_READ | PROT_WRITE | execute) == 0);
    code[1]++;
    CHECK(mprotect(page, code + 8 - page, PROT_READ | PROT_EXEC) == 0);
    printf("%d %d %d\n", before, function(), third());
}

int main(void) {
    rewrite(first, PROT_EXEC);
    rewrite(second, 0);
}
