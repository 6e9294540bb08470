/* Holds a thread inside the loader's lazy binding of echo. With PLUGIN, this is the library that defines echo. */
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
static sem_t binding, released;
static pthread_t binder;

static void hold(void) { sem_post(&binding), sem_wait(&released); }

static void *bind_slowly(void *caller) {
    while_binding = hold;
    ((function *)caller)(0);
    return NULL;
}

/* Taking echo's own address would have it bound at the start. */
static int call_echo(int x) { return echo(x); }

static void start_binding(function *caller) {
    sem_init(&binding, 0, 0), sem_init(&released, 0, 0);
    EXPECT(pthread_create(&binder, NULL, bind_slowly, (void *)caller), 0);
    sem_wait(&binding);
}

static void finish_binding(void) { sem_post(&released), pthread_join(binder, NULL); }
#endif
