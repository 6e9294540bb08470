/* What the programs in ../cases share. `./app NAME` runs one CASE. */
#include <dlfcn.h>
#include <errno.h>
#include <gotcha/gotcha.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(got, wanted) expect((long)(got), (long)(wanted), #got, __LINE__)
#define CHECK(condition) EXPECT(!!(condition), 1)

static inline void expect(long got, long wanted, const char *what, int line) {
    if (got == wanted) return;
    fprintf(stderr, "line %d: %s is %ld (%#lx), wanted %ld (%#lx)\n", line, what, got, got, wanted, wanted);
    _exit(1);
}

static struct test_case {
    const char *name;
    void (*run)(void);
    struct test_case *next;
} *cases;

#define CASE(name)                                                   \
    static void name(void);                                          \
    __attribute__((constructor)) static void register_##name(void) { \
        static struct test_case entry = {#name, name, NULL};         \
        entry.next = cases;                                          \
        cases = &entry;                                              \
    }                                                                \
    static void name(void)

int main(int count, char **words) {
    while (cases && (count != 2 || strcmp(cases->name, words[1]))) cases = cases->next;
    CHECK(cases);
    cases->run();
    return 0;
}

/* echo gives its argument back, and wrapper N appends the digit N. So echo(0) spells the stack, outermost first. */
typedef int function(int);
function echo, use;

#define WRAPPEE(type, handle) ((__typeof__(type) *)gotcha_get_wrappee(handle))
#define WRAPPER(digit)                                                                                 \
    static gotcha_wrappee_handle_t handle##digit;                                                      \
    static inline int wrapper##digit(int x) { return WRAPPEE(function, handle##digit)(x * 10 + digit); }
WRAPPER(1)
WRAPPER(2)
WRAPPER(3)
WRAPPER(4)

static inline int wrap(const char *name, void *wrapper, gotcha_wrappee_handle_t *handle, const char *tool) {
    gotcha_binding_t row = {name, wrapper, handle};
    return gotcha_wrap(&row, 1, tool);
}
#define WRAP(digit, tool) wrap("echo", (void *)wrapper##digit, &handle##digit, tool)

static inline void *load(const char *path, int flags) {
    void *library = dlopen(path, flags);
    if (!library) fprintf(stderr, "%s\n", dlerror());
    CHECK(library);
    return library;
}

static inline int call(void *library, const char *name) {
    function *found = (function *)dlsym(library, name);
    CHECK(found);
    return found(0);
}

static inline int is_loaded(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    return library && dlclose(library) == 0;
}

static inline void expect_success_of(pid_t child) {
    int status = -1;
    EXPECT(waitpid(child, &status, 0), child);
    EXPECT(status, 0);
}
