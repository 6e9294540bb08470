/* Changes the constant in one of its own functions. */
#include "case.h"

int answer(void);
ASSEMBLY(answer, "mov $1, %eax\n ret");

int main(void) {
    int before = answer();
    char *code = (char *)answer;
    CHECK(mprotect(code - (long)code % 4096, 4096 + 8, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    code[1] = 2;
    printf("%d %d\n", before, answer());
}
