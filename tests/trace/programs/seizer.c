/* Traces its own child. */
#include "case.h"
#include <sys/ptrace.h>

int main(void) {
    pid_t child = fork();
    if (!child) return pause();
    puts(ptrace(PTRACE_SEIZE, child, 0, 0) ? "refused" : "attached");
    kill(child, SIGKILL);
}
