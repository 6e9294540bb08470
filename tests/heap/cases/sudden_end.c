/* The process dies right after its last allocation, or of its own double free.
 * build: $CC sudden_end.c -o sudden_end
 * run: ./sudden_end 9
 * run: ./sudden_end 11
 * run: ./sudden_end 15
 * leaked_bytes: last=50000000
 * run: ./sudden_end
 * leaked_bytes: last=50000000 all=50000000
 * double_frees: all=1
 */
#include "case.h"

#include <signal.h>

FRAME void last(void) { sink = malloc(50000000); }

int main(int count, char **arguments) {
    void *volatile block = malloc(24);
    free(block);
    last();
    if (count > 1) raise(atoi(arguments[1]));
    free(block);
    return 0;
}
