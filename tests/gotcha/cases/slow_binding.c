/* A thread is in the middle of binding a slot lazily while it is wrapped, and then stores the definition in it.
 * build: plugin slow; library tool tool -DTOOL='"late"' -DDIGIT=5 -lgotcha; library user user -lslow -Wl,-z,lazy
 * build: lazy() { program -pthread -rdynamic -Wl,-z,lazy "$@" -lslow; }
 * run: lazy -lgotcha; same "$(each_case 2>&1)" ''
 * run: lazy -lgotcha -fno-pic -no-pie; same "$(each_case 2>&1)" ''
 * run: if [[ $CROSS || $HOSTTYPE == aarch64 ]]; then landing_pads=-mbranch-protection=bti; else landing_pads=-fcf-protection; fi
 * run: library user user -lslow -nostartfiles -Wl,-z,lazy $landing_pads; lazy -lgotcha; same "$(each_case 2>&1)" ''
 * run: lazy -DWITHOUT_LIBGOTCHA; run ./app a_tool_may_arrive_meanwhile
 */
#include "binding.h"

#ifndef PLUGIN
CASE(a_tool_may_arrive_meanwhile) {
    start_binding(call_echo);
    load("libtool.so", RTLD_NOW);
    finish_binding();
    EXPECT(echo(0), 5);
}

#ifndef WITHOUT_LIBGOTCHA
CASE(the_wrapper_stays_and_follows_later_changes) {
    start_binding(call_echo);
    EXPECT(WRAP(1, "a"), GOTCHA_SUCCESS);
    finish_binding();
    EXPECT(echo(0), 1);
    gotcha_set_priority("b", 1), WRAP(2, "b");
    EXPECT(echo(0), 21);
    gotcha_unwrap("a"), gotcha_unwrap("b");
    EXPECT(echo(0), 0);
    WRAP(3, "c");
    EXPECT(echo(0), 3);
}

CASE(also_if_another_thread_has_bound_the_slot_already) {
    start_binding(call_echo);
    EXPECT(echo(0), 0);
    WRAP(1, "a");
    finish_binding();
    EXPECT(echo(0), 1);
}

CASE(and_in_a_library_each_time_that_it_is_loaded) {
    for (int round = 0; round < 3; round++) {
        void *library = load("libuser.so", RTLD_LAZY);
        function *user = (function *)dlsym(library, "use");
        start_binding(user);
        WRAP(1, "a");
        finish_binding();
        EXPECT(user(0), 1);
        dlclose(library), gotcha_unwrap("a");
    }
}

CASE(a_slot_that_is_unwrapped_before_it_was_bound_still_binds) {
    function *user = (function *)dlsym(load("libuser.so", RTLD_LAZY), "use");
    start_binding(call_echo), finish_binding();
    WRAP(1, "a"), gotcha_unwrap("a");
    EXPECT(user(0), 0);
}

CASE(no_code_is_left_writable) {
    start_binding(call_echo);
    WRAP(1, "a");
    finish_binding();
    char line[4096];
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);) CHECK(!strstr(line, " rwx"));
}
#endif
#endif
