/* Local functions that a compiler passes other things to than they declare, and functions that end by a jump. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))

volatile int sink;
int place;

static APART int dropped(int unused, int fixed, int used) { return (sink = used * fixed) + 1; }
static APART int ignored(int number) { return sink = number, number * 3; }
static APART int opened(const char *path, volatile int *count, int zoom) { return *count = !getenv(path) + 5 + zoom; }
static APART int kept(int *number) { return *number * 5; }
static APART void harmless(int *number) { *number = 1; }

APART char *inner(char *text) { return sink++, text + 1; }
APART char *outer(char *text) { return inner(text + 1); }
APART double rooted(double number) { return cbrt(number); }
APART long parsed(const char *text) { return strtol(text, NULL, 10); }

int main(int argc, char **argv) {
    int sum = dropped(argc + 40, 7, argc) + dropped(argc + 50, 7, argc + 1);
    ignored(argc + 2);
    /* gcc leaves the result in its register across the next call. */
    int other = argc, result = kept(&other);
    harmless(&place);
    sink = result;
    sink = opened("berlin.bin", &sink, argc);
    printf("%d %s %g %ld\n", sum, outer(argv[1]), rooted(argc * 4), parsed(argv[1]));
}
