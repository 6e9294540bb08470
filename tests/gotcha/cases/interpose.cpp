/* A preload library that `interpose!` wrote, ../libraries/preload.rs. libphases starts before it and ends after.
 * build: library echo echo; library versions versions -Wl,--version-script="$LIBRARIES/versions.map"
 * build: plugin phases -lecho; program -pthread -fno-builtin -lgotcha -lphases -lecho -lstdc++
 * build: rust --crate-type cdylib -o libplain.so "$LIBRARIES/preload.rs"
 * build: rust --crate-type cdylib -O -o libfast.so "$LIBRARIES/preload.rs"
 * run: for library in libplain.so libfast.so; do each_case preload $library >>out; done
 * run: same "$(preload libfast.so ./app calls_reach_the_body | xargs)" 'before 0 setup 0 teardown 0 after 0'
 */
#ifdef PLUGIN
#include <stdio.h>

extern "C" int echo(int);

__attribute__((constructor)) static void before() { dprintf(1, "before %d\n", echo(0)); }
__attribute__((destructor)) static void after() { dprintf(1, "after %d\n", echo(0)); }
#else
#include <semaphore.h>
#include <signal.h>

extern "C" {
#include "case.h"
}

CASE(calls_reach_the_body) { EXPECT(echo(0), 5); }

CASE(errno_is_the_next_definitions_or_the_callers_own) {
    EXPECT(close(-1), -1);
    EXPECT(errno, EBADF);
    int descriptor = dup(0);
    errno = EDOM;
    EXPECT(close(descriptor), 0);
    EXPECT(errno, EDOM);
    EXPECT(fsync(1), -1);
    EXPECT(errno, EIO);
}

static int seen_here, seen_elsewhere, items[3];

static void *call_echo(void *) { return seen_elsewhere = echo(0), nullptr; }

static int call_from_two_threads(const void *, const void *) {
    pthread_t thread;
    pthread_create(&thread, nullptr, call_echo, nullptr);
    pthread_join(thread, nullptr);
    seen_here = echo(0);
    return 0;
}

/* The library's qsort keeps its guard for two items, and lifts it for three. */
CASE(the_guard_is_per_thread_and_can_be_lifted) {
    qsort(items, 2, sizeof(int), call_from_two_threads);
    EXPECT(seen_here * 10 + seen_elsewhere, 5);
    qsort(items, 3, sizeof(int), call_from_two_threads);
    EXPECT(seen_here * 10 + seen_elsewhere, 55);
}

CASE(an_exception_passes_and_ends_the_guard) {
    int caught = 0;
    try {
        qsort(items, 2, sizeof(int), [](const void *, const void *) -> int { throw 7; });
    } catch (int thrown) {
        caught = thrown;
    }
    EXPECT(caught * 10 + echo(0), 75);
}

CASE(so_does_cancellation) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, nullptr, [](void *) -> void * { return pause(), nullptr; }, nullptr);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    EXPECT(result, PTHREAD_CANCELED);
}

static void expect_abort(const char *name, int argument) {
    pid_t child = fork();
    if (child == 0) {
        try {
            ((function *)dlsym(RTLD_DEFAULT, name))(argument);
        } catch (...) {
            _exit(0);
        }
        _exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

CASE(a_panic_does_not_reach_the_program) { expect_abort("echo", 666); }

CASE(the_next_definition_may_come_late_and_go_again) {
    EXPECT(dlerror(), NULL);
    void *provider = load("libversions.so", RTLD_NOW | RTLD_LOCAL);
    EXPECT(call(RTLD_DEFAULT, "retired"), -300);
    dlclose(provider);
    expect_abort("retired", 0);
}

CASE(a_run_time_wrapper_goes_outside_it) {
    WRAP(1, "a");
    EXPECT(echo(0), 15);
    EXPECT(call(load("libphases.so", RTLD_NOW), "echo"), 0);
}
#endif
