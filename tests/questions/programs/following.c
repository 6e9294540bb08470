/* A large program, or with -DLIBRARY its large library, or with -DPLUGIN a small one that it loads later. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
static volatile int sink;
int in_library(int), library_leaf(int), exported(int);

#ifdef PLUGIN
FUNCTION int closed(int n) { return exported(n) + 1; }
#else
/* The neighbours of a function are decoded with it, so the bulk lies between two small ones. */
#ifdef __aarch64__
#define INCREMENT "4, 0x91000400"
#else
#define INCREMENT "3, 0xc0ff48"
#endif
#define FILLER(name, count) \
    ".type " name ", @function\n" name ": .cfi_startproc\n.fill " count ", " INCREMENT "\nret\n.cfi_endproc\n" \
    ".size " name ", . - " name "\n"
__asm__(".text\n" FILLER("before", "100") FILLER("bulk", "800000") FILLER("after", "100"));
#endif

#ifdef LIBRARY
FUNCTION int library_leaf(int n) { return sink + n; }
FUNCTION static int library_inner(int n) { return library_leaf(n) + exported(n); }
FUNCTION int in_library(int n) { return library_inner(n) + 1; }
#elif !defined PLUGIN
FUNCTION int exported(int n) { return sink += n; }
FUNCTION static int leaf(int n) { return sink + n; }
FUNCTION static int only_by_pointer(int n) { return leaf(n) + 1; }
__attribute__((cold, noinline)) static void complain(void) { puts("seldom"); }
static int (*volatile pointer)(int) = only_by_pointer;

FUNCTION static int chooses(int kind) {
    switch (kind) {
    case 0: return leaf(1) + 3;
    case 1: sink = 4; return 9;
    case 2: complain(); complain(); return sink;
    case 3: sink += 2; return 8;
    case 4: return leaf(sink * 7);
    case 5: sink ^= 1; return -1;
    }
    return 0;
}

FUNCTION static int closed(int n) { return chooses(n) + in_library(n); }
FUNCTION static int jumps_out(int n) { return in_library(n); }
FUNCTION static int calls_a_pointer(int n) { return pointer(n) + leaf(n); }
FUNCTION static int jumps_to_a_pointer(int n) { return pointer(n); }
FUNCTION static int compare(const void *left, const void *right) { return leaf(left < right); }
FUNCTION static void sorts(void) { qsort((int[]){3, 1, 2}, 3, sizeof(int), compare); }
FUNCTION static int outer(int n) { return closed(n) + 1; }
FUNCTION static int forks(void) { return (fork() ? wait(0) > 0 : leaf(2)) + leaf(3); }

static volatile int is_handled;
FUNCTION static void handler(int number) { is_handled = number; }
FUNCTION static void spins(void) { while (!is_handled) {} }

int main(int argc, char **argv) {
    setvbuf(stdout, 0, _IONBF, 0);
    for (int i = 0; i < 6; i++) closed(i), jumps_out(i), calls_a_pointer(i), jumps_to_a_pointer(i), outer(i);
    sorts();
    for (int i = 0; i < 1000; i++) leaf(i);
    if (argc > 1 && argv[1][0] == 's') {
        signal(SIGVTALRM, handler);
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 50000}, 0);
        spins();
    } else if (argc > 1 && argv[1][0] == 'f') {
        forks();
    } else if (argc > 1) {
        ((int (*)(int))dlsym(dlopen(argv[1], RTLD_NOW), "closed"))(1);
    }
}
#endif
