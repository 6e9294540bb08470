/* The code spans 570 MB, and a branch reaches 128. There are stubs below the module and above it.
 * build: gcc -O2 -Wl,--section-start=.far=0x22000000
 * calls: low=100 high=100 higher=100
 * edges: main>low=100 low>high=100 high>higher=100
 * hooks: no
 */
#include "case.h"

CALLED __attribute__((section(".far"))) long higher(long value) { return value * 3 + sink; }
CALLED __attribute__((section(".far"))) long high(long value) { return higher(value) + 1; }
CALLED long low(long value) { return high(value) + 1; }

int main(void) {
    for (long value = 0; value < 100; value++) CHECK(low(value) == 3 * value + 2);
}
