/* DFTracer unwraps by wrapping with the real function, the same handle variable and a higher priority.
 * In a position-dependent program, the function's address is that of its PLT entry.
 * build: library echo echo
 * run: program -lgotcha -lecho; each_case
 * run: program -fno-pic -no-pie -lgotcha -lecho; each_case
 */
#include "case.h"

static void expect_unwrapped(void) {
    EXPECT(echo(0), 0);
    /* As when a thread was already inside, or kept a pointer. */
    EXPECT(wrapper1(0), 1);
}

CASE(with_an_address_taken_before_wrapping) {
    function *volatile real = echo;
    WRAP(1, "tool");
    wrap("echo", (void *)real, &handle1, "tool_unbind");
    EXPECT(echo(0), 1);
    gotcha_set_priority("tool_unbind", 2);
    expect_unwrapped();
    gotcha_set_priority("tool", 3);
    EXPECT(echo(0), 1);
}

CASE(with_the_wrappee) {
    WRAP(1, "tool");
    gotcha_set_priority("tool_unbind", 2);
    wrap("echo", gotcha_get_wrappee(handle1), &handle1, "tool_unbind");
    expect_unwrapped();
}

CASE(with_a_static_table) {
    static gotcha_binding_t table[] = {{"echo", (void *)echo, &handle1}};
    WRAP(1, "tool");
    gotcha_set_priority("tool_unbind", 2);
    gotcha_wrap(table, 1, "tool_unbind");
    expect_unwrapped();
}

CASE(with_an_address_from_dlsym_which_may_be_the_wrapper_itself) {
    WRAP(1, "tool");
    gotcha_set_priority("tool_unbind", 2);
    void *address = dlsym(RTLD_DEFAULT, "echo");
    wrap("echo", address, &handle1, "tool_unbind");
    EXPECT(echo(0), address == (void *)wrapper1);
}
