/* Arguments, variables and structs from DWARF, with and without optimisation, and from a script's own definitions.
 * compile: cc -O0 -g -Wall -Wextra -Werror arguments.c -o arguments
 * probe: u:./arguments:serve { print((args.request->size, args.request.name, args.pair.high, args.last, arg6)); }
 * prints: (4096, index, -2, 9, 9)
 * probe: u:./arguments:serve { $r = *args.request; print(($r.next->parts[1], $r.level, $r.parts[args.flag], $r.state)); }
 * prints: (8, -3, 5, BUSY)
 * probe: u:./arguments:arguments.c:42 { @[args.i] = max(args.total); }
 * prints: @[0]: 0
 * prints: @[1]: 4
 * prints: @[2]: 9
 * probe: u:./arguments:serve { print(args.ratio); }
 * prints: 0.5
 * probe: u:./arguments:serve { print(args.request->length); }
 * refused: `struct request` has no field `length`
 * probe: u:./arguments:arguments.c:28 { }
 * refused: has no code
 * compile: clang -O2 -g -Wall -Wextra -Werror arguments.c -o arguments
 * probe: u:./arguments:serve { print(*((request_t *)arg0)->next); print((args.pair, args.last, sizeof(struct request))); }
 * prints: { .size = 1, .name = , .urgent = 0, .level = 0, .parts = [7,8,9], .state = IDLE, .next = 0x0 }
 * prints: ({ .low = 1, .high = -2 }, 9, 40)
 * compile: strip -g arguments
 * probe: struct r { long size; char name[6]; unsigned urgent:1; int level:4; short parts[3]; } u:./arguments:serve { print(*(struct r *)arg0); }
 * prints: { .size = 4096, .name = index, .urgent = 1, .level = -3, .parts = [4,5,6] }
 * probe: u:./arguments:serve { print(args.flag); }
 * refused: build it with -g
 */
#include <stdio.h>

typedef struct request {
    long size;
    char name[6];
    unsigned urgent : 1;
    int level : 4;
    short parts[3];
    enum { IDLE, BUSY } state;
    struct request *next;
} request_t;
struct pair { long low, high; };
__attribute__((weak)) long serve(request_t *request, double ratio, struct pair pair, char flag, int a, int b, long last) {
    long total = 0;
    for (int i = 0; i < 3; i++) {
        total += request->parts[i];
    }
    return total + (long)ratio + pair.low + pair.high + flag + a + b + last;
}

int main(void) {
    request_t next = {.size = 1, .parts = {7, 8, 9}}, request = {4096, "index", 1, -3, {4, 5, 6}, BUSY, &next};
    printf("%ld\n", serve(&request, 0.5, (struct pair){1, -2}, 1, 2, 3, 9));
}
