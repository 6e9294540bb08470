/* A name means the static variable of the probe's own source file, which DWARF, the symbols or the code may tell.
 * compile: for n in 1 2; do cc -O2 -fno-section-anchors -g -DN=$n -c namesakes.c -o $n.o; done; cc namesakes.c 1.o 2.o -o namesakes
 * probe: usdt:./namesakes:app:mark { print((arg0, *uaddr("counter"))); }
 * prints: (111, 111)
 * prints: (222, 222)
 * compile: for n in 1 2; do cc -O2 -fno-section-anchors -DSTATIC -DN=$n -c namesakes.c -o $n.o; done; cc namesakes.c 1.o 2.o -o namesakes
 * probe: usdt:./namesakes:app:mark { print(arg0); }
 * prints: 111
 * prints: 222
 * compile: for n in 1 2; do cc -O2 -fno-section-anchors -DUSED -DN=$n -c namesakes.c -o $n.o; done; cc namesakes.c 1.o 2.o -o namesakes
 * probe: usdt:./namesakes:app:mark { print(arg0); }
 * prints: 111
 * prints: 222
 * compile: for n in 1 2; do cc -O2 -fno-section-anchors -DN=$n -c namesakes.c -o $n.o; done; cc namesakes.c 1.o 2.o -o namesakes
 * probe: usdt:./namesakes:app:mark { print(arg0); }
 * refused: 2 source files have a `counter`
 */
#ifdef N
#include <sys/sdt.h>
#define JOIN(name, number) name##number
#define NUMBERED(name, number) JOIN(name, number)

static int counter = 111 * N;
int *volatile NUMBERED(escape, N) = &counter;

#ifdef STATIC
__attribute__((noipa))
#else
__attribute__((always_inline)) inline
#endif
static void inner(void) { DTRACE_PROBE1(app, mark, counter); }

void NUMBERED(mark, N)(void) {
    inner();
#ifdef USED
    NUMBERED(escape, N) = &counter;
#endif
}
#else
void mark1(void), mark2(void);

int main(void) {
    mark1();
    mark2();
}
#endif
