#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/sdt.h>
#include <time.h>
#include <unistd.h>

enum coin { PENNY = 1, DIME = 10 };

struct sale {
    int id;
    short prices[3];
    char label[8];
    unsigned char card[6];
    enum coin coin;
    int change : 4;
};

long takings = 40;

long ring_up(struct sale *sale, int count, const char *clerk, const char **notes) {
    DTRACE_PROBE2(till, sold, sale->id, count);
    takings += count;
    return sale->prices[0] * count;
}

static void *spin(void *unused) {
    prctl(PR_SET_NAME, "spinner");
    while (clock() < CLOCKS_PER_SEC / 5) {}
    return unused;
}

/* With `spin` it keeps a second thread busy, and with `wait` it sells until the file `closed` is there. */
int main(int count, char **words) {
    const char *notes[] = { "paid", "cash", 0 }, *mode = count > 1 ? words[1] : "";
    struct sale sale = { 7, { 30, 20, 10 }, "tea", { 0xaa, 0xbb, 0xcc, 1, 2, 3 }, DIME, -3 };
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    do ring_up(&sale, 2, "Ada Byron", notes);
    while (*mode == 'w' && access("closed", F_OK) != 0 && usleep(5000) == 0);
    if (*mode == 's' && pthread_create(&thread, 0, spin, 0) == 0) pthread_join(thread, 0);
    getpgid(4711);
    return 0;
}
