/* GOTCHA_DEBUG logs to standard error in rising detail, and shows the program's names as text.
 * build: library echo echo; program -lgotcha -lecho
 * build: for level in 1 2 3 0 yes ''; do GOTCHA_DEBUG=$level each_case >out 2>"log$level"; test ! -s out; done
 * run: same "$(each_case 2>&1)" ''
 * run: lines() { wc -l <"log$1"; }; ((0 < $(lines 1) && $(lines 1) < $(lines 2) && $(lines 2) < $(lines 3)))
 * run: for level in 0 yes ''; do same "$(wc -l <"log$level")" "$(wc -l <log1)"; done
 * run: grep -qF 'no loaded object defines "absent\x1b[2J\n"' log1
 */
#include "case.h"

CASE(wrap_two_names) {
    WRAP(1, "a");
    wrap("absent\033[2J\n", (void *)wrapper2, &handle2, "a");
    EXPECT(echo(0), 1);
}
