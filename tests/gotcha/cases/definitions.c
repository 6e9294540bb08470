/* Names that are defined late, by several libraries, or no longer. The program itself does not have echo.
 * build: library echo echo; library rival echo -DOFFSET=500; library bare echo -nostartfiles
 * build: library user user -lecho; library rival_user user -lrival; library orphan user
 * build: program -lgotcha
 */
#include "case.h"

CASE(a_later_local_library_fills_the_handle) {
    EXPECT(WRAP(1, "a"), GOTCHA_FUNCTION_NOT_FOUND);
    WRAP(2, "b");
    EXPECT(call(load("libuser.so", RTLD_LAZY | RTLD_LOCAL), "use"), 12);
}

CASE(so_does_one_without_the_loader_hook) {
    WRAP(1, "a");
    load("libbare.so", RTLD_NOW);
    EXPECT(wrapper1(0), 1);
}

CASE(the_provider_can_be_unloaded_and_replaced) {
    void *provider = load("libecho.so", RTLD_NOW | RTLD_GLOBAL);
    WRAP(1, "a");
    EXPECT(call(provider, "echo"), 1);
    dlclose(provider);
    EXPECT(gotcha_get_wrappee(handle1), NULL);
    CHECK(!is_loaded("libecho.so") && !dlsym(RTLD_DEFAULT, "echo"));
    EXPECT(call(load("librival_user.so", RTLD_LAZY), "use"), 501);
}

static void plugins_keep_their_own(int flags) {
    void *first = load("libecho.so", flags), *second = load("librival.so", flags);
    void *user = load("libuser.so", flags), *rival_user = load("librival_user.so", flags);
    WRAP(1, "a");
    EXPECT(call(first, "own_echo") + call(user, "use"), 2);
    EXPECT(call(second, "own_echo"), 500);
    EXPECT(call(second, "echo"), 500);
    EXPECT(call(rival_user, "use"), 500);
    dlclose(user), dlclose(first);
    EXPECT(call(rival_user, "use"), 501);
}

CASE(bound_plugins_keep_their_own_definition) { plugins_keep_their_own(RTLD_NOW); }

CASE(lazy_plugins_keep_their_own_definition) { plugins_keep_their_own(RTLD_LAZY); }

CASE(lazy_plugins_loaded_later_keep_their_own_definition) {
    WRAP(1, "a");
    plugins_keep_their_own(RTLD_LAZY);
}

CASE(a_global_definition_wins_over_a_lazy_plugins_own) {
    WRAP(1, "a");
    load("libecho.so", RTLD_LAZY | RTLD_GLOBAL);
    EXPECT(call(load("librival.so", RTLD_LAZY), "own_echo"), 1);
}

CASE(but_not_with_deep_binding) {
    WRAP(1, "a");
    load("libecho.so", RTLD_LAZY | RTLD_GLOBAL);
    EXPECT(call(load("librival.so", RTLD_LAZY | RTLD_DEEPBIND), "own_echo"), 500);
}

CASE(an_unbound_slot_is_wrapped_when_its_provider_comes) {
    WRAP(1, "a");
    function *orphan = (function *)dlsym(load("liborphan.so", RTLD_LAZY), "use");
    load("libecho.so", RTLD_LAZY | RTLD_GLOBAL);
    EXPECT(orphan(0), 1);
}

CASE(an_unbound_slot_is_not_tied_to_a_provider_outside_its_scope) {
    WRAP(1, "a");
    function *orphan = (function *)dlsym(load("liborphan.so", RTLD_LAZY), "use");
    load("libecho.so", RTLD_LAZY | RTLD_LOCAL);
    load("librival.so", RTLD_LAZY | RTLD_GLOBAL);
    EXPECT(orphan(0), 500);
}

CASE(a_lazy_user_keeps_its_provider_loaded_as_it_would_alone) {
    WRAP(1, "a");
    void *provider = load("libecho.so", RTLD_LAZY | RTLD_GLOBAL), *orphan = load("liborphan.so", RTLD_LAZY);
    EXPECT(call(orphan, "use"), 1);
    dlclose(provider);
    EXPECT(call(orphan, "use"), 1);
    dlclose(orphan);
    CHECK(!is_loaded("libecho.so"));
}

CASE(dlsym_falls_back_to_local_libraries) {
    WRAP(1, "a");
    load("libuser.so", RTLD_NOW | RTLD_LOCAL);
    EXPECT(dlsym(RTLD_DEFAULT, "echo"), wrapper1);
    EXPECT(dlerror(), NULL);
    EXPECT(dlsym(RTLD_NEXT, "echo"), wrapper1);
    EXPECT(call(RTLD_NEXT, "use"), 1);
    EXPECT(dlerror(), NULL);
    EXPECT(dlsym(RTLD_DEFAULT, "use"), NULL);
    EXPECT(dlsym(load("libm.so.6", RTLD_NOW), "echo"), NULL);
}

int optional(int) __attribute__((weak));

CASE(an_unresolved_weak_reference_stays_null) {
    wrap("optional", (void *)wrapper1, &handle1, "a");
    function *volatile address = optional;
    EXPECT(address, NULL);
}
