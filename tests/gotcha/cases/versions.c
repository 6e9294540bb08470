/* Symbol versions. `plain` was linked before echo had versions, and so binds to the oldest.
 * build: library echo echo; library plain user -lecho
 * build: library echo versions -Wl,--version-script="$LIBRARIES/versions.map"
 * run: program -Wl,-z,lazy -lgotcha -lecho; each_case
 * run: program -Wl,-z,now -lgotcha -lecho; each_case
 */
#include "case.h"

function old_echo, retired;
__asm__(".symver old_echo, echo@V1");
__asm__(".symver retired, retired@V1");

CASE(the_name_means_the_default_version) {
    WRAP(1, "a");
    EXPECT(echo(0), 201);
    EXPECT(dlvsym(RTLD_DEFAULT, "echo", "V2"), wrapper1);
}

CASE(references_to_another_version_are_left_alone) {
    WRAP(1, "a");
    EXPECT(old_echo(0), 100);
    EXPECT(((function *)dlvsym(RTLD_DEFAULT, "echo", "V1"))(0), 100);
    EXPECT(dlvsym(RTLD_DEFAULT, "echo", "V3"), NULL);
    EXPECT(call(load("libplain.so", RTLD_LAZY), "use"), 100);
}

CASE(a_name_with_only_an_old_version_is_found) {
    EXPECT(wrap("retired", (void *)wrapper1, &handle1, "a"), GOTCHA_SUCCESS);
    EXPECT(retired(0), 301);
    EXPECT(wrap("__xstat", (void *)wrapper2, &handle2, "a"), GOTCHA_SUCCESS);
}
