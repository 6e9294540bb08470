/* Each kind of longjmp skips frames, and the next call comes from deeper than they were.
 * build: gcc -O2
 * build: gcc -O2 -D_FORTIFY_SOURCE=2
 * build: musl-gcc -O2
 * calls: guarded=9 outer=9 inner=9 roomy=9
 * edges: guarded>outer=9 outer>inner=9 guarded>roomy=9 main>guarded=9
 */
#include "case.h"

static jmp_buf plain;
static sigjmp_buf masked;
static void *builtin[5];

CALLED void inner(int kind) {
    if (kind == 0) _longjmp(plain, 1);
    if (kind == 1) siglongjmp(masked, 1);
    __builtin_longjmp(builtin, 1);
}
CALLED void outer(int kind) { inner(kind), WORK(); }
CALLED int roomy(const void *left, const void *right) { return WORK(), left > right; }

CALLED void guarded(int kind) {
    if (kind == 0 && !_setjmp(plain)) outer(0);
    if (kind == 1 && !sigsetjmp(masked, 1)) outer(1);
    if (kind == 2 && !__builtin_setjmp(builtin)) outer(2);
    int one[1] = {0};
    void *(*volatile search)(const void *, const void *, size_t, size_t, int (*)(const void *, const void *)) = bsearch;
    search(one, one, 1, sizeof *one, roomy);
}

int main(void) {
    for (int round = 0; round < 9; round++) guarded(round % 3);
}
