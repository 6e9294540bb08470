/* With hooks, inlined functions show, one without hooks still does, and none counts twice.
 * build: g++ -O2 -finstrument-functions
 * build: clang++ -O2 -finstrument-functions
 * calls: host=6 inlined=6 unhooked=6 thrower=3
 * edges: main>host=6 host>inlined=6 inlined>unhooked=6 inlined>thrower=3
 * hooks: no
 */
#include "case.h"

CALLED __attribute__((no_instrument_function)) void unhooked() { WORK(); }
CALLED void thrower() { throw 1; }
static inline __attribute__((always_inline)) void inlined(int round) {
    unhooked();
    if (round % 2) thrower();
}
CALLED void host(int round) { inlined(round); }

int main() {
    for (int round = 0; round < 6; round++) try { host(round); } catch (int) {}
}
