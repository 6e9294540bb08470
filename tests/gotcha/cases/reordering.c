/* A call that is under way while the order changes meets each wrapper once, in the order that it began with.
 * build: library echo echo; plugin mixed
 * run: program -pthread -lgotcha -lecho -lmixed; each_case
 * run: program -pthread -O2 -Wl,-z,now -lgotcha -lecho -lmixed; each_case
 * run: program -pthread -O0 -fno-pic -no-pie -lgotcha -lecho -lmixed; each_case
 */
#ifdef PLUGIN
#include <stdarg.h>

double mixed(long a, long b, long c, long d, long e, long f, long g, long h, long i, ...) {
    va_list rest;
    va_start(rest, i);
    double real = va_arg(rest, double);
    va_end(rest);
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + real;
}
#else
#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "case.h"

/* The wrapper whose digit is `pausing` runs `pause_with` once, before it asks for its wrappee. */
static _Thread_local int pausing;
static void (*pause_with)(void);

#define PAUSING_WRAPPER(digit)                                   \
    static int pausing##digit(int x) {                           \
        if (pausing == digit) pausing = 0, pause_with();         \
        return WRAPPEE(function, handle##digit)(x * 10 + digit); \
    }
PAUSING_WRAPPER(1)
PAUSING_WRAPPER(2)
PAUSING_WRAPPER(3)

static void wrap_three(void) {
    wrap("echo", (void *)pausing1, &handle1, "a");
    wrap("echo", (void *)pausing2, &handle2, "b");
    wrap("echo", (void *)pausing3, &handle3, "c");
}

static void reverse(void) { gotcha_set_priority("c", 3), gotcha_set_priority("b", 2), gotcha_set_priority("a", 1); }
static void restore(void) { gotcha_set_priority("c", 1), gotcha_set_priority("b", 2), gotcha_set_priority("a", 3); }

static int echo_pausing_in(int digit, void (*action)(void)) {
    pausing = digit, pause_with = action;
    return echo(0);
}

static sem_t paused, resumed;

static void wait_for_the_change(void) { sem_post(&paused), sem_wait(&resumed); }
static void *call_slowly(void *digit) { return (void *)(long)echo_pausing_in((long)digit, wait_for_the_change); }

CASE(another_thread_changes_the_priorities) {
    sem_init(&paused, 0, 0), sem_init(&resumed, 0, 0);
    wrap_three();
    for (long digit = 1; digit <= 3; digit++) {
        pthread_t thread;
        void *stack;
        pthread_create(&thread, NULL, call_slowly, (void *)digit);
        sem_wait(&paused);
        reverse();
        EXPECT(echo(0), 321);
        sem_post(&resumed), pthread_join(thread, &stack);
        EXPECT(stack, 123);
        restore();
    }
}

static void reverse_and_call(void) {
    reverse();
    EXPECT(echo(0), 321);
}

CASE(a_wrapper_changes_them_and_makes_a_call_of_its_own) {
    wrap_three();
    for (int digit = 1; digit <= 3; digit++, restore()) EXPECT(echo_pausing_in(digit, reverse_and_call), 123);
}

static void move_a_inside(void) { gotcha_unwrap("a"), wrap("echo", (void *)pausing1, &handle1, "a"); }
static void remove_b(void) { gotcha_unwrap("b"); }

CASE(a_wrapper_that_is_removed_and_added_again_is_not_met_twice) {
    wrap_three();
    EXPECT(echo_pausing_in(2, move_a_inside), 123);
    EXPECT(echo(0), 231);
}

CASE(one_that_is_removed_is_left_out) {
    wrap_three();
    EXPECT(echo_pausing_in(1, remove_b), 13);
}

static int retrying(int x) {
    WRAPPEE(function, handle4)(x);
    gotcha_set_priority("retries", -5);
    return WRAPPEE(function, handle4)(x * 10 + 4);
}

CASE(a_wrapper_may_ask_again) {
    wrap("echo", (void *)retrying, &handle4, "retries"), wrap_three();
    EXPECT(echo(0), 4123);
    EXPECT(echo(0), 1234);
}

static jmp_buf escape;

static void leave(void) { longjmp(escape, 1); }

__attribute__((noinline)) static void expect_reversed_further_down(void) {
    volatile char frame[256];
    for (unsigned index = 0; index < sizeof frame; index++) frame[index] = 0;
    EXPECT(gotcha_get_wrappee(handle3), pausing2);
    EXPECT(((function *)dlsym(RTLD_DEFAULT, "echo"))(0), 321);
}

CASE(a_call_that_has_ended_has_no_say) {
    wrap_three();
    EXPECT(echo(0), 123);
    reverse(), expect_reversed_further_down(), restore();
    if (!setjmp(escape)) echo_pausing_in(2, leave);
    reverse(), expect_reversed_further_down();
}

enum { FIBER_BYTES = 1 << 17 };
static ucontext_t home, fibers[2];
static int running_fiber, results[2];

static void yield(void) { swapcontext(&fibers[running_fiber], &home); }
static void fiber(int index) { results[index] = echo_pausing_in(2, yield); }
static void resume(int index) { running_fiber = index, swapcontext(&home, &fibers[index]); }

static void start_fiber(int index, char *stack) {
    getcontext(&fibers[index]);
    fibers[index].uc_stack = (stack_t){.ss_sp = stack, .ss_size = FIBER_BYTES};
    fibers[index].uc_link = &home;
    makecontext(&fibers[index], (void (*)(void))fiber, 1, index);
    resume(index);
}

CASE(each_fiber_keeps_its_own_order_and_may_be_abandoned) {
    char *stacks = mmap(NULL, 2 * FIBER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stacks + FIBER_BYTES, getpagesize(), PROT_NONE);
    wrap_three();
    start_fiber(0, stacks), reverse(), start_fiber(1, stacks + FIBER_BYTES);
    EXPECT(echo(0), 321);
    resume(0), restore(), resume(1);
    EXPECT(results[0] * 1000 + results[1], 123321);
    start_fiber(1, stacks + FIBER_BYTES), reverse();
    munmap(stacks + FIBER_BYTES, FIBER_BYTES);
    start_fiber(0, stacks), resume(0);
    EXPECT(results[0], 321);
}

static atomic_int stopping;

static void *call_always(void *unused) {
    while (!stopping) {
        int stack = echo(0);
        CHECK(stack == 123 || stack == 132 || stack == 213 || stack == 231 || stack == 312 || stack == 321);
    }
    return unused;
}

CASE(priorities_change_all_the_time) {
    pthread_t threads[3];
    wrap_three();
    for (int index = 0; index < 3; index++) pthread_create(&threads[index], NULL, call_always, NULL);
    for (int round = 0; round < 5000; round++) reverse(), restore();
    stopping = 1;
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
}

double mixed(long, long, long, long, long, long, long, long, long, ...);

#define MIXED_WRAPPER(digit)                                                                                  \
    static double mixed##digit(long a, long b, long c, long d, long e, long f, long g, long h, long i, ...) { \
        va_list rest;                                                                                         \
        va_start(rest, i);                                                                                    \
        double real = va_arg(rest, double);                                                                   \
        va_end(rest);                                                                                         \
        return WRAPPEE(mixed, handle##digit)(a, b, c, d, e, f, g, h, i, real + 0.25);                         \
    }
MIXED_WRAPPER(1)
MIXED_WRAPPER(2)

CASE(every_argument_passes) {
    wrap("mixed", (void *)mixed1, &handle1, "a"), wrap("mixed", (void *)mixed2, &handle2, "b");
    EXPECT(mixed(1, 2, 3, 4, 5, 6, 7, 8, 9, 1000.5), 1286);
}
#endif
