/* Keeps memory in the way that its argument names. Those that go on do so until the file `stop` exists. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static
enum { MANY = 20000, PIECE = 100000 };

static void *volatile older[MANY], *volatile kept[MANY];

FUNCTION void *filled(size_t size) { return memset(malloc(size), 1, size); }
FUNCTION void evict(int place) { free(older[place]); }
FUNCTION void *remember(void) { return memset(malloc(5000), 1, 5000); }

/* Each round frees a small old block and makes a large new one. */
static void serve(int is_losing) {
    int served = open("served", O_WRONLY | O_CREAT, 0600);
    for (int place = 0; place < MANY; place++) older[place] = malloc(100);
    for (int round = 0; access("stop", F_OK); round++) {
        if (round < MANY) evict(round), kept[is_losing ? 0 : round] = remember();
        if (round % 100 == 0 && write(served, ".", 1) != 1) exit(1);
        usleep(500);
    }
}

int main(int count, char **words) {
    const char *way = count > 1 ? words[1] : "";
    if (!strcmp(way, "serve") || !strcmp(way, "lose")) {
        serve(*way == 'l');
    } else if (!strcmp(way, "holes")) {
        /* 50 MB are never touched, and 30 MB are free between live blocks. */
        for (int place = 0; place < 500; place++) kept[place] = malloc(PIECE);
        for (int place = 0; place < 301; place++) older[place] = filled(PIECE);
        for (int place = 0; place < 300; place++) evict(place);
    } else if (!strcmp(way, "forks")) {
        kept[0] = filled(200 * PIECE);
        if (fork()) return wait(NULL) < 0;
        while (access("stop", F_OK)) usleep(1000);
    } else {
        kept[0] = filled(10 * PIECE);
        if (!strcmp(way, "executes")) execl(words[0], words[0], NULL);
    }
}
