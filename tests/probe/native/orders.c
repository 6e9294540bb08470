/* The program that the native routines probe. */
#include <pthread.h>
#include <sys/sdt.h>
#include <unistd.h>

#include "order.h"

char secret[8] = "hidden";

__attribute__((noinline, noipa)) long place(const struct order *order, int count, const char *note) {
    return order ? order->price * count : -1;
}

__attribute__((noinline, noipa)) void tick(void) {}

static void *ticker(void *unused) {
    for (int i = 0; i < 20000; i++) tick();
    return unused;
}

int main(void) {
    struct order tea = {"tea", 3, 0, {1, 2, 3, 4}}, coffee = {"coffee", 5, &tea, {5, 6, 7, 8}};
    pthread_t threads[4];
    place(&tea, 2, "first");
    place(&coffee, 13, secret);
    place(0, 1, (char *)8);
    STAP_PROBE2(orders, closed, -9, coffee.price);
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, ticker, 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    return write(1, "done\n", 5) != 5;
}
