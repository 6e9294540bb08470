/* Logs each open and fopen of a program to standard error.
 *
 *     cc -shared -fPIC open_logger.c -o open_logger.so -I$PREFIX/include -L$PREFIX/lib -Wl,-rpath,$PREFIX/lib -lgotcha
 *     LD_PRELOAD=./open_logger.so cat /etc/hostname
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <gotcha/gotcha.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void report(const char *function, const char *path, int succeeded) {
    int error = errno;
    char shown[256] = "";
    for (size_t at = 0; path && path[at] && at < sizeof shown - 1; at++)
        shown[at] = iscntrl((unsigned char)path[at]) ? '?' : path[at];
    fprintf(stderr, "%s(\"%s\"): %s\n", function, shown, succeeded ? "ok" : strerror(error));
    errno = error;
}

/* A program built with large-file support calls open64 and fopen64. Each name has its own handle, and so its own
 * wrapper. */
#define OPEN_WRAPPER(name)                                                                                      \
    static gotcha_wrappee_handle_t name##_handle;                                                               \
    static int name##_wrapper(const char *path, int flags, ...) {                                               \
        va_list rest;                                                                                           \
        va_start(rest, flags);                                                                                  \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;           \
        va_end(rest);                                                                                           \
        GOTCHA_MAKE_FUNCTION_PTR(next, int, const char *, int, ...) = gotcha_get_wrappee(name##_handle);        \
        int descriptor = next(path, flags, mode);                                                               \
        report("open", path, descriptor >= 0);                                                                  \
        return descriptor;                                                                                      \
    }

#define FOPEN_WRAPPER(name)                                                                                     \
    static gotcha_wrappee_handle_t name##_handle;                                                               \
    static FILE *name##_wrapper(const char *path, const char *mode) {                                           \
        GOTCHA_MAKE_FUNCTION_PTR(next, FILE *, const char *, const char *) = gotcha_get_wrappee(name##_handle); \
        FILE *file = next(path, mode);                                                                          \
        report("fopen", path, file != NULL);                                                                    \
        return file;                                                                                            \
    }

OPEN_WRAPPER(open)
OPEN_WRAPPER(open64)
FOPEN_WRAPPER(fopen)
FOPEN_WRAPPER(fopen64)

__attribute__((constructor)) static void start(void) {
    gotcha_binding_t bindings[] = {
        {"open", open_wrapper, &open_handle},
        {"open64", open64_wrapper, &open64_handle},
        {"fopen", fopen_wrapper, &fopen_handle},
        {"fopen64", fopen64_wrapper, &fopen64_handle},
    };
    if (gotcha_wrap(bindings, sizeof bindings / sizeof *bindings, "open_logger") != GOTCHA_SUCCESS)
        fputs("open_logger: cannot wrap; set GOTCHA_DEBUG=1 to see why\n", stderr);
}
