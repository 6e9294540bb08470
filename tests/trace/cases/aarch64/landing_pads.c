/* On a guarded page, an indirect branch must land on a pad, and a signed return address must come back as it went. The
 * program has no C library, which may not be built for that.
 * build: gcc -O2 -mbranch-protection=standard -nostdlib -static -Wl,-z,force-bti
 * build: gcc -O2 -mbranch-protection=bti+pac-ret+leaf -march=armv8.3-a -nostdlib -static -Wl,-z,force-bti
 * calls: leaf=30 signs=10 jumps=10
 * edges: signs>leaf=20 jumps>leaf=10
 * hooks: no
 */
#include "case.h"

CALLED void leaf(void) { WORK(); }
static void (*volatile pointer)(void) = leaf;
CALLED void signs(void) { pointer(), leaf(), WORK(); }
CALLED void jumps(void) { pointer(); }
static void (*volatile both[])(void) = {signs, jumps};

void _start(void) {
    for (int round = 0; round < 20; round++) both[round % 2]();
    __asm__ volatile("mov x0, %0\n mov x8, 94\n svc 0" : : "r"(sink - 40) : "x0", "x8");
}
