/* Wrapping from constructors, before and after libgotcha's own, and wrapping main.
 * build: library echo echo; library tool tool -DTOOL='"library"' -DDIGIT=2 -lgotcha
 * run: program -lgotcha -ltool -lecho; each_case
 * run: program -rdynamic -fno-pic -no-pie -ltool -lgotcha -lecho; each_case
 */
#include "case.h"

static gotcha_wrappee_handle_t early_handle, late_handle;
static int entered;

typedef int main_function(int, char **, char **);

static int early_main(int count, char **words, char **variables) {
    entered = entered * 10 + 1;
    return WRAPPEE(main_function, early_handle)(count, words, variables);
}

static int late_main(int count, char **words, char **variables) {
    entered = entered * 10 + 2;
    EXPECT(variables, environ);
    return WRAPPEE(main_function, late_handle)(count, words, variables);
}

static void before_all_constructors(void) {
    EXPECT(wrap("main", (void *)early_main, &early_handle, "early"), GOTCHA_SUCCESS);
    WRAP(1, "early");
}
__attribute__((section(".preinit_array"), used)) static void (*const preinit)(void) = before_all_constructors;

__attribute__((constructor)) static void in_the_executables_constructor(void) {
    EXPECT(wrap("main", (void *)late_main, &late_handle, "late"), GOTCHA_SUCCESS);
    WRAP(3, "late");
}

CASE(main_is_wrapped) { EXPECT(entered, 12); }

CASE(every_constructors_wrapper_holds) { EXPECT(echo(0), 123); }
