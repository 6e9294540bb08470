/* A child that is cloned with CLONE_UNTRACED is counted apart from its parent, and both find the flag as it was.
 * build: gcc -O2
 * calls: in_parent=200000 in_child=200000
 */
#include "case.h"
#include <linux/sched.h>
#include <sys/syscall.h>

CALLED void in_parent(void) { WORK(); }
CALLED void in_child(void) { WORK(); }

static void race(long child) {
    int status;
    CHECK(child >= 0);
    for (int i = 0; i < 100000; i++) child ? in_parent() : in_child();
    if (!child) _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
    static const struct clone_args arguments = {.flags = CLONE_UNTRACED, .exit_signal = SIGCHLD};
#ifdef __aarch64__
    long child = syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0);
#else
    long child = SYS_clone, flags = CLONE_UNTRACED | SIGCHLD;
    __asm__ volatile("syscall" : "+a"(child), "+D"(flags) : "S"(0) : "rcx", "r11", "memory");
    CHECK(flags == (CLONE_UNTRACED | SIGCHLD));
#endif
    race(child);
    static struct clone_args refused = {.flags = CLONE_UNTRACED | CLONE_THREAD};
    CHECK(syscall(SYS_clone3, &refused, sizeof refused) < 0 && refused.flags == (CLONE_UNTRACED | CLONE_THREAD));
    child = syscall(SYS_clone3, &arguments, sizeof arguments);
    /* Some containers forbid this call. */
    if (child < 0 && errno == ENOSYS) child = fork();
    CHECK(*(volatile const __u64 *)&arguments.flags == CLONE_UNTRACED);
    race(child);
}
