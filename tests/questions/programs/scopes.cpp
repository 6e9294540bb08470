// Calls `root` above and below where it forks, leaves a fiber or takes a signal, by its argument.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
static volatile int sink;
static ucontext_t first, other;
static char other_stack[1 << 16];

FUNCTION void leaf(bool throws) { if (throws) throw 1; }
FUNCTION void root(bool throws) { leaf(throws); sink++; }
FUNCTION void fiber() { root(false); swapcontext(&other, &first); }
FUNCTION void handler(int) { root(false); root(false); sink++; }

FUNCTION void deep(const char *way) {
    volatile char room[4096] = {};
    const stack_t stack = {other_stack, 0, sizeof other_stack};
    if (!strcmp(way, "fork") && fork()) {
        _exit(wait(nullptr) < 0);
    } else if (!strcmp(way, "fiber")) {
        getcontext(&other);
        other.uc_stack = stack;
        makecontext(&other, fiber, 0);
        swapcontext(&first, &other);
    } else if (!strcmp(way, "signal")) {
        struct sigaction action = {};
        action.sa_handler = handler;
        action.sa_flags = SA_ONSTACK;
        sigaltstack(&stack, nullptr);
        sigaction(SIGUSR1, &action, nullptr);
        raise(SIGUSR1);
    }
    root(room[0]);
}

int main(int, char **argv) {
    deep(argv[1]);
    root(false);
    try { root(true); } catch (int) {}
    root(false);
}
