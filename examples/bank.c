/* Two threads that share a lock. Build it with: cc -O2 -g -pthread bank.c -o bank */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long ledger[4096], digest;

static unsigned long checksum(unsigned long sum) {
    for (int entry = 0; entry < 4096; entry++)
        sum = (sum ^ ledger[entry]) * 1099511628211;
    return sum;
}

static void *audit(void *unused) {
    for (int round = 0; round < 20; round++) {
        pthread_mutex_lock(&ledger_lock);
        for (int pass = 0; pass < 4000; pass++)
            digest = checksum(digest);
        pthread_mutex_unlock(&ledger_lock);
        usleep(5000);
    }
    return unused;
}

static void pay(unsigned long account) {
    unsigned long fee = account;
    for (int year = 1; year < 1000000; year++)
        fee = (fee * 31 + year) % 1000003;
    pthread_mutex_lock(&ledger_lock);
    ledger[account] += fee;
    pthread_mutex_unlock(&ledger_lock);
}

int main(void) {
    pthread_t auditor;
    pthread_create(&auditor, NULL, audit, NULL);
    for (int account = 0; account < 40; account++)
        pay(account);
    pthread_join(auditor, NULL);
    printf("audited %s\n", digest ? "the ledger" : "nothing");
}
