/* Stops informer, and then makes more calls than its ring holds. */
#include "case.h"

CALLED void step(void) { WORK(); }

int main(void) {
    kill(getppid(), SIGSTOP);
    usleep(50000);
    fclose(fopen("stopped", "w"));
    for (int i = 0; i < 200000; i++) step();
}
