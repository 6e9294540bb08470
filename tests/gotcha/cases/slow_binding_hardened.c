/* As slow_binding.c, where the system restricts writing to code.
 * native: qemu-user has no seccomp
 * build: plugin slow; program -pthread -rdynamic -fPIE -pie -Wl,-z,lazy -lgotcha -lslow
 */
#include "binding.h"

#ifndef PLUGIN
#include "refuse.h"
#include "warnings.h"

static const char *wrap_while_binding(void) {
    start_binding(call_echo);
    collect_warnings();
    EXPECT(WRAP(1, "a"), GOTCHA_SUCCESS);
    finish_binding();
    return warnings();
}

CASE(no_page_may_be_both_writable_and_executable) {
    refuse(SYS_mprotect, PROT_EXEC);
    EXPECT(strlen(wrap_while_binding()), 0);
    EXPECT(echo(0), 1);
    gotcha_unwrap("a");
    EXPECT(echo(0), 0);
}

CASE(no_code_is_made_writable_where_the_kernel_writes) {
    intercept(SYS_mprotect, PROT_EXEC, SECCOMP_RET_KILL_PROCESS);
    wrap_while_binding();
    EXPECT(echo(0), 1);
    gotcha_unwrap("a");
    EXPECT(echo(0), 0);
}

CASE(the_kernel_may_not_write_to_code) {
    refuse(SYS_openat, O_WRONLY);
    EXPECT(strlen(wrap_while_binding()), 0);
    EXPECT(echo(0), 1);
}

CASE(with_no_way_at_all_the_user_is_told_and_the_next_change_takes_the_slot_back) {
    refuse(SYS_mprotect, PROT_EXEC), refuse(SYS_openat, O_WRONLY);
    CHECK(strstr(wrap_while_binding(), "set LD_BIND_NOW=1"));
    collect_warnings();
    gotcha_set_priority("a", 1);
    warnings();
    EXPECT(echo(0), 1);
}
#endif
