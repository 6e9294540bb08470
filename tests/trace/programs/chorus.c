/* Threads print numbered lines to one buffered stream. */
#include "case.h"

CALLED void *sing(void *voice) {
    for (int line = 0; line < 2000; line++) printf("voice %ld line %d\n", (long)voice, line);
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    for (long voice = 0; voice < 4; voice++) pthread_create(&threads[voice], NULL, sing, (void *)voice);
    for (int voice = 0; voice < 4; voice++) pthread_join(threads[voice], NULL);
}
