/* Computes and waits in known ways. Its first argument says which. */
#define _GNU_SOURCE
#include <alloca.h>
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static
#define CHECK(condition) ((condition) ? (void)0 : (printf("failed: %s (%d)\n", #condition, errno), exit(1)))
static volatile long sink;

static long milliseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static __thread volatile int is_time_up;

static void end_time(int signal) { is_time_up = signal; }

/* By the thread's own clock, so that a busy machine changes no share. */
static void start_time(long length) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM, ._sigev_un._tid = gettid()};
    timer_t timer;
    is_time_up = 0;
    signal(SIGALRM, end_time);
    CHECK(!timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer));
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = length * 1000000}, NULL);
}

__attribute__((always_inline)) static inline void spin(long length) {
    start_time(length);
    while (!is_time_up) sink++; /* the hot line */
}

FUNCTION void heavy(void) { spin(300); }
FUNCTION void light(void) { spin(100); }
FUNCTION void tiny(void) { sink++; }
FUNCTION void *calls_tiny(void *unused) {
    for (int call = 0; call < 1000000; call++) tiny();
    return unused;
}

static pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t is_locked;

FUNCTION void hog(void) { spin(300); }
FUNCTION void *holder(void *unused) {
    pthread_setname_np(pthread_self(), "keeper");
    pthread_mutex_lock(&big_lock);
    pthread_barrier_wait(&is_locked);
    hog();
    pthread_mutex_unlock(&big_lock);
    return unused;
}

FUNCTION void contend(void) {
    pthread_t thread;
    pthread_barrier_init(&is_locked, NULL, 2);
    pthread_create(&thread, NULL, holder, NULL);
    pthread_barrier_wait(&is_locked);
    pthread_mutex_lock(&big_lock);
    pthread_join(thread, NULL);
}

/* Its frame is found only through the frame pointer, which the kernel does not tell. */
FUNCTION void nap(int size) {
    memset(alloca(size), 1, size);
    nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
    sink++;
}

FUNCTION void read_fifo(void) {
    mkfifo("queue", 0600);
    int queue = open("queue", O_RDWR);
    if (!fork()) usleep(200000), _exit(write(queue, "", 1) != 1);
    CHECK(read(queue, &(char){0}, 1) == 1 && wait(NULL) > 0);
}

FUNCTION void await_reply(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(server, (void *)&address, sizeof address) && !listen(server, 1));
    CHECK(!getsockname(server, (void *)&address, &(socklen_t){sizeof address}));
    CHECK(!connect(client, (void *)&address, sizeof address));
    CHECK(poll(&(struct pollfd){client, POLLIN}, 1, 200) == 0);
}

FUNCTION void *compete(void *unused) {
    spin(150);
    return unused;
}

FUNCTION void *idle(void *unused) {
    pause();
    return unused;
}

FUNCTION void in_threads(int count, void *(*work)(void *), int joins) {
    pthread_t threads[count];
    for (int which = 0; which < count; which++) CHECK(!pthread_create(&threads[which], NULL, work, NULL));
    for (int which = 0; joins && which < count; which++) pthread_join(threads[which], NULL);
}

/* Goes in and out of calls that a stop cuts short, so that many samples land just as one begins. */
FUNCTION void fragile_calls(long length) {
    static char block[1 << 18];
    int set = epoll_create1(0), zeros = open("/dev/zero", O_RDONLY), ends[2];
    CHECK(!pipe(ends));
    if (!fork()) {
        for (close(ends[1]); read(ends[0], block, 30000) > 0;) {}
        _exit(0);
    }
    sigset_t none;
    sigemptyset(&none);
    for (long end = milliseconds(CLOCK_MONOTONIC) + length; milliseconds(CLOCK_MONOTONIC) < end;) {
        CHECK(read(zeros, block, sizeof block) == sizeof block);
        CHECK(write(ends[1], block, sizeof block) == sizeof block);
        CHECK(sigtimedwait(&none, NULL, &(struct timespec){.tv_nsec = 20000}) < 0 && errno == EAGAIN);
        CHECK(!nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL));
        if (sink++ % 8 == 0) CHECK(epoll_wait(set, &(struct epoll_event){0}, 1, 1) == 0);
    }
    CHECK(!close(ends[1]) && wait(NULL) > 0);
}

int main(int count, char **words) {
    const char *way = count > 1 ? words[1] : "";
    if (!strcmp(way, "compute")) {
        heavy();
        light();
    } else if (!strcmp(way, "wait")) {
        contend();
        nap(count * 1000);
        read_fifo();
        await_reply();
    } else if (!strcmp(way, "crowd")) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        in_threads(3, compete, 1);
    } else if (!strcmp(way, "sleepers")) {
        in_threads(300, idle, 0);
        heavy();
        light();
    } else if (!strcmp(way, "count")) {
        in_threads(3, calls_tiny, 1);
        if (!fork()) calls_tiny(NULL), _exit(0);
        wait(NULL);
        light();
    } else if (!strcmp(way, "fragile")) {
        fragile_calls(atol(words[2]));
    } else {
        while (access("stop", F_OK)) light();
    }
    puts("done");
}
