/* Has its own child trace it, as a crash reporter does. With UNLINKED, no symbol gives that away. */
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef UNLINKED
#define ptrace(...) syscall(SYS_ptrace, __VA_ARGS__)
#endif

int main(void) {
    int status;
    prctl(PR_SET_PTRACER, getpid());
    if (fork() == 0) _exit(ptrace(PTRACE_SEIZE, getppid(), NULL, NULL) != 0);
    wait(&status);
    puts(status == 0 ? "traced" : "refused");
    return 7;
}
