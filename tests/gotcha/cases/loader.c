/* dlopen and dlsym see their real caller, also when a tool has wrapped them.
 * build: library echo echo; library shim shim; library rival echo -DOFFSET=500
 * build: mkdir private; library leaf user; mv libleaf.so private; library later host -lrival
 * build: library host host -Wl,--enable-new-dtags,-rpath,'$ORIGIN/private'
 * build: program -lgotcha -lshim -lhost -lecho
 * run: each_case
 * run: WRAP_LOADER=1 each_case
 */
#include "case.h"

void *host_open(const char *path), *host_find(void *handle, const char *name);

static gotcha_wrappee_handle_t dlopen_handle, dlsym_handle, dlclose_handle;
static int loader_is_wrapped, opens, finds, closes;

/* These do more after the call, so it is not a tail call, and they use the loader themselves. */
static void *dlopen_wrapper(const char *path, int flags) {
    CHECK(dlsym(RTLD_DEFAULT, "puts"));
    void *library = WRAPPEE(dlopen, dlopen_handle)(path, flags);
    opens++;
    return library;
}

static void *dlsym_wrapper(void *library, const char *name) {
    WRAPPEE(dlsym, dlsym_handle)(RTLD_DEFAULT, "puts");
    void *address = WRAPPEE(dlsym, dlsym_handle)(library, name);
    finds++;
    return address;
}

static int dlclose_wrapper(void *library) { return closes++, WRAPPEE(dlclose, dlclose_handle)(library); }

__attribute__((constructor)) static void start(void) {
    gotcha_binding_t table[] = {{"dlopen", (void *)dlopen_wrapper, &dlopen_handle},
                                {"dlsym", (void *)dlsym_wrapper, &dlsym_handle},
                                {"dlclose", (void *)dlclose_wrapper, &dlclose_handle}};
    loader_is_wrapped = getenv("WRAP_LOADER") != NULL;
    EXPECT(gotcha_wrap(table, loader_is_wrapped ? 3 : 0, "loader"), GOTCHA_SUCCESS);
}

CASE(wrappers_see_each_call_once) {
    void *library = host_open("libm.so.6");
    CHECK(host_find(library, "cos"));
    dlclose(library);
    EXPECT(opens * 100 + finds * 10 + closes, loader_is_wrapped ? 121 : 0);
    gotcha_unwrap("loader");
    CHECK(host_open("libleaf.so"));
    EXPECT(opens, loader_is_wrapped);
}

CASE(dlopen_searches_its_callers_runpath) {
    WRAP(1, "a");
    CHECK(!dlopen("libleaf.so", RTLD_NOW));
    CHECK(strstr(dlerror(), "libleaf.so"));
    EXPECT(call(host_open("libleaf.so"), "use"), 1001);
}

static void *open_leaf(void *unused) { return (void)unused, host_open("libleaf.so"); }

/* Before glibc 2.34, this program starts without libpthread. */
CASE(threads_that_come_later_keep_their_callers) {
    void *threads = load("libpthread.so.0", RTLD_NOW), *leaf = NULL;
    pthread_t thread;
    EXPECT(((__typeof__(pthread_create) *)dlsym(threads, "pthread_create"))(&thread, NULL, open_leaf, NULL), 0);
    EXPECT(((__typeof__(pthread_join) *)dlsym(threads, "pthread_join"))(thread, &leaf), 0);
    CHECK(leaf);
}

CASE(dlopen_expands_its_callers_origin) {
    WRAP(1, "a");
    CHECK(host_open("$ORIGIN/private/libleaf.so"));
}

CASE(an_interposer_finds_the_next_definition) {
    EXPECT(echo(0), 1000);
    WRAP(1, "a");
    EXPECT(echo(0), 1001);
    EXPECT(((function *)host_find(RTLD_NEXT, "echo"))(0), 0);
}

CASE(dlsym_gives_the_outermost_wrapper_of_the_first_definition_only) {
    WRAP(1, "a"), WRAP(2, "b");
    EXPECT(dlsym(RTLD_DEFAULT, "echo"), wrapper1);
    EXPECT(dlsym(RTLD_NEXT, "echo"), wrapper1);
    EXPECT(dlsym(load(NULL, RTLD_NOW), "echo"), wrapper1);
    EXPECT(dlsym(load("libshim.so", RTLD_NOW), "echo"), wrapper1);
    EXPECT(call(load("libecho.so", RTLD_NOW), "echo"), 0);
    gotcha_set_priority("b", 1);
    EXPECT(dlsym(RTLD_DEFAULT, "echo"), wrapper2);
}

CASE(a_plugins_dlsym_searches_the_plugins_scope) {
    WRAP(1, "a");
    void *(*find)(void *, const char *) = dlsym(load("liblater.so", RTLD_NOW | RTLD_DEEPBIND), "host_find");
    EXPECT(((function *)find(RTLD_DEFAULT, "echo"))(0), 500);
    EXPECT(((function *)find(RTLD_NEXT, "echo"))(0), 500);
    EXPECT(find(RTLD_DEFAULT, "host_find"), find);
}
