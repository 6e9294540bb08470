/* A program built with -pg has its own __gmon_start__, which must still start the profile.
 * build: library echo echo; plugin announcing -lecho
 * build: mkdir private; library leaf user; mv libleaf.so private; library host host -Wl,-rpath,'$ORIGIN/private'
 * build: program -pg -rdynamic -lgotcha -lhost -lecho
 * run: each_case; test -s gmon.out
 */
#ifdef PLUGIN
int echo(int);
extern int (*announced)(int);

static int use(int x) { return echo(x); }

__attribute__((constructor)) static void start(void) { announced = use; }
#else
#include "case.h"

function *announced;
void *host_open(const char *path);

CASE(a_plugin_is_wrapped_once_dlopen_returns) {
    WRAP(1, "a");
    load("libannouncing.so", RTLD_LAZY);
    EXPECT(announced(0), 1);
}

CASE(dlopen_still_searches_its_callers_runpath) {
    WRAP(1, "a");
    EXPECT(call(host_open("libleaf.so"), "use"), 1);
}
#endif
