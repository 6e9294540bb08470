/* Calls the loader's functions, so that this library is their caller. `volatile` rules out a tail call. */
#include <dlfcn.h>

void *host_open(const char *path) {
    void *volatile handle = dlopen(path, RTLD_NOW);
    return handle;
}

void *host_find(void *handle, const char *name) {
    void *volatile address = dlsym(handle, name);
    return address;
}
