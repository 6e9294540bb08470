/* A thread is in the middle of binding a slot lazily while it is wrapped, and then overwrites the wrapper.
 * build: plugin slow; program -pthread -rdynamic -Wl,-z,lazy -lgotcha -lslow
 */
#ifdef PLUGIN
extern _Thread_local void (*while_binding)(void);

static int identity(int x) { return x; }

static int (*choose(void))(int) {
    if (while_binding) while_binding();
    return identity;
}

int echo(int) __attribute__((ifunc("choose")));
#else
#include <semaphore.h>

#include "case.h"

_Thread_local void (*while_binding)(void);
static sem_t binding, wrapped;

static void wait_for_the_wrapper(void) { sem_post(&binding), sem_wait(&wrapped); }

static void *bind_slowly(void *unused) {
    while_binding = wait_for_the_wrapper;
    echo(0);
    return unused;
}

CASE(the_next_change_takes_the_slot_back) {
    pthread_t thread;
    sem_init(&binding, 0, 0), sem_init(&wrapped, 0, 0);
    pthread_create(&thread, NULL, bind_slowly, NULL);
    sem_wait(&binding);
    WRAP(1, "a");
    sem_post(&wrapped);
    pthread_join(thread, NULL);
    load("libm.so.6", RTLD_NOW);
    EXPECT(echo(0), 1);
}
#endif
