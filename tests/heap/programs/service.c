/* Serves requests until the file `stop` exists, and adds a byte to the file `served` after each hundred. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static
enum { PAGES = 20000 };

struct session {
    struct session *next;
    char *row;
};

static struct session *sessions;
static void *pages[PAGES], *volatile untouched;
static __thread void *scratch;

FUNCTION char *parse_row(void) { return memset(malloc(600), 1, 600); }

FUNCTION void add_session(void) {
    struct session *session = malloc(sizeof *session);
    *session = (struct session){sessions, parse_row()};
    sessions = session;
}

FUNCTION void evict(int place) { free(pages[place]); }
FUNCTION void cache_page(int place) { pages[place] = memset(malloc(2000), 1, 2000); }
FUNCTION void render(void) { free(scratch), scratch = malloc(100 + rand() % 500); }

FUNCTION void lose(void) {
    void *volatile lost = calloc(1, 3000);
    lost = NULL;
    (void)lost;
}

FUNCTION void wipe_stack(void) {
    char used[8192];
    explicit_bzero(used, sizeof used);
}

int main(void) {
    int served = open("served", O_WRONLY | O_CREAT, 0600);
    memset(mmap(NULL, 8 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 4 << 20);
    untouched = malloc(64 << 20);
    for (int place = 0; place < PAGES; place++) cache_page(place);
    for (int request = 0; access("stop", F_OK); request++) {
        evict(request % PAGES), cache_page(request % PAGES), add_session(), render();
        if (!unlink("lose")) lose(), lose(), wipe_stack();
        if (request % 100 == 0 && write(served, ".", 1) != 1) return 1;
        usleep(500);
    }
}
