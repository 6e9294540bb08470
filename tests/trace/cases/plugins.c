/* dlopen searches its caller's RUNPATH, constructors are traced, and a plugin comes and goes at one address.
 * before: mkdir plug && for n in 1 2; do gcc -O2 -shared -fPIC -DPLUGIN=answer$n plugins.c -o plug/lib$n.so; done
 * build: gcc -O2 -Wl,-rpath,'$ORIGIN/plug'
 * calls: load=40 constructed=40 answer1=20 answer2=20
 * edges: load>answer1=20 load>answer2=20
 */
#include "case.h"
#include <dlfcn.h>

#ifdef PLUGIN
__attribute__((constructor)) static void constructed(void) { sink = 42; }
long PLUGIN(void) { return sink; }
#else
CALLED long load(const char *library, const char *name) {
    void *plugin = dlopen(library, RTLD_NOW);
    CHECK(plugin);
    long answer = ((long (*)(void))dlsym(plugin, name))();
    return dlclose(plugin), answer;
}

int main(void) {
    for (int round = 0; round < 20; round++) CHECK(load("lib1.so", "answer1") + load("lib2.so", "answer2") == 84);
}
#endif
