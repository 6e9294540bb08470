/* A call that names one byte of a page takes away all of it, whatever the page's size and the pointer's tag.
 * compile: cc -O1 -Wall -Wextra -Werror unmapped_page.c -o unmapped_page
 * probe: uprobe:./unmapped_page:look { print(*(uint8 *)arg0); }
 * prints: 7
 * prints: 0
 * prints: 7
 * prints: 0
 * warns: the target's memory cannot be read there
 */
#include <sys/mman.h>
#include <unistd.h>

__attribute__((noipa)) void look(char *place) { (void)place; }

int main(void) {
    for (int round = 0; round < 2; round++) {
        char *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        char *last = page + getpagesize() - 1;
#ifdef __aarch64__
        page += 90ul << 56;
#endif
        *last = 7;
        look(last);
        if (round ? munmap(page, 1) : mprotect(page, 1, PROT_NONE)) return 1;
        look(last);
    }
}
