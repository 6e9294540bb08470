/* "keeper" holds a mutex and a read-write lock until three threads sleep on them. With an argument, it never lets go.
   Waits for a condition or for a thread's end are no waits for a lock. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER, idle = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t index_lock = PTHREAD_RWLOCK_INITIALIZER;
static sem_t started;
static _Atomic int last;

static void begin(const char *name) {
    pthread_setname_np(pthread_self(), name);
    last = gettid();
    sem_post(&started);
}

void *pay(void *name) {
    begin(name);
    pthread_mutex_lock(&ledger);
    pthread_mutex_unlock(&ledger);
    return 0;
}

void *search(void *name) {
    begin(name);
    pthread_rwlock_rdlock(&index_lock);
    pthread_rwlock_unlock(&index_lock);
    return 0;
}

void audit(void) {
    pthread_mutex_lock(&ledger);
    pthread_rwlock_wrlock(&index_lock);
}

static pthread_t start_sleeper(void *(*body)(void *), char *name) {
    pthread_t thread;
    char path[64], where[64] = "";
    pthread_create(&thread, 0, body, name);
    sem_wait(&started);
    sprintf(path, "/proc/self/task/%d/syscall", last);
    for (int seen = 0; seen < 5; seen = atoi(where) != SYS_futex ? 0 : seen + 1) {
        FILE *file = fopen(path, "r");
        fgets(where, sizeof where, file);
        fclose(file);
        usleep(2000);
    }
    return thread;
}

int main(int count, char **words) {
    pthread_setname_np(pthread_self(), "keeper");
    for (int i = 0; i < 1000; i++) pthread_mutex_lock(&idle), pthread_mutex_unlock(&idle);
    audit();
    pthread_t threads[] = { start_sleeper(pay, "payer"), start_sleeper(pay, "payer"), start_sleeper(search, "searcher") };
    if (count > 1) return 0;
    usleep(50000);
    pthread_rwlock_unlock(&index_lock);
    pthread_mutex_unlock(&ledger);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
}
