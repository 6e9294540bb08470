/* Changes the constants in two of its own functions, each on a page of its own, and leaves a third alone. */
#include "case.h"
#include <fcntl.h>

int first(void), second(void), third(void);
#define RETURNS(value) EITHER("mov $" #value ", %eax\n ret", "mov w0, " #value "\n ret")
#define NEXT_PAGE __asm__(EITHER(".p2align 12", ".p2align 16"))
ASSEMBLY(first, RETURNS(1));
NEXT_PAGE;
ASSEMBLY(second, RETURNS(3));
NEXT_PAGE;
ASSEMBLY(third, RETURNS(5));

static void rewrite(int (*function)(void), const char *how) {
    char *code = (char *)function, *page = code - (long)code % PAGE;
    int changed = function() + 1, place = EITHER(1, 0), unit = EITHER(1, 1 << 5);
    char byte = changed * unit;
    if (!strcmp(how, "proc")) {
        CHECK(pwrite(open("/proc/self/mem", O_RDWR), &byte, 1, (long)code + place) == 1);
    } else if (!strcmp(how, "map")) {
        CHECK(mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
        memcpy(code, EITHER("\xb8\0\0\0\0\xc3\0", "\0\0\x80\x52\xc0\x03\x5f\xd6"), 8);
        code[place] = byte;
    } else {
        CHECK(!mprotect(page, code + 8 - page, PROT_READ | PROT_WRITE | (strcmp(how, "execute") ? 0 : PROT_EXEC)));
        code[place] += unit;
    }
    __builtin___clear_cache(code, code + 8);
    CHECK(!mprotect(page, code + 8 - page, PROT_READ | PROT_EXEC));
    printf("%d %d %d\n", changed - 1, function(), third());
}

/* The argument says how the second one is changed. */
int main(int count, char **words) {
    rewrite(first, "execute");
    rewrite(second, words[1]);
}
