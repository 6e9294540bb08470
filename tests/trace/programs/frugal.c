/* Does what its arguments name, each of which needs some of what a resource limit allows. */
#include "case.h"
#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>

enum { THREADS = 300, MEGABYTE = 1 << 20 };
static pthread_barrier_t all;

CALLED void step(void) {
    void *volatile block = malloc(16);
    free(block);
}

static void *work(void *together) {
    step();
    if (together) pthread_barrier_wait(&all);
    step();
    return NULL;
}

static void run_threads(int count) {
    static pthread_t threads[THREADS];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, EITHER(1 << 16, 1 << 17));
    pthread_barrier_init(&all, NULL, count);
    for (int i = 0; i < count; i++) CHECK(!pthread_create(threads + i, &small, work, &all));
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void fill(void) {
    int megabytes = 0;
    while (mmap(NULL, MEGABYTE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) megabytes++;
    dprintf(1, "%d\n", megabytes);
}

static void lock(void) {
    if (mlockall(MCL_CURRENT | MCL_FUTURE)) return (void)puts("refused");
    /* A library and more threads need more mappings of informer's. */
    CHECK(dlopen("libanl.so.1", RTLD_NOW) && dlopen("librt.so.1", RTLD_NOW));
    CHECK(mmap(NULL, MEGABYTE / 2, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    /* Locked pages cannot be dropped. */
    CHECK(madvise((void *)((long)&all & -PAGE), PAGE, MADV_DONTNEED) && errno == EINVAL);
    /* This ends the locking of what is mapped later. */
    CHECK(!mlockall(MCL_CURRENT));
    CHECK(mmap(NULL, 16 * MEGABYTE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    puts("locked");
}

CALLED int descend(int depth) {
    volatile char frame[4000];
    frame[0] = 1;
    return depth ? descend(depth - 1) + frame[0] : 0;
}

int main(int count, char **words) {
    while (*++words) {
        if (!strcmp(*words, "threads")) run_threads(THREADS);
        if (!strcmp(*words, "fill")) fill();
        if (!strcmp(*words, "lock")) lock();
        if (!strcmp(*words, "limit")) CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){46 * MEGABYTE, RLIM_INFINITY}));
        if (!strcmp(*words, "hard")) CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){250 * MEGABYTE, 250 * MEGABYTE}));
        if (!strcmp(*words, "few")) mallopt(M_ARENA_MAX, 1), run_threads(40);
        if (!strcmp(*words, "large")) CHECK(sink = (long)malloc(100 * MEGABYTE));
        if (!strcmp(*words, "deep")) CHECK(descend(1500) == 1500);
        if (!strcmp(*words, "exec")) execl("/bin/sh", "sh", "-c", "ulimit -Sv", NULL);
    }
}
