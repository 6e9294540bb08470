/* Sleeps in the system call that the argument names while children end, whose SIGCHLD it ignores. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { CHILDREN = 3, WAIT_MS = 400, SIZE = 1 << 21 };
static unsigned char data[SIZE];

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void on_child(int number) { (void)number; }

static void end_children_soon(void) {
    for (int child = 1; child <= CHILDREN; child++)
        if (fork() == 0) _exit(usleep(child * 60000));
}

static void timed_wait(const char *call) {
    struct epoll_event event;
    sigset_t none;
    sigemptyset(&none);
    end_children_soon();
    long start = now_ms();
    int result = strcmp(call, "sigtimedwait") == 0 ? sigtimedwait(&none, NULL, &(struct timespec){0, WAIT_MS * 1000000})
                                                   : epoll_wait(epoll_create1(0), &event, 1, WAIT_MS);
    printf("%s, %s\n", result < 0 ? strerrorname_np(errno) : "timed out", now_ms() - start < WAIT_MS ? "early" : "not early");
}

/* The reader starts only once the writer has been woken several times. */
static void large_write(const char *call) {
    int ends[2];
    for (int at = 0; at < SIZE; at++) data[at] = at % 251;
    if (strcmp(call, "sendmsg") == 0 ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) exit(1);
    if (fork() == 0) {
        static unsigned char copy[SIZE + 1];
        close(ends[1]);
        usleep(WAIT_MS * 1000);
        size_t length = fread(copy, 1, sizeof copy, fdopen(ends[0], "r"));
        puts(length == SIZE && memcmp(copy, data, SIZE) == 0 ? "arrived whole" : "arrived damaged");
        exit(0);
    }
    end_children_soon();
    struct iovec halves[] = {{data, SIZE / 2}, {data + SIZE / 2, SIZE / 2}};
    ssize_t written = strcmp(call, "write") == 0    ? write(ends[1], data, SIZE)
                      : strcmp(call, "writev") == 0 ? writev(ends[1], halves, 2)
                                                    : sendmsg(ends[1], &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, 0);
    puts(written == SIZE ? "written whole" : "written in part");
    fflush(stdout);
    close(ends[1]);
    while (waitpid(-1, NULL, 0) > 0) {}
}

int main(int count, char **words) {
    const char *call = words[count - 1];
    if (strcmp(call, "handled") == 0) {
        struct epoll_event event;
        signal(SIGCHLD, on_child);
        if (fork() == 0) {
            /* Until the parent has been woken, since it may not have been asleep yet. */
            for (pid_t parent = getppid(); getppid() == parent; usleep(20000)) kill(parent, SIGCHLD);
            _exit(0);
        }
        puts(epoll_wait(epoll_create1(0), &event, 1, -1) < 0 ? strerrorname_np(errno) : "ready");
    } else if (strstr(call, "wait")) {
        timed_wait(call);
    } else {
        large_write(call);
    }
    return 0;
}
