/* Prints in several ways, sleeps in a tail call, and crashes if given an argument. */
#include "case.h"

CALLED void buffered(void) { printf("buffered %ld\n", sink), WORK(); }
CALLED void pieces(void) { fputs("one ", stdout), putchar('2'), puts(" three"), WORK(); }
CALLED void hostile(void) { fprintf(stderr, "\033[2J\r\377\n"), WORK(); }
CALLED void raw(void) { sink = write(1, "raw\n", 4); }
CALLED void tick(void) { WORK(); }
CALLED void pair(void) { tick(), tick(), WORK(); }
CALLED int nap(void) { return usleep(30000); }
CALLED void crash(void) { *(volatile int *)(sink & 0) = 1; }

int main(int count, char **words) {
    buffered(), pieces(), hostile(), raw();
    for (int round = 0; round < 1000; round++) pair();
    nap();
    if (count > 1 && words[1]) crash();
    return WORK(), 0;
}
