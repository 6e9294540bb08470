/* Does what no stop of ptrace shows: "peak" fills memory before an exec, and "untraced" clones with CLONE_UNTRACED. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    if (strcmp(words[count - 1], "untraced") == 0) {
        if (syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0) == 0) _exit(0);
        return wait(NULL) < 0;
    }
    if (strcmp(words[count - 1], "forked_peak") == 0 && fork() != 0) return wait(NULL) < 0;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    volatile char *table = malloc(48 << 20);
    for (int at = 0; at < 48 << 20; at += 4096) table[at] = 7;
    return execlp("true", "true", NULL);
}
