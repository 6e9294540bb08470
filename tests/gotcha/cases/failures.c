/* A failure is the result of the request that met it, and where there is none, a line on standard error.
 * native: qemu-user has no seccomp
 * build: library echo echo; library user user -lecho -nostartfiles -Wl,-z,relro,-z,now; plugin packed -lecho
 * build: program -Wl,-z,relro,-z,now -lgotcha -lecho
 */
#ifdef PLUGIN
int echo(int);
struct __attribute__((packed, aligned(8))) {
    char padding;
    int (*pointer)(int);
} unaligned = {0, echo};
#else
#include "case.h"
#include "refuse.h"
#include "warnings.h"

CASE(a_wrapper_that_cannot_be_removed) {
    WRAP(1, "a");
    refuse(SYS_mprotect, PROT_WRITE);
    EXPECT(gotcha_unwrap("a"), GOTCHA_INTERNAL);
}

CASE(a_wrapper_that_cannot_be_moved) {
    void *volatile address = (void *)echo;
    WRAP(1, "a"), WRAP(2, "b");
    refuse(SYS_mprotect, PROT_WRITE);
    EXPECT(gotcha_set_priority("b", 1), GOTCHA_INTERNAL);
    (void)address;
}

CASE(a_later_library_that_cannot_be_patched_fails_no_other_request) {
    WRAP(1, "a");
    load("libuser.so", RTLD_NOW);
    refuse(SYS_mprotect, PROT_WRITE);
    collect_warnings();
    EXPECT(gotcha_set_priority("other", 1), GOTCHA_SUCCESS);
    CHECK(strstr(warnings(), "libuser.so\" writable to redirect \"echo\""));
}

CASE(a_pointer_that_cannot_be_swapped_atomically) {
    WRAP(1, "a");
    collect_warnings();
    load("libpacked.so", RTLD_NOW);
    CHECK(strstr(warnings(), "libpacked.so\" stays unwrapped"));
}

static int filter_that_ends_itself(struct link_map *object) { return gotcha_restore_library_filter_func(), !!object; }

CASE(a_filter_that_cannot_be_changed) {
    gotcha_set_library_filter_func(filter_that_ends_itself);
    collect_warnings();
    WRAP(1, "a");
    CHECK(strstr(warnings(), "cannot change the filter"));
}

CASE(no_key_for_the_caller_of_dlopen) {
    for (pthread_key_t key; pthread_key_create(&key, NULL) == 0;) continue;
    collect_warnings();
    wrap("dlopen", (void *)wrapper1, &handle1, "a");
    CHECK(strstr(warnings(), "will not see its real caller"));
}

CASE(no_memory_for_an_entry_stubs_notes) {
    WRAP(1, "a");
    refuse(SYS_mmap, PROT_WRITE);
    EXPECT(WRAP(2, "b"), GOTCHA_INTERNAL);
    EXPECT(echo(0), 12);
}
#endif
