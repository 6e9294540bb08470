/* Changes the constants in two of its own functions, each on a page of its own, and leaves a third alone. */
#include "case.h"
#include <fcntl.h>

int first(void), second(void), third(void);
ASSEMBLY(first, "mov $1, %eax\n ret");
__asm__(".p2align 12");
ASSEMBLY(second, "mov $3, %eax\n ret");
__asm__(".p2align 12");
ASSEMBLY(third, "mov $5, %eax\n ret");

static void rewrite(int (*function)(void), const char *how) {
    char *code = (char *)function, *page = code - (long)code % 4096;
    char changed = function() + 1;
    if (!strcmp(how, "proc")) {
        CHECK(pwrite(open("/proc/self/mem", O_RDWR), &changed, 1, (long)code + 1) == 1);
    } else if (!strcmp(how, "map")) {
        CHECK(mmap(page, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
        memcpy(code, (char[]){0xb8, changed, 0, 0, 0, 0xc3}, 6);
    } else {
        CHECK(!mprotect(page, code + 8 - page, PROT_READ | PROT_WRITE | (strcmp(how, "execute") ? 0 : PROT_EXEC)));
        code[1]++;
    }
    CHECK(!mprotect(page, code + 8 - page, PROT_READ | PROT_EXEC));
    printf("%d %d %d\n", changed - 1, function(), third());
}

/* The argument says how the second one is changed. */
int main(int count, char **words) {
    rewrite(first, "execute");
    rewrite(second, words[1]);
}
