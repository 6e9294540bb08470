/* Many of one thing at once. Usage: scale libraries|threads COUNT
 * The libraries are lib/1.so, lib/2.so and so on. Build: cc -O2 -g -pthread scale.c -o scale -ldl */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_barrier_t all_started;

__attribute__((noinline)) void *work(void *unused) {
    void *volatile block = malloc(64);
    pthread_barrier_wait(&all_started);
    free(block);
    return NULL;
}

static int start_threads(int count) {
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    pthread_barrier_init(&all_started, NULL, count);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small, work, NULL)) return 1;
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    free(threads);
    return 0;
}

static int load_libraries(int count) {
    for (int i = 1; i <= count; i++) {
        char name[32];
        snprintf(name, sizeof name, "lib/%d.so", i);
        void *library = dlopen(name, RTLD_NOW);
        int (*plug)(void) = library ? dlsym(library, "plug") : NULL;
        if (!plug || plug() != 1) return 1;
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    return (strcmp(argv[1], "threads") == 0 ? start_threads : load_libraries)(atoi(argv[2]));
}
