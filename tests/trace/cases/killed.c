/* SIGKILL loses no event.
 * build: gcc -O2
 * status: 137
 * calls: step=200000 doomed=1
 * edges: main>doomed=1
 */
#include "case.h"

CALLED void step(void) { WORK(); }
CALLED void doomed(void) { raise(SIGKILL), WORK(); }

int main(void) {
    for (int round = 0; round < 200000; round++) step();
    doomed();
}
