/* Where a seccomp filter, which this process sets on itself, restricts mprotect.
 * native: qemu-user has no seccomp
 * build: library echo echo; program -Wl,-z,relro,-z,now -lgotcha -lecho
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "case.h"

static void refuse_mprotect_with(unsigned protection) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, protection, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

CASE(no_page_is_made_executable) {
    refuse_mprotect_with(PROT_EXEC);
    EXPECT(WRAP(1, "a"), GOTCHA_SUCCESS);
    EXPECT(echo(0), 1);
}

CASE(a_refusal_is_reported) {
    refuse_mprotect_with(PROT_WRITE);
    EXPECT(WRAP(1, "a"), GOTCHA_INTERNAL);
    EXPECT(echo(0), 0);
}
