/* A long chain of tail calls, and tail calls into libc: direct, through an IFUNC and through a pointer.
 * build: gcc -O2
 * build: gcc -O2 -fno-plt
 * calls: is_even=50001 is_odd=50000 measure=3 release=3 sort=1 after=3
 * edges: is_even>is_odd=50000 is_odd>is_even=50000 main>measure=3 main>release=3 main>after=3
 * hooks: no
 */
#include "case.h"

int is_odd(long);
CALLED int is_even(long number) { return number ? is_odd(number - 1) : 1; }
CALLED int is_odd(long number) { return number ? is_even(number - 1) : 0; }
CALLED size_t measure(const char *text) { return strlen(text); }
CALLED void release(void (*how)(void *), void *block) { how(block); }
CALLED int compare(const void *left, const void *right) { return strcmp(left, right); }
CALLED void sort(char (*words)[4]) { qsort(words, 3, 4, compare); }
CALLED void after(void) { WORK(); }

int main(void) {
    char words[3][4] = {"c", "a", "b"};
    CHECK(is_even(100000));
    for (int round = 0; round < 3; round++) sink = measure(words[round]), release(free, malloc(8)), after();
    sort(words);
    CHECK(words[0][0] == 'a');
}
