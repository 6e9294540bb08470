/* Needs no C library, so that it can be linked for any processor. */
volatile int sink;

static inline int scaled(int value) {
    sink = value;
    return value * sink + 3;
}

#ifdef __arm__
__attribute__((target("arm")))
#endif
__attribute__((noinline)) int wide(int value) {
    return value ^ sink;
}

__attribute__((noinline)) static int sum(int count) {
    int total = 0;
    for (int step = 0; step < count; step++)
        total += scaled(step);
    return total;
}

void _start(void) {
    for (;;)
        sink = sum(sink) + wide(sink);
}
