/* A library that is found through RUNPATH, unloaded, and replaced at the same address by one with other frames.
 * build: mkdir plugins && $CC -DNAME=first -DROOM=200 -shared -fPIC plugins.c -o plugins/first.so
 * build: $CC -DNAME=other -DROOM=900 -shared -fPIC plugins.c -o plugins/other.so
 * build: $CC plugins.c -Wl,--enable-new-dtags,-rpath,'$ORIGIN/plugins' -o host
 * run: ./host
 * leaked_bytes: first=400 other=900 call=1300
 * cut_short_allocations: all=0
 */
#include "case.h"

#include <dlfcn.h>

#ifdef NAME
void NAME(void) {
    volatile char room[ROOM];
    sink = (void *)room;
    sink = malloc(ROOM);
}
#else
FRAME void call(void (*function)(void)) { function(); }

FRAME void use(const char *file, const char *name) {
    void *library = dlopen(file, RTLD_NOW);
    CHECK(library);
    call((void (*)(void))dlsym(library, name));
    dlclose(library);
}

int main(void) {
    use("first.so", "first");
    use("other.so", "other");
    use("first.so", "first");
    return 0;
}
#endif
