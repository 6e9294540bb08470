/* Where a seccomp filter, which this process sets on itself, restricts mprotect.
 * native: qemu-user has no seccomp
 * build: library echo echo; program -Wl,-z,relro,-z,now -lgotcha -lecho
 */
#include "case.h"
#include "refuse.h"

CASE(no_page_is_made_executable) {
    refuse(SYS_mprotect, PROT_EXEC);
    EXPECT(WRAP(1, "a"), GOTCHA_SUCCESS);
    EXPECT(echo(0), 1);
}

CASE(a_refusal_is_reported) {
    refuse(SYS_mprotect, PROT_WRITE);
    EXPECT(WRAP(1, "a"), GOTCHA_INTERNAL);
    EXPECT(echo(0), 0);
}
