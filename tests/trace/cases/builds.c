/* Short functions, a loop at an entry, a jump table, a cold part and recursion, from each toolchain.
 * build: gcc -O2
 * build: gcc -O0
 * build: gcc -O1
 * build: gcc -Os
 * build: gcc -O2 -no-pie -fno-pie
 * build: gcc -O2 -static
 * build: gcc -O2 -static -finstrument-functions
 * build: gcc -O2 -static-pie
 * build on x86_64: gcc -O2 -fcf-protection -fno-plt -finstrument-functions
 * build on x86_64: gcc -O2 -mindirect-branch=thunk -fcf-protection=none
 * build on aarch64: gcc -O2 -mbranch-protection=standard -fno-plt
 * build on aarch64: gcc -O2 -mbranch-protection=standard -finstrument-functions
 * build on aarch64: gcc -O2 -march=armv8.3-a -mbranch-protection=pac-ret+leaf+b-key
 * build on aarch64: gcc -O2 -mcmodel=tiny
 * build on aarch64: clang -Oz
 * build: clang -O2 -fuse-ld=lld
 * build: clang -O2 -finstrument-functions
 * build: musl-gcc -O2
 * build: musl-gcc -O2 -static
 * calls: main=1 nothing=20 same=20 forward=20 leaf=22 drain=20 choose=20 rare=2 descend=3001
 * edges: main>forward=20 forward>leaf=20 choose>rare=2 rare>leaf=2 descend>descend=3000 main>drain=20
 */
#include "case.h"

CALLED void nothing(void) { __asm__ volatile(""); }
CALLED int same(int value) {
    __asm__ volatile("");
    return value;
}
CALLED void leaf(void) { WORK(); }
CALLED void forward(void) { leaf(); }
CALLED __attribute__((cold)) void rare(void) { leaf(), WORK(); }

CALLED void drain(volatile long *left) {
    do *left = *left - 1;
    while (*left > 0);
}

CALLED long choose(int kind) {
    switch (kind) {
    case 0: return sink * 3;
    case 1: return sink + 7;
    case 2: WORK(); __attribute__((fallthrough));
    case 3: return sink ^ 5;
    case 4: return -sink;
    case 5: rare(); return 9;
    default: return 0;
    }
}

CALLED long descend(long depth) {
    long below = depth ? descend(depth - 1) : 0;
    return WORK(), below + 1;
}

int main(void) {
    long total = 0;
    for (int round = 0; round < 20; round++) {
        volatile long left = 50;
        nothing(), forward(), drain(&left);
        total += same(round) + choose(round % 10);
    }
    printf("%ld %ld\n", total, descend(3000));
}
