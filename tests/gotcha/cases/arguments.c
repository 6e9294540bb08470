/* Bad arguments, missing names, and what is copied.
 * build: library echo echo; library user user -lecho; program -lgotcha -lecho
 */
#include <malloc.h>

#include "case.h"

CASE(null_pointers_and_negative_counts_give_an_error) {
    gotcha_binding_t row = {"echo", (void *)wrapper1, &handle1};
    int priority = 7;
    EXPECT(gotcha_wrap(NULL, 1, "a"), GOTCHA_INTERNAL);
    EXPECT(gotcha_wrap(&row, -1, "a"), GOTCHA_INTERNAL);
    EXPECT(wrap(NULL, (void *)wrapper1, &handle1, "a"), GOTCHA_INTERNAL);
    EXPECT(wrap("echo", NULL, &handle1, "a"), GOTCHA_INTERNAL);
    EXPECT(wrap("echo", (void *)wrapper1, NULL, "a"), GOTCHA_INTERNAL);
    EXPECT(gotcha_set_priority(NULL, 1), GOTCHA_INVALID_TOOL);
    EXPECT(gotcha_get_priority(NULL, &priority), GOTCHA_INVALID_TOOL);
    EXPECT(gotcha_get_priority("unknown", &priority), GOTCHA_INVALID_TOOL);
    EXPECT(gotcha_get_priority("a", NULL), GOTCHA_INTERNAL);
    EXPECT(gotcha_unwrap(NULL), GOTCHA_INVALID_TOOL);
    EXPECT(gotcha_get_wrappee(NULL), NULL);
    EXPECT(priority, 7);
    EXPECT(echo(0), 0);
}

CASE(an_empty_table_is_no_error) { EXPECT(gotcha_wrap(NULL, 0, "a"), GOTCHA_SUCCESS); }

CASE(a_tool_name_may_be_null_or_empty) {
    WRAP(1, NULL), WRAP(2, "");
    gotcha_set_priority("[UNSPECIFIED]", -5);
    EXPECT(echo(0), 21);
}

CASE(a_missing_name_gets_a_handle_and_the_rest_applies) {
    mallopt(M_PERTURB, 0xa5);
    gotcha_binding_t table[] = {{"absent", (void *)wrapper1, &handle1},
                                {"absent", (void *)wrapper2, &handle2},
                                {"", (void *)wrapper4, &handle4},
                                {"echo", (void *)wrapper3, &handle3}};
    EXPECT(gotcha_wrap(table, 4, "a"), GOTCHA_FUNCTION_NOT_FOUND);
    CHECK(handle1 && !gotcha_get_wrappee(handle1) && !gotcha_get_wrappee(handle2));
    EXPECT(dlsym(RTLD_DEFAULT, "absent"), NULL);
    EXPECT(dlsym(RTLD_NEXT, "absent"), NULL);
    CHECK(dlerror());
    EXPECT(echo(0), 3);
}

CASE(a_variable_is_not_a_function) {
    EXPECT(wrap("optind", (void *)wrapper1, &handle1, "a"), GOTCHA_FUNCTION_NOT_FOUND);
}

CASE(tables_and_names_are_copied) {
    char name[] = "echo", tool[] = "tool";
    gotcha_binding_t row = {name, (void *)wrapper1, &handle1};
    gotcha_wrap(&row, 1, tool);
    explicit_bzero(name, sizeof name), explicit_bzero(tool, sizeof tool), explicit_bzero(&row, sizeof row);
    EXPECT(call(load("libuser.so", RTLD_NOW), "use"), 1);
    EXPECT(gotcha_unwrap("tool"), GOTCHA_SUCCESS);
}

CASE(a_table_may_be_very_large) {
    enum { ROWS = 50000 };
    static char names[ROWS][16];
    static gotcha_binding_t table[ROWS];
    for (int row = 0; row < ROWS; row++) {
        sprintf(names[row], row == ROWS / 2 ? "echo" : "name%d", row);
        table[row] = (gotcha_binding_t){names[row], (void *)wrapper1, row == ROWS / 2 ? &handle1 : &handle2};
    }
    EXPECT(gotcha_wrap(table, ROWS, "a"), GOTCHA_FUNCTION_NOT_FOUND);
    EXPECT(echo(0) + call(load("libuser.so", RTLD_NOW), "use"), 2);
}

CASE(errno_and_a_pending_dlerror_are_kept) {
    CHECK(!dlopen("libabsent.so", RTLD_NOW));
    errno = EDOM;
    WRAP(1, "a"), gotcha_set_priority("a", 1), gotcha_unwrap("a");
    EXPECT(errno, EDOM);
    CHECK(strstr(dlerror(), "libabsent.so"));
}
