/* Takes memory away from under a routine that reads it. Usage: reads WAY ROUNDS [THREADS]
 * `look` is to see 7 once in each round, and nothing after that. Other threads call `race` all the time. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE getpagesize()
#define IS(name) (strcmp(way, name) == 0)
#define FRESH(protection) mmap(NULL, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)

static long *volatile latest;

__attribute__((noipa)) void look(long *word) { __asm__ volatile("" ::: "memory"); }
__attribute__((noipa)) void race(long *word) { __asm__ volatile("" ::: "memory"); }

#ifdef __aarch64__
#define TRAP "brk 0\n"
#define UNMAP "mov x8, 215\nsvc 0\nret\n"
#else
#define TRAP ".byte 0xcc, 0x0f, 0x0b\n"
#define UNMAP "mov $11, %eax\nsyscall\nret\n"
#endif

extern const char unmap_code[12];
__asm__(".pushsection .rodata\n.balign 4\nunmap_code: " UNMAP ".zero 4\n.popsection");

#ifdef BARE
/* Nothing shows that this is a function. */
__asm__(".text\n" TRAP ".Lbare: " UNMAP ".data\n.balign 8\nbare_unmap: .quad .Lbare\n.text");
extern long (*bare_unmap)(void *, long);
#endif

static void map_in_handler(int signal) { munmap(FRESH(PROT_READ), PAGE); }

static void *keep_racing(void *unused) {
    for (;;) race(latest);
}

/* Runs a command in which the kernel reads for nobody, so that whatever a routine still reads was a plain load. */
static int without_kernel_reads(char **command) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, code};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execvp(*command, command);
}

static long *make(const char *way, int file) {
    if (IS("brk")) return (long *)((char *)sbrk(2 * PAGE) + 2 * PAGE - 8);
    if (IS("grows")) return mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_GROWSDOWN, -1, 0);
    if (!IS("truncate")) return FRESH(PROT_READ | PROT_WRITE);
    return ftruncate(file, PAGE) ? NULL : mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
}

static int take_away(const char *way, long *word, int file, long (*generated)(void *, long)) {
    if (IS("munmap") || IS("fork")) return munmap(word, PAGE);
    if (IS("mprotect")) return mprotect(word, PAGE, PROT_NONE);
    if (IS("grows")) return mprotect((char *)word + PAGE, PAGE, PROT_NONE | PROT_GROWSDOWN);
    if (IS("over")) return mmap(word, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) != word;
    if (IS("mremap")) return munmap(mremap(word, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, FRESH(PROT_NONE)), PAGE);
    if (IS("onto")) return mremap(FRESH(PROT_NONE), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, word) != word;
    if (IS("syscall")) return syscall(SYS_munmap, word, PAGE);
    if (IS("brk")) return sbrk(-2 * PAGE) == (void *)-1;
    if (IS("truncate")) return ftruncate(file, 0);
    if (IS("generated")) return generated(word, PAGE);
#ifdef BARE
    return bare_unmap(word, PAGE);
#endif
#ifdef __aarch64__
    long page = PAGE;
    register long result __asm__("x0") = (long)word, size __asm__("x1") = page, number __asm__("x8") = SYS_munmap;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(size), "r"(number) : "memory");
#else
    long result = SYS_munmap;
    __asm__ volatile("syscall" : "+a"(result) : "D"(word), "S"((long)PAGE) : "rcx", "r11", "memory");
#endif
    return result;
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    if (IS("without-kernel-reads")) return without_kernel_reads(argv + 2);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    int file = memfd_create("empty", 0), status = 1;
    if (IS("fork") && fork()) return wait(&status) < 0 || status;
    void *generated = NULL;
    if (IS("generated")) {
        generated = memcpy(FRESH(PROT_READ | PROT_WRITE), unmap_code, sizeof unmap_code);
        mprotect(generated, PAGE, PROT_READ | PROT_EXEC);
    }
    if (IS("signals")) {
        signal(SIGPROF, map_in_handler);
        /* Under emulation, signals would otherwise come faster than a tracer can pass them on. */
        struct timeval period = {0, getenv("INFORMER_TEST_SLOWDOWN") ? 200000 : 1000};
        setitimer(ITIMER_PROF, &(struct itimerval){period, period}, NULL);
    }
    pthread_t thread;
    for (int left = argc > 3 ? atoi(argv[3]) : 0; left; left--) pthread_create(&thread, NULL, keep_racing, NULL);
    /* With no number of rounds, it goes on until there is a file named `stop`. */
    for (long left = atol(argv[2]) ?: -1; left > 0 || (left < 0 && access("stop", F_OK)); left--) {
        long *word = latest = make(way, file);
        *word = 7;
        look(word);
        if (take_away(way, word, file, generated)) return 2;
        look(word);
        if (IS("grows")) munmap(word, 2 * PAGE);
        if (IS("mprotect") || IS("over") || IS("onto") || IS("truncate")) munmap(word, PAGE);
    }
    puts("done");
}
