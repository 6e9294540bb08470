/* main is wrapped by the executable's constructor alone, which runs inside the C library's start routine.
 * build: program -lgotcha
 */
#include "case.h"

static int entered;

static int main_wrapper(int count, char **words) { return entered++, WRAPPEE(main, handle1)(count, words); }

__attribute__((constructor)) static void start(void) { wrap("main", (void *)main_wrapper, &handle1, "a"); }

CASE(main_is_wrapped) { EXPECT(entered, 1); }
