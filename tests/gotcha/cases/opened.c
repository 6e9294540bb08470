/* The program does not link libgotcha. It comes with a tool, by dlopen or by preloading.
 * build: library echo echo; library eager user -lecho -DCONSTRUCTOR; library tool tool -DTOOL='"a"' -DDIGIT=1 -lgotcha
 * build: cp "$PREFIX/lib/libgotcha.so" libcopy.so; library second tool -DTOOL='"b"' -DDIGIT=2 -lgotcha
 * build: program -lecho
 * run: each_case
 * run: preload "$PWD/libtool.so" ./app a_local_tool_reaches_the_program_and_later_constructors
 */
#include "case.h"

CASE(a_local_tool_reaches_the_program_and_later_constructors) {
    load("libtool.so", RTLD_LAZY | RTLD_LOCAL);
    EXPECT(echo(0), 1);
    EXPECT(*(int *)dlsym(load("libeager.so", RTLD_LAZY), "result_in_constructor"), 1);
}

CASE(a_tool_that_is_closed_takes_its_wrappers_along) {
    void *tool = load("libtool.so", RTLD_NOW), *second = load("libsecond.so", RTLD_NOW);
    EXPECT(echo(0), 12);
    dlclose(tool);
    EXPECT(echo(0), 2);
    dlclose(second);
    CHECK(!is_loaded("libtool.so") && !is_loaded("libsecond.so"));
    EXPECT(echo(0), 0);
    load("libtool.so", RTLD_NOW);
    EXPECT(echo(0), 1);
}

CASE(two_copies_of_libgotcha_keep_one_stack) {
    load("libtool.so", RTLD_NOW), load("libsecond.so", RTLD_NOW);
    __typeof__(gotcha_set_priority) *set_priority = dlsym(load("./libcopy.so", RTLD_NOW), "gotcha_set_priority");
    CHECK(set_priority != dlsym(RTLD_DEFAULT, "gotcha_set_priority"));
    set_priority("b", 1);
    EXPECT(echo(0), 21);
}
