/* An interposer of the usual kind, which asks for the next echo on every call. */
#include <dlfcn.h>

int echo(int x) { return ((int (*)(int))dlsym(RTLD_NEXT, "echo"))(x) + 1000; }
