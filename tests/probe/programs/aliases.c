/* Functions that share their code cannot be told apart, and a probe on one names the others.
 * compile: cc -fno-builtin -Wall -Wextra -Werror aliases.c -o aliases
 * probe: uprobe:libc:memmove /arg2 == 29/ { @ = count(); }
 * prints: @: …
 * warns on x86_64: `memmove` with `memcpy`
 * probe: uprobe:./aliases:deposit { @ = count(); }
 * prints: @: 2
 * warns: `deposit` with `withdraw`
 * probe: uprobe:./aliases:first { @ = count(); }
 * prints: @: 2
 * warns: `first` with `second`
 * probe: uprobe:libc:free /arg0 == 0/ { @ = min(1); } uprobe:libc:malloc { }
 * prints: @: 1
 * probe: uprobe:libc:gettimeofday { }
 * warns: `gettimeofday`: an IFUNC that may choose code elsewhere
 */
#include <stdlib.h>
#include <string.h>

void deposit(void) {}
void withdraw(void) __attribute__((alias("deposit")));

static void body(void) {}
static void (*choose_first(void))(void) { return body; }
static void (*choose_second(void))(void) { return body; }
void first(void) __attribute__((ifunc("choose_first")));
void second(void) __attribute__((ifunc("choose_second")));

int main(void) {
    char from[32] = "", to[32];
    memcpy(to, from, 29);
    memmove(to, from, 29);
    deposit();
    withdraw();
    first();
    second();
    free(NULL);
}
