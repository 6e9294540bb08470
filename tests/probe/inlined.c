/* Each function counts its own calls and adds up its arguments, and the program prints that as probes would. */
#include <stdio.h>

#define APART __attribute__((noinline))
#define INLINED static inline __attribute__((always_inline))

static volatile long calls[4], sums[4], sink;
enum { ADD, CLAMP, DIGITS, MIXED };

INLINED void add(int n) {
    calls[ADD]++;
    sums[ADD] += n;
}

INLINED long clamp(long n, long most) {
    calls[CLAMP]++;
    sums[CLAMP] += n;
    if (n > most) return most;
    add(1);
    return n;
}

INLINED int digits(unsigned long n) {
    calls[DIGITS]++;
    sums[DIGITS] += n;
    int count = 0;
    for (; n; n /= 10) sink = count++;
    return count;
}

/* It has a copy of its own as well. */
inline __attribute__((always_inline)) void mixed(int n) {
    calls[MIXED]++;
    sums[MIXED] += n;
}
extern void mixed(int n);

APART void twice(int n) { add(n), add(n + 1); }
APART void by_constant(void) { add(-3), mixed(4); }
APART long in_a_branch(int n) { return n % 3 ? clamp(n, 50) : digits(n * 1001L); }

APART void in_a_loop(int count) {
    for (int i = 0; i < count; i++) add(2 * i), mixed(i);
}

int main(void) {
    void (*volatile by_pointer)(int) = mixed;
    for (int i = 0; i < 100; i++) twice(i), by_constant(), sink = in_a_branch(i), in_a_loop(i % 7), by_pointer(i);
    const char *names[] = {"add", "clamp", "digits", "mixed"};
    for (int i = 0; i < 4; i++) printf("%s %ld %ld\n", names[i], calls[i], sums[i]);
}
