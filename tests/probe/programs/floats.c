/* Floating-point arguments, results and memory.
 * compile: cc -O2 -g -Wall -Wextra -Werror floats.c -o floats -lm
 * probe: u:./floats:scale { printf("%f %.2e %g %8.3f|%-7.1f|%+G %d\n", args.by, args.by, args.share, args.point.x, args.point.y, args.tiny[0], args.count); print(args.point); }
 * prints: 1234.567800 1.23e+03 0.25    1.500|-2.0   |+1E-300 3
 * prints: { .x = 1.5, .y = -2 }
 * probe: u:./floats:scale { printf("%g %g %e %f\n", farg0, (float)farg1, *(double *)arg1, args.tiny[1]); @[(int64)args.by, (int8)args.point.y, (int64)args.share] = args.share; }
 * prints: 1234.57 0.25 1.000000e-300 -inf
 * prints: @[1234, -2, 0]: 0.25
 * probe: ur:./floats:scale { print(retval); @ = sum((int64)retval); } ur:./floats:half { printf("%.3f\n", retval); }
 * prints: 3703.4534…
 * prints: 3.500
 * prints: @: 3703
 * probe: ur:./floats:half, ur:./floats:main { @[func] = retval; }
 * prints: @[main]: 0
 * prints: @[half]: 3
 * warns: a floating-point retval is rounded toward zero
 * probe: ur:./floats:wide { print(retval); }
 * prints: 0
 * warns: retval is taken as 0
 * probe: ur:./floats:half { @ = hist(retval); }
 * refused: cast it to an integer type
 * probe: ur:./floats:main { printf("%f\n", retval); }
 * refused: expected a floating-point number
 * compile: cc -O2 -Wall -Wextra -Werror floats.c -o floats -lm
 * probe: ur:./floats:half { printf("%g\n", (float)retval); }
 * prints: 3.5
 * probe: ur:./floats:scale { printf("%g\n", retval); }
 * prints: 3703.45
 * warns: it is taken as a double
 */
#include <math.h>
#include <stdio.h>

struct point { float x, y; };

__attribute__((weak)) double scale(int count, double by, float share, struct point point, const double *tiny) {
    return count * by + share + point.x + point.y + *tiny;
}

__attribute__((weak)) float half(int whole) { return whole / 2.0f; }

__attribute__((noipa)) long double wide(void) { return 6; }

int main(void) {
    wide();
    const double tiny[] = {1e-300, -INFINITY};
    printf("%f\n", scale(3, 1234.5678, 0.25f, (struct point){1.5f, -2}, tiny));
    printf("%f\n", half(7));
}
