/* Prints its stack from a signal handler. The first instruction of `fault` faults, and the last of `validate` is a call. */
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

void through_library(void (*back)(void));

#ifdef LIBRARY
void through_library(void (*back)(void)) { back(); __asm__(""); }
#else
static void handle(int signal) {
    void *frames[16];
    backtrace_symbols_fd(frames, backtrace(frames, 16), 1);
    _exit(0);
}
__attribute__((noinline, noreturn)) void fault(void) { __builtin_trap(); }
__attribute__((noinline)) void validate(void) { fault(); }
void bystander(void) { __asm__(".fill 2000000, 1, 0"); }
int main(void) { signal(SIGILL, handle); signal(SIGTRAP, handle); through_library(validate); }
#endif
