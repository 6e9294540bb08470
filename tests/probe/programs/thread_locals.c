/* errno and thread-local variables are those of the probed thread, however the file reaches them.
 * compile: cc -g -O2 -DLIBRARY -shared -fPIC thread_locals.c -o libcounts.so
 * compile: cc -g -O2 -Wall -Wextra -Werror -pthread thread_locals.c -o thread_locals
 * probe: uprobe:./thread_locals:report { printf("%d %s %d %d\n", arg0, strerror(errno), *uaddr("own"), *uaddr("aligned")); }
 * prints: 1 Bad file descriptor 11 7
 * prints: 2 No such file or directory 12 7
 * probe: uprobe:./libcounts.so:touch { printf("%d %d\n", *uaddr("preset"), *uaddr("zeroed")); } uretprobe:./libcounts.so:touch { printf("%d %d\n", *uaddr("preset"), *uaddr("zeroed")); }
 * prints: 40 0
 * prints: 41 100
 * prints: 40 0
 * prints: 42 200
 * probe: uprobe:./libcounts.so:thread_locals.c:48 { print(*uaddr("calls.0")); }
 * prints: 1
 * prints: 1
 * probe on x86_64: uprobe:./libcounts.so:thread_locals.c:48 { print(args.calls); }
 * prints on x86_64: 1
 * prints on x86_64: 1
 * probe: tracepoint:syscalls:sys_enter_getppid { @[errno] = count(); }
 * prints: @[2]: 1
 * prints: @[9]: 1
 * compile: cc -O2 -DLIBRARY -shared -fPIC -ftls-model=initial-exec thread_locals.c -o libcounts.so
 * probe: uretprobe:./libcounts.so:touch { printf("%d %d\n", *uaddr("preset"), *uaddr("zeroed")); }
 * prints: 41 100
 * prints: 42 200
 * compile on x86_64: cc -O2 -DLIBRARY -shared -fPIC -mtls-dialect=gnu2 thread_locals.c -o libcounts.so
 * compile on aarch64: cc -O2 -DLIBRARY -shared -fPIC -mtls-dialect=trad thread_locals.c -o libcounts.so
 * probe: uretprobe:./libcounts.so:touch { printf("%d %d\n", *uaddr("preset"), *uaddr("zeroed")); }
 * prints: 41 100
 * prints: 42 200
 * compile: cc -O2 -static -pthread -DALONE thread_locals.c -o thread_locals
 * probe: uprobe:./thread_locals:report { printf("%d %d\n", errno, *uaddr("own")); }
 * prints: 9 11
 * prints: 2 12
 */
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#ifdef LIBRARY
__thread int preset = 40;
static __thread volatile long zeroed;

void touch(int by) {
    static __thread volatile int calls;
    calls++;
    preset += by;
    zeroed += 100 * by;
    getpid();
}
#else
__thread int own = 10;
__thread _Alignas(64) char aligned = 7;

__attribute__((weak)) void report(long number) { own += number * getppid() * 0; }

static void *work(void *number) {
    own += (long)number;
#ifndef ALONE
    ((void (*)(int))dlsym(dlopen("./libcounts.so", RTLD_NOW), "touch"))((long)number);
#endif
    if ((long)number == 1 ? close(-1) : access("/nonexistent", F_OK))
        report((long)number);
    return 0;
}

int main(void) {
    for (long number = 1; number <= 2; number++) {
        pthread_t thread;
        pthread_create(&thread, 0, work, (void *)number);
        pthread_join(thread, 0);
    }
}
#endif
