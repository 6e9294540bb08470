/* A symbol or a stack is one key, wherever each process has its code.
 * compile: cc -O2 -fPIE -pie keys_across_exec.c -o keys_across_exec
 * probe: uprobe:./keys_across_exec:step { @calls[usym(reg("ip"))] = count(); @least[1, usym(reg("ip"))] = min(arg0); @mean[usym(reg("ip"))] = stats(arg0); @stacks[ustack(1)] = sum(arg0); }
 * prints: @calls[step]: 2
 * prints: @least[1, step]: 10
 * prints: @mean[step]: { .count = 2, .average = 15, .total = 30 }
 * prints: @stacks[
 * prints: …
 * prints: ]: 30
 * probe: watchpoint:./keys_across_exec:total:w { @[func] = count(); }
 * prints: @[step]: 2
 */
#include <unistd.h>

volatile long total;

__attribute__((noinline)) void step(long size) { total += size; }

int main(int count, char **arguments) {
    step(10 * count);
    if (count == 1)
        execl(arguments[0], arguments[0], "again", NULL);
}
