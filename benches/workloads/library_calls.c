/* The cost of one call into libc, with a number or with a string. Usage: library_calls labs|strlen CALLS
 * Build: cc -O2 -g -fno-builtin library_calls.c -o library_calls */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long calls = atol(argv[2]), sum = 0;
    const char *volatile text = "berlin.bin";
    if (strcmp(argv[1], "labs") == 0)
        for (long i = 0; i < calls; i++) sum += labs(-i);
    else
        for (long i = 0; i < calls; i++) sum += strlen(text);
    printf("%ld\n", sum);
}
