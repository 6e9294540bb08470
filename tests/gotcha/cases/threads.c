/* Threads that wrap, call, load and fork at once.
 * build: library echo echo; for n in 0 1 2; do library user$n user -lecho -DCONSTRUCTOR -Wl,-z,now; done
 * build: program -pthread -Wl,-z,now -lgotcha -lecho
 */
#include <semaphore.h>
#include <stdatomic.h>

#include "case.h"

enum { ROUNDS = 200, FORKS = 30 };

static pthread_t threads[8];
static int thread_count;
static atomic_int stopping;

static void start(void *(*work)(void *), long argument) {
    EXPECT(pthread_create(&threads[thread_count++], NULL, work, (void *)argument), 0);
}

static void stop_all(void) {
    stopping = 1;
    while (thread_count) pthread_join(threads[--thread_count], NULL);
}

static pthread_barrier_t barrier;

static void *wrap_at_once(void *index) {
    static gotcha_binding_t rows[] = {{"echo", (void *)wrapper1, &handle1},
                                      {"echo", (void *)wrapper2, &handle2},
                                      {"echo", (void *)wrapper3, &handle3},
                                      {"echo", (void *)wrapper4, &handle4}};
    char tool[] = {'a' + (long)index, 0};
    pthread_barrier_wait(&barrier);
    gotcha_wrap(&rows[(long)index], 1, tool);
    gotcha_set_priority(tool, (long)index);
    return NULL;
}

CASE(no_wrapper_is_lost) {
    for (int round = 0; round < FORKS; round++) {
        pid_t child = fork();
        if (child == 0) {
            pthread_barrier_init(&barrier, NULL, 4);
            for (long index = 0; index < 4; index++) start(wrap_at_once, index);
            stop_all();
            EXPECT(echo(0), 4321);
            _exit(0);
        }
        expect_success_of(child);
    }
}

static void *call_always(void *unused) {
    while (!stopping) {
        int stack = echo(0);
        CHECK(stack == 2 || stack == 12 || stack == 23 || stack == 123);
    }
    return unused;
}

CASE(a_wrapper_that_stays_is_never_skipped_while_others_come_and_go) {
    gotcha_set_priority("outer", 1), gotcha_set_priority("inner", -2);
    WRAP(2, "stays");
    start(call_always, 0), start(call_always, 0);
    for (int round = 0; round < 10 * ROUNDS; round++) {
        WRAP(1, "outer"), WRAP(3, "inner");
        gotcha_unwrap("outer"), gotcha_unwrap("inner");
    }
    stop_all();
}

static void *rewrap_always(void *unused) {
    while (!stopping) WRAP(2, "inner"), gotcha_unwrap("inner"), sched_yield();
    return unused;
}

static void *reload(void *index) {
    char path[32];
    sprintf(path, "libuser%ld.so", (long)index);
    for (int round = 0; round < ROUNDS; round++) {
        void *library = load(path, RTLD_NOW);
        int early = *(int *)dlsym(library, "result_in_constructor"), later = call(library, "use");
        CHECK((early == 1 || early == 12) && (later == 1 || later == 12));
        dlclose(library);
    }
    return NULL;
}

CASE(libraries_come_and_go_meanwhile) {
    WRAP(1, "outer");
    start(rewrap_always, 0);
    for (long index = 0; index < 3; index++) start(reload, index);
    while (thread_count > 1) pthread_join(threads[--thread_count], NULL);
    stop_all();
}

static void fork_and_wrap(void) {
    pid_t child = fork();
    if (child == 0) {
        gotcha_unwrap("inner");
        WRAP(3, "child");
        EXPECT(dlsym(RTLD_DEFAULT, "echo"), wrapper1);
        EXPECT(echo(0), 13);
        _exit(0);
    }
    expect_success_of(child);
}

CASE(a_child_can_wrap_though_other_threads_were_wrapping) {
    WRAP(1, "outer");
    start(rewrap_always, 0), start(rewrap_always, 0);
    for (int round = 0; round < FORKS; round++) fork_and_wrap();
    stop_all();
    EXPECT(echo(0), 1);
}

static void *reload_always(void *unused) {
    while (!stopping) dlclose(load("libuser0.so", RTLD_NOW));
    return unused;
}

CASE(or_loading_and_unloading) {
    WRAP(1, "outer");
    start(reload_always, 0);
    for (int round = 0; round < ROUNDS; round++) {
        pid_t child = fork();
        if (child == 0) _exit(WRAP(3, "child") || wrap("abs", (void *)wrapper4, &handle4, "child") || echo(0) != 13);
        expect_success_of(child);
    }
    stop_all();
}

static sem_t holding, forked;

static int hold(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)object, (void)size, (void)unused;
    sem_post(&holding), sem_wait(&forked);
    return 1;
}

static void *hold_the_loaders_lock(void *unused) { return dl_iterate_phdr(hold, NULL), unused; }

CASE(or_another_thread_held_the_loaders_lock) {
    WRAP(1, "outer");
    sem_init(&holding, 0, 0), sem_init(&forked, 0, 0);
    start(hold_the_loaders_lock, 0);
    sem_wait(&holding);
    fork_and_wrap();
    sem_post(&forked);
    stop_all();
}

static int handlers_wrap;

static void in_handler(void) {
    if (handlers_wrap) EXPECT(WRAP(1, "outer"), GOTCHA_SUCCESS);
}

static void register_before_libgotcha(void) { pthread_atfork(in_handler, in_handler, in_handler); }
__attribute__((section(".preinit_array"), used)) static void (*const preinit)(void) = register_before_libgotcha;

CASE(fork_handlers_can_wrap) {
    handlers_wrap = 1;
    pthread_atfork(in_handler, in_handler, in_handler);
    fork_and_wrap();
}
