/* Each leak has a power of two as its size, so that their sum tells which are left. */
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <string>
#include <vector>

#ifdef LIBRARY
extern "C" void start_up(void *volatile *sink, size_t size) { *sink = malloc(size); }
#else
extern "C" void start_up(void *volatile *sink, size_t size);
void *volatile sink;

void fetch(int) { sink = malloc(1); }
void fetch(const char *) { sink = calloc(1, 2); }

namespace fonts {
template <class T> T *load(const std::vector<T> &, unsigned long) { return (T *)(sink = new T); }
struct Cache {
    void operator()(const std::string &) const { sink = new char[8]; }
};
} // namespace fonts

namespace {
void hidden(long) { sink = strdup("fifteen letters"); }
} // namespace

inline __attribute__((always_inline)) void inlined(char) { sink = aligned_alloc(32, 32); }
extern "C" void *held() { return malloc(64); }
extern "C" void make_make() { *(void **)(sink = malloc(128)) = held(); }
void recurse(int depth) { depth ? recurse(depth - 1) : (void)(sink = malloc(256)); }
void far_above() { recurse(28); }

void all() {
    fetch(1);
    fetch("page");
    fonts::load(std::vector<int>(), 0);
    fonts::Cache()("");
    hidden(0);
    inlined(0);
    make_make();
    far_above();
    start_up(&sink, 512);
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    ((decltype(&start_up))dlsym(plugin, "start_up"))(&sink, 1024);
    dlclose(plugin);
    sink = nullptr;
}

void wipe_stack() {
    volatile char junk[16384];
    for (auto &byte : junk) byte = 0;
}

int main() {
    all();
    wipe_stack();
}
#endif
