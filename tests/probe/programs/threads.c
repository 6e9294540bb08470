/* Four threads and a child of a static program lose no update, and the maps outlive its crash.
 * compile: cc -O2 -Wall -Wextra -Werror -static -pthread threads.c -o threads
 * probe: u:./threads:work { @calls[arg0] = count(); @most = max(arg1); @plain++; @sum[arg1 % 2] += 2; }
 * prints: @calls[2]: 50000
 * prints: @calls[0]: 100000
 * prints: @calls[1]: 100000
 * prints: @most: 49999
 * prints: @plain: 250000
 * prints: @sum[0]: 250000
 * prints: @sum[1]: 250000
 * probe: u:./threads:work { @in[tid] = arg1; } ur:./threads:work { @n = sum(@in[tid]); delete(@in, tid); @seen = @n > 0; }
 * prints: @n: 6249875000
 * prints: @seen: true
 * probe: u:./threads:work { @[arg1 % 30] = count(); } i:us:200, end { for ($e : @) { @all += $e.1; } clear(@); }
 * prints: @all: 250000
 * probe: u:./threads:work { @[arg1 % 3000] = count(); } end { for ($e : @) { @all += $e.1; } clear(@); }
 * prints: @all: 250000
 * probe: let @few = hash(2); u:./threads:work { @few[arg1] = count(); }
 * prints: @few[0]: 5
 * prints: @few[1]: 5
 * warns: 249990 updates of @few were lost
 */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) void work(long kind, long round) { __asm__ volatile("" : : "r"(kind), "r"(round)); }

static void *worker(void *kind) {
    for (long round = 0; round < 50000; round++) work((long)kind, round);
    return NULL;
}

int main(void) {
    if (fork() == 0) _exit(worker((void *)2) != NULL);
    wait(NULL);
    pthread_t threads[4];
    for (long i = 0; i < 4; i++) pthread_create(&threads[i], NULL, worker, (void *)(i % 2));
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    raise(SIGKILL);
}
