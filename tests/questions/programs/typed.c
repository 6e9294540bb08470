/* Calls with every kind of value. Each function keeps its arguments alive, so that a debugger can show them too. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define KEEP(value) __asm__ volatile("" : : "r"(&value) : "memory")
#define APART __attribute__((noinline))

enum colour { RED, GREEN = 5, BLUE = -2 };
enum access { READ = 1, WRITE = 2, RUN = 4 };
struct point { int x, y; };
struct mixed { double weight; int count; };
struct floats { float a, b, c; };
struct named { const char *name; short id; char tag[4]; };
struct wide { long a, b, c; };
struct bits { unsigned low : 3; int middle : 7; unsigned long high : 40; };
struct __attribute__((packed)) packed { char first; int second; };
struct nested { struct point corner; float scale[2]; };
union either { int whole; float real; };

APART long take_integers(signed char a, unsigned short b, int c, unsigned d, long e, unsigned long f, int g, long h) {
    KEEP(a); KEEP(b); KEEP(c); KEEP(d); KEEP(e); KEEP(f); KEEP(g); KEEP(h);
    return c + h;
}
APART double take_floats(float a, double b, int c, long double d, double e, double f, double g, double h, double i,
                         double j, double k) {
    KEEP(a); KEEP(b); KEEP(c); KEEP(d); KEEP(e); KEEP(f); KEEP(g); KEEP(h); KEEP(i); KEEP(j); KEEP(k);
    return b * k;
}
APART enum colour take_enums(enum colour colour, enum colour odd, enum access access, bool flag, char letter) {
    KEEP(colour); KEEP(odd); KEEP(access); KEEP(flag); KEEP(letter);
    return colour;
}
APART const char *take_strings(const char *text, char *empty, const char *null, const char *bad, int *pointer) {
    KEEP(text); KEEP(empty); KEEP(null); KEEP(bad); KEEP(pointer);
    return text + 2;
}
APART struct mixed take_small(struct point point, struct mixed mixed, struct floats floats, union either either) {
    KEEP(point); KEEP(mixed); KEEP(floats); KEEP(either);
    return mixed;
}
APART struct wide take_large(int before, struct wide wide, struct packed packed, int after) {
    KEEP(before); KEEP(wide); KEEP(packed); KEEP(after);
    return wide;
}
APART struct named take_parts(struct named named, struct bits bits, struct nested nested) {
    KEEP(named); KEEP(bits); KEEP(nested);
    return named;
}
/* The struct does not fit the one register that is left, and the last argument does. */
APART struct floats take_crowded(long a, long b, long c, long d, long e, struct named named, long f) {
    KEEP(a); KEEP(b); KEEP(c); KEEP(d); KEEP(e); KEEP(named); KEEP(f);
    return (struct floats){a, b, f};
}
APART long double take_extended(__int128 huge, long double real) {
    KEEP(huge); KEEP(real);
    return real * 2;
}
APART float take_nothing(void) {
    float result = 0.1f;
    KEEP(result);
    return result;
}

int main(void) {
    double sum = take_integers(-3, 65535, -70000, 4000000000u, INT64_MIN, UINT64_MAX, 7, -8);
    sum += take_floats(0.1f, -2.5e300, 3, 1.25L, 5, 6, 7, 8, 9, 10.5, 1e-7);
    sum += take_enums(BLUE, 17, READ | RUN, true, 'q');
    sum += strlen(take_strings("a \"b\"\t\\c\n", "", NULL, (char *)16, (int *)0x1234));
    sum += take_small((struct point){1, -2}, (struct mixed){0.5, 9}, (struct floats){1, 2, 3.5f}, (union either){.real = 2}).count;
    sum += take_large(1, (struct wide){10, 20, 30}, (struct packed){'p', 77}, 2).c;
    sum += take_parts((struct named){"berlin", -5, "abc"}, (struct bits){5, -9, 1ul << 39}, (struct nested){{3, 4}, {0.25f, 8}}).id;
    sum += take_crowded(1, 2, 3, 4, 5, (struct named){"paris", 6, "xyz"}, 7).c;
    sum += take_extended((__int128)1 << 100, -0.75L);
    sum += take_nothing();
    printf("%g\n", sum);
}
