/* Writes a variable, and between two writes makes other stores through a pointer. Usage: stores WRITES OTHERS */
#include <stdlib.h>

volatile long watched, other;

__attribute__((noipa)) void store(volatile long *place, long value) { *place = value; }

int main(int argc, char **argv) {
    long writes = atol(argv[1]), others = atol(argv[2]);
    for (long i = 1; i <= writes; i++) {
        store(&watched, i);
        for (long j = 0; j < others; j++) store(&other, j);
    }
    return 0;
}
