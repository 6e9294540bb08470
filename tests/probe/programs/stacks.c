/* Stacks without frame pointers: through libc, a frame of varying size and a signal handler, and at system calls.
 * compile: cc -O2 -fomit-frame-pointer -fno-optimize-sibling-calls -Wall -Wextra -Werror stacks.c -o stacks
 * probe: uprobe:./stacks:leaf { @[ustack(3)] = count(); }
 * prints: @[
 * prints: leaf+0
 * prints: varying+…
 * prints: on_signal+…
 * prints: ]: 1
 * prints: @[
 * prints: leaf+0
 * prints: varying+…
 * prints: main+…
 * prints: ]: 2
 * probe: uprobe:./stacks:main { @first = len(ustack); } uprobe:./stacks:on_signal { @deeper = len(ustack) - @first; @first = 0; }
 * prints: @deeper: 3
 * prints: @first: 0
 * probe: tracepoint:syscalls:sys_enter_kill { print(ustack(2)); } t:syscalls:sys_exit_kill { print((args.ret, usym(reg("ip")))); }
 * prints: kill+…
 * prints: main+…
 * prints: (0, kill)
 */
#include <signal.h>
#include <unistd.h>

__attribute__((noipa)) void leaf(volatile char *bytes) { bytes[0] = 1; }

__attribute__((noipa)) void varying(int size) {
    volatile char bytes[size];
    leaf(bytes);
}

static void on_signal(int signal) {
    varying(signal);
    getppid();
}

int main(void) {
    for (volatile int i = 1; i <= 2; i++) varying(9000 * i);
    signal(SIGUSR1, on_signal);
    kill(getpid(), SIGUSR1);
}
