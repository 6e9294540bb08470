/* Closes its memory to its own user, and then has several children at once. */
#include "case.h"
#include <sys/prctl.h>

CALLED void step(void) { WORK(); }

int main(void) {
    int ends[2];
    CHECK(!prctl(PR_SET_DUMPABLE, 0) && !pipe(ends));
    for (int i = 0; i < 5; i++)
        if (!fork()) step(), close(ends[1]), _exit(read(ends[0], ends, 1));
    close(ends[1]);
    while (wait(NULL) > 0) {}
}
