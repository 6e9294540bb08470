/* The order of a stack: priorities, ties, inheritance, repeats and removal.
 * build: library echo echo; program -lgotcha -lecho
 */
#include "case.h"

static int priority_of(const char *tool) {
    int priority = 12345;
    EXPECT(gotcha_get_priority(tool, &priority), GOTCHA_SUCCESS);
    return priority;
}

CASE(on_a_tie_the_first_to_wrap_is_outermost) {
    gotcha_set_priority("c", -1);
    WRAP(1, "a"), WRAP(2, "b"), WRAP(3, "c");
    EXPECT(echo(0), 123);
    EXPECT(priority_of("a"), -1);
}

CASE(a_higher_priority_is_further_out) {
    gotcha_set_priority("least", -2147483647 - 1);
    gotcha_set_priority("most", 2147483647);
    WRAP(1, "least"), WRAP(2, "default"), WRAP(3, "most");
    EXPECT(echo(0), 321);
}

CASE(a_later_priority_reorders_and_a_tie_restores_the_first_order) {
    WRAP(1, "a"), WRAP(2, "b"), WRAP(3, "c");
    gotcha_set_priority("c", 5);
    EXPECT(echo(0), 312);
    gotcha_set_priority("a", -9);
    EXPECT(echo(0), 321);
    gotcha_set_priority("a", 5), gotcha_set_priority("b", 5);
    EXPECT(echo(0), 123);
}

CASE(a_child_follows_its_nearest_ancestor_until_it_has_its_own) {
    WRAP(1, "ab"), WRAP(2, "a/b/c");
    gotcha_set_priority("a", 50);
    EXPECT(echo(0), 21);
    EXPECT(priority_of("ab"), -1);
    gotcha_set_priority("a/b", -7);
    gotcha_set_priority("a", 60);
    EXPECT(priority_of("a/b/c"), -7);
    EXPECT(echo(0), 12);
    gotcha_set_priority("a/b/c", 3);
    gotcha_set_priority("a/b", -8);
    EXPECT(echo(0), 21);
    WRAP(3, "a/new"), WRAP(4, "a/b/new");
    EXPECT(priority_of("a/new"), 60);
    EXPECT(echo(0), 3214);
}

CASE(a_second_wrapper_of_a_tool_goes_inside_its_first) {
    gotcha_binding_t table[] = {{"echo", (void *)wrapper1, &handle1}, {"echo", (void *)wrapper2, &handle2}};
    gotcha_wrap(table, 2, "a");
    WRAP(3, "a");
    EXPECT(echo(0), 123);
}

CASE(wrapping_again_changes_nothing_but_fills_the_handle) {
    WRAP(1, "a"), WRAP(2, "b");
    handle1 = NULL;
    EXPECT(WRAP(1, "a"), GOTCHA_SUCCESS);
    EXPECT(echo(0), 12);
}

CASE(one_wrapper_under_two_tools_runs_once_in_the_outer_place) {
    WRAP(1, "a"), WRAP(2, "b"), WRAP(1, "c");
    EXPECT(echo(0), 12);
    gotcha_unwrap("a");
    EXPECT(echo(0), 21);
    WRAP(1, "a");
    gotcha_set_priority("a", 9);
    gotcha_unwrap("a");
    EXPECT(echo(0), 21);
}

static gotcha_wrappee_handle_t wrap_through_a_temporary(function *wrapper, const char *tool) {
    gotcha_wrappee_handle_t temporary;
    wrap("echo", (void *)wrapper, &temporary, tool);
    return temporary;
}

CASE(handles_may_be_copied_out_of_one_temporary) {
    handle1 = wrap_through_a_temporary(wrapper1, "a");
    handle2 = wrap_through_a_temporary(wrapper2, "b");
    EXPECT(echo(0), 12);
}

CASE(unwrapping_removes_one_tool_wherever_it_is) {
    WRAP(1, "a"), WRAP(2, "a/b"), WRAP(3, "c"), WRAP(4, "a/b");
    EXPECT(gotcha_unwrap("a/b"), GOTCHA_SUCCESS);
    EXPECT(echo(0), 13);
    WRAP(2, "a/b");
    gotcha_unwrap("a");
    EXPECT(echo(0), 32);
    gotcha_unwrap("c"), gotcha_unwrap("a/b");
    EXPECT(echo(0), 0);
    EXPECT(gotcha_unwrap("c"), GOTCHA_SUCCESS);
    EXPECT(gotcha_unwrap("unknown"), GOTCHA_INVALID_TOOL);
}

CASE(a_removed_wrapper_still_leads_to_what_is_left_inside_it) {
    WRAP(1, "a"), WRAP(2, "b"), WRAP(3, "c");
    gotcha_unwrap("a"), gotcha_unwrap("b");
    EXPECT(wrapper1(0), 13);
}

CASE(wrapping_and_unwrapping_in_a_loop_reuses_the_handle) {
    WRAP(1, "a");
    gotcha_wrappee_handle_t first = handle1;
    for (int round = 0; round < 100; round++) gotcha_unwrap("a"), WRAP(1, "a");
    EXPECT(handle1, first);
}
