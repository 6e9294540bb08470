/* Reaches the C library by calls, by tail jumps, from a callback, and past a longjmp. */
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static jmp_buf place;

APART size_t length(const char *text) { return strlen(text); }
APART void release(void *block, int really) { if (really) free(block); }
APART int compare(const void *left, const void *right) { return strcmp(*(char **)left, *(char **)right); }
APART void leap(void) { longjmp(place, 1); }

int main(int argc, char **argv) {
    long sum = 0;
    for (int round = 0; round < 50 * argc; round++) {
        char *copy = strdup(argv[1]);
        sum += length(copy) + strtol(copy, NULL, 10) + (time(NULL) > 0);
        release(copy, round % 2);
    }
    char *words[] = {"pear", "apple"};
    qsort(words, argc, sizeof *words, compare);
    if (!setjmp(place)) leap();
    write(1, "raw\nnot this", 4);
    printf("%ld %s %.2f %c %.*s%%\n", sum, words[0], cbrt(argc * 4), 'z', 2, "cut here");
    return getenv("NO_SUCH_VARIABLE") != NULL;
}
