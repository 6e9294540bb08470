/* A library takes the number of an unloaded one, whose variables the thread still has. That is tried in each of the
 * first two parts of the loader's list. What a thread has used stays its own when more is loaded.
 * compile: cc -O2 -DSTART=1 -shared -fPIC thread_locals_reloaded.c -o first.so
 * compile: cc -O2 -DSTART=7 -shared -fPIC thread_locals_reloaded.c -o second.so
 * compile: for n in $(seq 70); do cp first.so filler$n.so; done
 * compile: cc -O2 thread_locals_reloaded.c -o thread_locals_reloaded -ldl
 * probe: uprobe:./second.so:use { print(*uaddr("own")); }
 * prints: 7
 * prints: 8
 * prints: 7
 * prints: 8
 */
#ifdef START
__thread int own = START;

int use(void) { return own++; }
#else
#include <dlfcn.h>
#include <stdio.h>

static void *use(void *library) {
    ((int (*)(void))dlsym(library, "use"))();
    return library;
}

int main(void) {
    for (int round = 0; round < 2; round++) {
        dlclose(use(dlopen("./first.so", RTLD_NOW)));
        void *second = use(dlopen("./second.so", RTLD_NOW));
        for (int number = 1; number <= 70; number++) {
            char name[32];
            sprintf(name, "./filler%d.so", number);
            dlopen(name, RTLD_NOW);
        }
        dlclose(use(second));
    }
}
#endif
