/* C as this architecture has it: eight arguments in registers, an unsigned `char`, and bit-fields that align without a name.
 * compile: cc -O2 -g -Wall -Wextra -Werror conventions.c -o conventions
 * probe: uprobe:./conventions:many { print((arg0, arg7, sarg0, sarg2)); }
 * prints: (1, 8, 9, 16)
 * probe: uprobe:./conventions:many { print((args.ninth, args.text[0], *(char *)args.text, args.size)); }
 * prints: (9, 233, 233, 16)
 * probe: struct spaced { char first; long : 0; char second; }; uprobe:./conventions:many { print(sizeof(struct spaced)); }
 * prints: 16
 * probe: tracepoint:syscalls:sys_enter_open { }
 * refused: no system call matches `sys_enter_open`
 */
struct spaced { char first; long : 0; char second; };

__attribute__((noipa)) long many(long a, long b, long c, long d, long e, long f, long g, long h, long ninth, const char *text, long size) {
    return a + b + c + d + e + f + g + h + ninth + *text + size;
}

int main(void) { return !many(1, 2, 3, 4, 5, 6, 7, 8, 9, "\xe9", sizeof(struct spaced)); }
