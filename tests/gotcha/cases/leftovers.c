/* A call that starts after a change has the new order, even if the stack still holds all that an earlier call left.
 * build: library echo echo
 * run: program -pthread -lgotcha -lecho; each_case
 * run: program -pthread -O2 -lgotcha -lecho; each_case
 */
#include "case.h"

/* The wrapper with this digit returns without asking for its wrappee. */
static int stopping;

#define STOPPING_WRAPPER(digit)                                                               \
    static int stopping##digit(int x) {                                                       \
        return stopping == digit ? 0 : WRAPPEE(function, handle##digit)(x * 10 + digit);      \
    }
STOPPING_WRAPPER(1)
STOPPING_WRAPPER(2)

static void *nothing(void *unused) { return unused; }

static void wrap_two(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, nothing, NULL), pthread_join(thread, NULL);
    wrap("echo", (void *)stopping1, &handle1, "a"), wrap("echo", (void *)stopping2, &handle2, "b");
}

/* Deeper than any other function here writes. */
__attribute__((noinline)) static void leave_a_call_behind(int stop) {
    volatile char frame[1 << 16];
    frame[0] = 0, stopping = stop;
    echo(frame[0]);
    frame[0] = 0, stopping = 0;
}

__attribute__((noinline)) static int below_the_leftovers(function *callee, int x) {
    volatile char frame[1 << 17];
    frame[0] = 0;
    return callee(x) + frame[0];
}

static function *address(void) { return (function *)dlsym(RTLD_DEFAULT, "echo"); }

CASE(through_an_address_after_a_new_wrapper) {
    wrap_two();
    for (int stop = 0; stop <= 2; stop++, gotcha_unwrap("c")) {
        leave_a_call_behind(stop);
        WRAP(3, "c");
        for (int round = 0; round < 3; round++) EXPECT(below_the_leftovers(address(), 0), 123);
    }
}

CASE(through_an_address_after_a_new_priority) {
    wrap_two();
    for (int stop = 2; stop >= 0; stop--, gotcha_set_priority("b", -2)) {
        leave_a_call_behind(stop);
        gotcha_set_priority("b", 1);
        for (int round = 0; round < 3; round++) EXPECT(below_the_leftovers(address(), 0), 21);
    }
}

CASE(through_an_address_from_before_the_change) {
    wrap_two();
    function *saved = address();
    leave_a_call_behind(1);
    WRAP(3, "c");
    EXPECT(below_the_leftovers(saved, 0), 123);
}

static int past_the_first(int x) { return WRAPPEE(function, handle1)(x); }

CASE(from_a_tool_that_is_in_no_wrapper) {
    wrap_two();
    leave_a_call_behind(0);
    WRAP(3, "c");
    EXPECT(below_the_leftovers(past_the_first, 0), 23);
}

static int ask_as_fourth(int x) { return WRAPPEE(function, handle4)(x * 10 + 4); }
static int large(int x) { return stopping == 4 ? 0 : below_the_leftovers(ask_as_fourth, x); }

CASE(with_the_leftovers_in_a_wrappers_own_frame) {
    wrap("echo", (void *)large, &handle4, "large"), wrap_two();
    leave_a_call_behind(4);
    WRAP(3, "c");
    EXPECT(echo(0), 4123);
}
