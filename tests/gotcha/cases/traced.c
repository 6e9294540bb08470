/* Changing a PLT entry does not cost `informer trace` the functions on the same page.
 * native: qemu-user has no ptrace
 * build: library echo echo; program -pthread -fPIE -pie -Wl,-z,lazy -lgotcha -lecho
 * run: run "$INFORMER" trace -- ./app each_call_is_recorded
 * run: "$INFORMER" report >report; cat report; grep -w beside_the_plt report | grep -qw 321
 */
#include "case.h"

static void *nothing(void *unused) { return unused; }

__attribute__((noipa)) static void beside_the_plt(void) { EXPECT(echo(0), 1); }

CASE(each_call_is_recorded) {
    pthread_t thread;
    pthread_create(&thread, NULL, nothing, NULL), pthread_join(thread, NULL);
    WRAP(1, "a");
    for (int round = 0; round < 321; round++) beside_the_plt();
}
