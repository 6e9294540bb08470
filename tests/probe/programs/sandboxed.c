/* A program that adds a seccomp filter which kills on the system calls that helpers make.
 * compile: cc -O2 -Wall -Wextra -Werror sandboxed.c -o sandboxed
 * probe: uprobe:./sandboxed:take { printf("%s %d [%s]\n", comm, uid >= 0, str(arg0)); }
 * prints: sandboxed 1 [free]
 * prints: sandboxed 1 []
 * warns: 1 reads failed: a seccomp filter
 */
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((noipa)) void take(const char *text) { __asm__ volatile("" : : "r"(text)); }

int main(void) {
    take("free");
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    struct { unsigned short code, jumps; unsigned operand; } rules[] = {
        {0x20, 0, 0}, {0x15, 1, SYS_exit_group}, {0x06, 0, SECCOMP_RET_KILL_PROCESS}, {0x06, 0, SECCOMP_RET_ALLOW}};
    struct { unsigned short count; void *rules; } filter = {4, rules};
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 1;
    take("filtered");
    _exit(0);
}
