/* A time series loses no sample of any thread, whether the thread has room for its key or sends it.
 * compile: cc -O2 -Wall -Wextra -Werror -pthread series.c -o series
 * probe: config = { unstable_tseries = enable; dummy_ts_map = "@now"; max_map_keys = 2 } uprobe:./series:step { @sum = tseries(arg0, 1s, 3, "sum"); @most[1] = tseries(arg0, 1s, 2000, "max"); } end { @now = 0; clear(@now); }
 * prints: @most[1]:
 * prints: 49999 …
 * prints: hh:mm:ss |…
 * prints: 00:00:00 |                         *                         | 50000
 * prints: v_…
 * prints: 49999 …
 * prints: @sum:
 * prints: 5000099999 …
 * prints: hh:mm:ss |…
 * prints: 00:00:00 |                         *                         | 5000100000
 * prints: v_…
 * prints: 5000099999 …
 */
#include <pthread.h>

__attribute__((weak)) long step(long n) { return n * 3 + 1; }

static void *work(void *unused) {
    for (long n = 1; n <= 50000; n++)
        step(n);
    return unused;
}

int main(void) {
    pthread_t threads[4];
    for (int index = 0; index < 4; index++)
        pthread_create(&threads[index], 0, work, 0);
    for (int index = 0; index < 4; index++)
        pthread_join(threads[index], 0);
}
