/* The four filter functions.
 * build: library echo echo; for name in one two three; do library $name user -lecho; done
 * build: program -lgotcha -lecho
 */
#include "case.h"

static function *one, *two;

__attribute__((constructor)) static void start(void) {
    one = (function *)dlsym(load("libone.so", RTLD_LAZY), "use");
    two = (function *)dlsym(load("libtwo.so", RTLD_NOW), "use");
}

#define EXPECT_STACKS(in_program, in_one, in_two) \
    (EXPECT(echo(0), in_program), EXPECT(one(0), in_one), EXPECT(two(0), in_two))

static int load_and_use_three(void) { return call(load("libthree.so", RTLD_NOW), "use"); }

CASE(by_name_copies_the_text_and_holds_for_later_libraries) {
    char text[] = "/libt";
    gotcha_filter_libraries_by_name(text);
    explicit_bzero(text, sizeof text);
    EXPECT(WRAP(1, "a"), GOTCHA_SUCCESS);
    EXPECT(load_and_use_three(), 1);
    EXPECT_STACKS(0, 0, 1);
}

CASE(the_executables_path_is_empty) {
    gotcha_filter_libraries_by_name("app");
    WRAP(1, "a");
    EXPECT_STACKS(0, 0, 0);
    gotcha_filter_libraries_by_name("");
    WRAP(1, "a");
    EXPECT_STACKS(1, 1, 1);
}

CASE(only_the_last_follows_each_dlopen) {
    gotcha_only_filter_last();
    WRAP(1, "a");
    EXPECT_STACKS(0, 0, 1);
    EXPECT(load_and_use_three(), 1);
    EXPECT_STACKS(0, 0, 1);
}

static int only_the_executable(struct link_map *object) {
    CHECK(object->l_ld);
    EXPECT(gotcha_set_priority("a", 1), GOTCHA_INTERNAL);
    return object->l_name[0] ? 0 : -1;
}

CASE(a_function_chooses_and_cannot_reenter) {
    gotcha_set_library_filter_func(only_the_executable);
    WRAP(1, "a");
    EXPECT(load_and_use_three(), 0);
    EXPECT_STACKS(1, 0, 0);
}

CASE(after_restoring_the_next_dlopen_patches_what_was_skipped) {
    gotcha_filter_libraries_by_name("libone.so");
    WRAP(1, "a");
    gotcha_restore_library_filter_func();
    wrap("abs", (void *)wrapper2, &handle2, "b");
    CHECK(dlsym(RTLD_DEFAULT, "puts"));
    EXPECT_STACKS(0, 1, 0);
    EXPECT(load_and_use_three(), 1);
    EXPECT_STACKS(1, 1, 1);
}

CASE(even_one_that_loads_nothing) {
    gotcha_filter_libraries_by_name("libone.so");
    WRAP(1, "a");
    gotcha_restore_library_filter_func();
    load("libone.so", RTLD_LAZY);
    EXPECT_STACKS(1, 1, 1);
}

CASE(an_object_that_is_filtered_out_keeps_the_stack_that_it_had) {
    WRAP(1, "a");
    gotcha_filter_libraries_by_name("libone.so");
    gotcha_set_priority("b", 1);
    WRAP(2, "b");
    EXPECT_STACKS(1, 21, 1);
}

CASE(also_a_stack_of_several) {
    WRAP(1, "a"), WRAP(3, "c");
    gotcha_filter_libraries_by_name("libone.so");
    gotcha_set_priority("b", 1);
    WRAP(2, "b");
    EXPECT_STACKS(13, 213, 13);
}

CASE(reordering_and_unwrapping_pass_the_filter) {
    WRAP(1, "a"), WRAP(2, "b");
    gotcha_filter_libraries_by_name("nothing");
    gotcha_set_priority("b", 1);
    EXPECT_STACKS(21, 21, 21);
    gotcha_unwrap("a"), gotcha_unwrap("b");
    WRAP(3, "c");
    EXPECT_STACKS(0, 0, 0);
}

CASE(null_means_no_filter) {
    gotcha_filter_libraries_by_name(NULL);
    WRAP(1, "a");
    gotcha_set_library_filter_func(NULL);
    EXPECT(load_and_use_three(), 1);
    EXPECT_STACKS(1, 1, 1);
}
