/* Answers commands on standard input. Its arguments start threads, each of which ends the process if it sees anything
 * that it would not see alone. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))
#define CHECK(condition) ((condition) ? (void)0 : (dprintf(1, "failed: %s, errno %d\n", #condition, errno), _exit(1)))

KEEP long request(long number) { return number * 3; }
KEEP long rare(long number) { return number + 1; }
KEEP long early(long number) { return number + 2; }
KEEP long tiny(long number) { return number ^ 5; }
KEEP long ticked(long number) { return number - 1; }
KEEP void *allocate(size_t size) { return memset(malloc(size), 1, size); }
KEEP void crash(void) { *(volatile int *)0 = 0; }

/* Both wait at instructions that a site displaces: one in a loop, the other in a fault's handler. */
long spin_until(volatile char *flag), load(long *from);
#ifdef __aarch64__
__asm__(".text\n.globl spin_until, load\n"
        ".type spin_until, @function\nspin_until: nop\n1: ldrb w1, [x0]\ncbz w1, 1b\nmov x0, #7\nret\n"
        ".size spin_until, . - spin_until\n.p2align 4\n"
        ".type load, @function\nload: ldr x0, [x0]\nadd x0, x0, #1\nret\n.size load, . - load\n.p2align 4\n");
#else
__asm__(".text\n.globl spin_until, load\n"
        ".type spin_until, @function\nspin_until: nop\n1: cmpb $0, (%rdi)\nje 1b\nmov $7, %eax\nret\n"
        ".size spin_until, . - spin_until\n.p2align 4\n"
        ".type load, @function\nload: nop\nmov (%rdi), %rax\nadd $1, %rax\nret\n.size load, . - load\n.p2align 4\n");
#endif

static volatile char is_released, is_in_handler;
static volatile long rounds;
static long *page;
static int channel[2];
static pthread_t waiters[2];
/* It is made before its thread starts, since a test counts the descriptors. */
static int empty_set;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Under emulation, signals and forks would otherwise come faster than a tracer can pass them on. */
static int slowdown(void) { return getenv("INFORMER_TEST_SLOWDOWN") ? 5 * atoi(getenv("INFORMER_TEST_SLOWDOWN")) : 1; }

static void on_alarm(int number) { CHECK(ticked(number) == SIGALRM - 1); }

static void *busy(void *unused) {
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
    for (;; rounds++) {
        for (long i = 0; i < 2000; i++) CHECK(tiny(tiny(i)) == i);
        free(malloc(rounds % 500 + 1));
        CHECK(!pthread_sigmask(SIG_BLOCK, NULL, &alarm) && !sigismember(&alarm, SIGALRM));
        usleep(20);
    }
}

static void *brief(void *number) { return (void *)tiny((long)number); }

static void *churn(void *unused) {
    for (;; usleep(3000 * slowdown())) {
        pthread_t thread;
        void *result;
        int status;
        CHECK(!pthread_create(&thread, NULL, brief, (void *)1) && !pthread_join(thread, &result) && result == (void *)4);
        pid_t child = fork();
        if (!child) _exit(tiny(2));
        CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
    }
}

static void *poll_nothing(void *unused) {
    struct epoll_event event;
    for (int set = empty_set;;) {
        double start = now();
        CHECK(epoll_wait(set, &event, 1, 30) == 0);
        CHECK(now() - start >= 0.029);
    }
}

static void *write_whole(void *unused) {
    static unsigned words[1 << 16];
    for (unsigned next = 0;;) {
        for (int i = 0; i < 1 << 16; i++) words[i] = next++;
        CHECK(write(channel[1], words, sizeof words) == sizeof words);
    }
}

static void *read_slowly(void *unused) {
    unsigned words[1024];
    for (unsigned next = 0;;) {
        struct timespec pause = {0, 2000000};
        CHECK(nanosleep(&pause, NULL) == 0 && read(channel[0], words, sizeof words) == sizeof words);
        for (int i = 0; i < 1024; i++) CHECK(words[i] == next++);
    }
}

static void on_fault(int number) {
    for (is_in_handler = 1; !is_released;) usleep(1000);
    mprotect(page, 4096, PROT_READ);
}

static void *wait_in_loop(void *unused) { return (void *)spin_until(&is_released); }
static void *wait_in_handler(void *unused) { return (void *)load(page); }

static pthread_t start(void *(*function)(void *)) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, function, NULL));
    return thread;
}

static void set_up(const char *part) {
    if (!strcmp(part, "busy")) {
        signal(SIGALRM, on_alarm);
        struct timeval period = {0, 2000 * slowdown()};
        setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
        start(busy), start(busy), start(churn);
    } else if (!strcmp(part, "waits")) {
        CHECK(!pipe(channel) && (empty_set = epoll_create1(0)) >= 0);
        start(poll_nothing), start(write_whole), start(read_slowly);
    } else if (!strcmp(part, "inside")) {
        page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        signal(SIGSEGV, on_fault);
        waiters[0] = start(wait_in_loop), waiters[1] = start(wait_in_handler);
        while (!is_in_handler) usleep(1000);
    } else if (!strcmp(part, "filtered")) {
        struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
        CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
        CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}));
    } else if (!strcmp(part, "undumpable")) {
        CHECK(!prctl(PR_SET_DUMPABLE, 0));
    }
}

KEEP void answer(const char *command, long count) {
    static void *blocks[1000];
    void *results[2];
    if (!strcmp(command, "request")) {
        for (long i = 0; i < count; i++) CHECK(request(i) == 3 * i && (i % 1000000 || rare(i) == i + 1));
    } else if (!strcmp(command, "early")) {
        early(count);
    } else if (!strcmp(command, "hold")) {
        for (long i = 0; i < count; i++) blocks[i] = allocate(100);
    } else if (!strcmp(command, "free")) {
        for (long i = 0; i < count; i++) free(blocks[i]);
    } else if (!strcmp(command, "progress")) {
        for (long seen = rounds; rounds < seen + count;) usleep(100);
    } else if (!strcmp(command, "release")) {
        is_released = 1;
        CHECK(!pthread_join(waiters[0], results) && !pthread_join(waiters[1], results + 1));
        CHECK(results[0] == (void *)7 && results[1] == (void *)1);
    } else if (!strcmp(command, "worker")) {
        pid_t worker = fork();
        if (!worker) answer("request", count), crash();
        CHECK(waitpid(worker, NULL, 0) == worker);
    } else if (!strcmp(command, "crash")) {
        crash();
    } else {
        exit(count);
    }
}

int main(int argc, char **argv) {
    char command[32];
    long count;
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (int i = 1; i < argc; i++) set_up(argv[i]);
    while (write(1, "ok\n", 3) == 3 && scanf("%31s %ld", command, &count) == 2) answer(command, count);
}
