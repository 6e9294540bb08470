/* Uses LeakSanitizer's interface, and has empty functions of its own for a build without it. Each leak has its own bit. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <sanitizer/lsan_interface.h>

#define FUNCTION __attribute__((noipa))

#ifndef SANITIZED
FUNCTION void __lsan_ignore_object(const void *block) { (void)block; }
FUNCTION void __lsan_disable(void) {}
FUNCTION void __lsan_enable(void) {}
FUNCTION void __lsan_register_root_region(const void *start, size_t size) { (void)start, (void)size; }
FUNCTION void __lsan_unregister_root_region(const void *start, size_t size) { (void)start, (void)size; }
#endif

const char *known_leaks = "# Known.\nleak:built_in\nleak:never_matches\n";

const char *__lsan_default_suppressions(void) {
#ifdef LITERAL
    return "# Known.\nleak:built_in\nleak:never_matches\n";
#else
    return known_leaks;
#endif
}

static void *volatile sink;

FUNCTION void built_in(void) { sink = malloc(16); }
FUNCTION void from_file(void) { sink = malloc(32); }

FUNCTION void ignored(void) {
    void **block = malloc(64);
    block[0] = malloc(128);
    __lsan_ignore_object(block + 3);
}

FUNCTION void disabled(void) {
    __lsan_disable(), __lsan_disable(), __lsan_enable();
    sink = malloc(256);
    __lsan_enable();
    sink = malloc(512);
}

FUNCTION void in_regions(void) {
    void **pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages[0] = malloc(1024), pages[512] = malloc(2048);
    __lsan_register_root_region(pages, 4096), __lsan_register_root_region(pages + 512, 4096);
    __lsan_unregister_root_region(pages + 512, 4096);
}

FUNCTION void wipe_stack(void) {
    char used[16384];
    explicit_bzero(used, sizeof used);
}

int main(void) {
    built_in(), from_file(), ignored(), disabled(), in_regions();
    sink = NULL;
    wipe_stack();
}
