/* Every way in which linkers let an object refer to a function.
 * build: library echo echo
 * build: library lazy user -lecho -Wl,-z,lazy; library now user -lecho -Wl,-z,relro,-z,now
 * build: library noplt user -lecho -fno-plt; library sysv user -lecho -Wl,--hash-style=sysv
 * build: library data user -lecho -DDATA -DADDRESS; library bare user -lecho -nostartfiles
 * build: library hidden user -lecho -DCONSTRUCTOR -fvisibility=hidden; library eager user -lecho -DCONSTRUCTOR
 * build: library sysv_echo echo -Wl,--hash-style=sysv
 * run: program -lgotcha -lecho; each_case
 * run: program -fno-pic -no-pie -Wl,-z,now -lgotcha -lsysv_echo; each_case
 */
#include <sys/mman.h>

#include "case.h"

static const char *const users[] = {"liblazy.so", "libnow.so", "libnoplt.so", "libsysv.so", "libbare.so"};
enum { USERS = sizeof users / sizeof *users };

CASE(libraries_loaded_before_are_wrapped_and_unwrapped) {
    function *uses[USERS];
    for (int user = 0; user < USERS; user++) uses[user] = (function *)dlsym(load(users[user], RTLD_LAZY), "use");
    WRAP(1, "a");
    for (int user = 0; user < USERS; user++) EXPECT(uses[user](0), 1);
    gotcha_unwrap("a");
    for (int user = 0; user < USERS; user++) EXPECT(uses[user](0), 0);
    WRAP(2, "a");
    for (int user = 0; user < USERS; user++) EXPECT(uses[user](0), 2);
}

CASE(libraries_loaded_later_and_again_are_wrapped) {
    WRAP(1, "a");
    for (int round = 0; round < 4 * USERS; round++) {
        void *library = load(users[round / 4], round % 2 ? RTLD_LAZY : RTLD_NOW);
        EXPECT(call(library, "use"), 1);
        dlclose(library);
        CHECK(!is_loaded(users[round / 4]));
    }
}

CASE(a_reload_is_seen_even_if_the_unload_was_not) {
    int (*unhooked_dlclose)(void *) = (int (*)(void *))dlsym(RTLD_DEFAULT, "dlclose");
    WRAP(1, "a");
    void *stays = load("libnow.so", RTLD_NOW);
    for (int round = 0; round < 4; round++) {
        void *library = load("liblazy.so", RTLD_NOW);
        EXPECT(call(library, "use"), 1);
        unhooked_dlclose(library);
    }
    gotcha_unwrap("a");
    EXPECT(call(stays, "use"), 0);
}

CASE(calls_from_a_constructor_are_wrapped) {
    WRAP(1, "a");
    EXPECT(*(int *)dlsym(load("libeager.so", RTLD_LAZY), "result_in_constructor"), 1);
}

static int counting(int x) { return handle2 = &handle2, x; }

CASE(a_library_that_exports_nothing_is_wrapped) {
    wrap("echo", (void *)counting, &handle1, "a");
    load("libhidden.so", RTLD_LAZY);
    CHECK(handle2);
}

CASE(all_objects_agree_on_the_address) {
    WRAP(1, "a");
    void *library = load("libdata.so", RTLD_NOW);
    function *volatile own = echo;
    EXPECT(((void *(*)(void))dlsym(library, "echo_address"))(), own);
    EXPECT(*(function **)dlsym(library, "writable_pointer"), own);
    EXPECT(*(function **)dlsym(library, "constant_pointer"), own);
    EXPECT(dlsym(RTLD_DEFAULT, "echo"), own);
    EXPECT(own(0), 1);
}

CASE(a_pointer_that_the_program_has_changed_is_left_alone) {
    function **pointer = dlsym(load("libdata.so", RTLD_NOW), "writable_pointer");
    WRAP(1, "a");
    *pointer = abs;
    WRAP(2, "b"), gotcha_unwrap("a"), gotcha_unwrap("b");
    EXPECT(*pointer, abs);
}

static char *page_of(const void *address) { return (char *)((uintptr_t)address & -(uintptr_t)getpagesize()); }

static int is_writable(void *address) {
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], address, 1) == 1);
    return read(ends[0], address, 1) == 1;
}

CASE(relro_is_left_as_it_was_found) {
    void *pointer = dlsym(load("libdata.so", RTLD_NOW), "constant_pointer");
    int was_writable = is_writable(pointer);
    WRAP(1, "a");
    EXPECT(is_writable(pointer), was_writable);
    CHECK(mprotect(page_of(pointer), 1, PROT_READ | PROT_WRITE) == 0);
    gotcha_unwrap("a");
    CHECK(is_writable(pointer));
}

CASE(data_that_the_program_has_protected_does_not_fault) {
    void *pointer = dlsym(load("libdata.so", RTLD_NOW), "writable_pointer");
    CHECK(mprotect(page_of(pointer), 1, PROT_READ) == 0);
    WRAP(1, "a");
    CHECK(!is_writable(pointer));
    EXPECT(echo(0), 1);
    CHECK(mprotect(page_of(pointer), 1, PROT_READ | PROT_WRITE) == 0);
}
