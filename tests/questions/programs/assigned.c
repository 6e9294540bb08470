/* Functions whose first statements take no instruction, or change a register but not the argument in it. */
#include <stdarg.h>
#include <stdio.h>

#define APART __attribute__((noinline))

volatile long sink;
volatile int one = 1;

APART int swapped(int a, int b) { int t = a; a = b; b = t; return a * 10 - b; }
APART int rotated(int a, int b, int c) { int t = a; a = b; b = c; c = t; return a * 100 + b * 10 - c; }
APART int overwritten(int level, int b) { level = 42; sink = level + b; return b; }
APART int counted(int n, int i) { for (i = 0; i < n; i++) sink += sink; return n; }
static APART int widened(int a, int b) { sink = a; sink = b; return a; }

APART int logged(int level, double scale, const char *format, ...) {
    va_list rest;
    va_start(rest, format);
    int length = vsnprintf(NULL, 0, format, rest);
    va_end(rest);
    return length + level * scale;
}

int main(void) {
    sink = swapped(one, one + 1) + rotated(one, one + 1, one + 2);
    sink = overwritten(one, one + 1) + counted(one, one + 6);
    widened(one, one + 1);
    widened(one + 2, one);
    sink = logged(one, 2, "x%d", 4);
}
