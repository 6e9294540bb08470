/* The C library's own functions: the allocator, IFUNCs, the vDSO, and those that libgotcha itself uses.
 * build: library echo echo; library user user -lecho
 * run: program -fno-builtin -lgotcha; each_case
 * run: program -fno-builtin -fno-pic -no-pie -lgotcha; each_case
 */
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

#include "case.h"

#define COUNTED(result, name, parameters, arguments) \
    static gotcha_wrappee_handle_t name##_handle;    \
    static volatile int name##_calls;                \
    static result name##_wrapper parameters {        \
        name##_calls++;                              \
        return WRAPPEE(name, name##_handle) arguments; \
    }
#define COUNT(name) EXPECT(wrap(#name, (void *)name##_wrapper, &name##_handle, "count"), GOTCHA_SUCCESS)

COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void, free, (void *block), (block))
COUNTED(size_t, strlen, (const char *text), (text))
COUNTED(void *, memcpy, (void *to, const void *from, size_t size), (to, from, size))
COUNTED(int, mprotect, (void *start, size_t size, int protection), (start, size, protection))
COUNTED(int, dl_iterate_phdr, (int (*visit)(struct dl_phdr_info *, size_t, void *), void *data), (visit, data))
COUNTED(int, clock_gettime, (clockid_t clock, struct timespec *now), (clock, now))
COUNTED(int, gettimeofday, (struct timeval *now, void *zone), (now, zone))
COUNTED(time_t, time, (time_t *now), (now))

CASE(calls_of_malloc_from_within_libc_are_wrapped) {
    COUNT(malloc), COUNT(free);
    free(strdup("text"));
    EXPECT(malloc_calls * 10 + free_calls, 11);
    EXPECT(call(load("libuser.so", RTLD_LAZY), "use"), 0);
}

CASE(libgotchas_own_work_reaches_no_wrapper) {
    COUNT(malloc), COUNT(strlen), COUNT(memcpy), COUNT(mprotect), COUNT(dl_iterate_phdr);
    WRAP(1, "a"), gotcha_set_priority("a", 1), gotcha_unwrap("a");
    EXPECT(malloc_calls + strlen_calls + memcpy_calls + mprotect_calls + dl_iterate_phdr_calls, 0);
}

CASE(the_wrappee_of_an_ifunc_is_the_implementation) {
    COUNT(strlen);
    EXPECT(strlen("seven!!"), 7);
    EXPECT(strlen_calls, 1);
}

CASE(vdso_functions_keep_the_c_librarys_conventions) {
    COUNT(clock_gettime), COUNT(gettimeofday), COUNT(time);
    struct timespec precise;
    struct timeval coarse;
    CHECK(clock_gettime(CLOCK_REALTIME, &precise) == 0 && precise.tv_sec > 0);
    CHECK(gettimeofday(&coarse, NULL) == 0 && coarse.tv_sec > 0 && time(NULL) > 0);
    EXPECT(clock_gettime(123456, &precise), -1);
    EXPECT(errno, EINVAL);
    EXPECT(clock_gettime_calls * 100 + gettimeofday_calls * 10 + time_calls, 211);
}
