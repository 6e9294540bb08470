/* Strings at the edges of memory, passed while a fault would be fatal. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

__attribute__((noipa)) int look(const char *text) { return text != NULL; }

static void handle(int number) { (void)number; }

int main(void) {
    /* The kernel answers a fault under a mask by removing the handler. */
    sigset_t all;
    struct sigaction action = {.sa_handler = handle};
    sigfillset(&all);
    sigaction(SIGSEGV, &action, NULL);
    sigprocmask(SIG_BLOCK, &all, NULL);

    char *pages = mmap((void *)0x70000000, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    mprotect(pages + 8192, 4096, PROT_NONE);
    look(strcpy(pages + 4093, "across"));
    look(strcpy(pages + 8188, "end"));
    look(memcpy(pages + 8188, "open", 4));
    look(pages + 8192);
    munmap(pages + 4096, 4096);
    look(pages + 8188);
    look((char *)-1);
    look("\x1b[2J\xff</script>\xc3\xa9");
    look(memset(pages, 'x', 200));
    look(memset(pages, 'y', 201));

    sigaction(SIGSEGV, NULL, &action);
    printf("%d\n", action.sa_handler == handle);
}
