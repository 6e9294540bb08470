/* Makes the system call that the argument names while a child keeps sending it a signal that it ignores, and says
 * what came of it. With a second argument no signals come, and the call takes that many milliseconds. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 1 << 21 };
static unsigned char data[SIZE], received[SIZE + 1];
static struct iovec halves[] = {{data, SIZE / 2}, {data + SIZE / 2, SIZE / 2}};
static struct iovec room[] = {{received, 3}, {received + 3, 5}};
static long wait_ms = 300;
static struct timespec wait_time;
static int ends[2];
static pid_t peer;

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void on_signal(int number) { (void)number; }

/* Descriptors */

static int local(int type) { return socketpair(AF_UNIX, type, 0, ends) ? -1 : ends[0]; }

static struct sockaddr_in address = {.sin_family = AF_INET};

static int listener(void) {
    int socket_ = socket(AF_INET, SOCK_STREAM, 0);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    bind(socket_, (struct sockaddr *)&address, sizeof address);
    getsockname(socket_, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    listen(socket_, 0);
    return socket_;
}

static int dial(int socket_) { return connect(socket_, (struct sockaddr *)&address, sizeof address); }

static int tcp(void) {
    int server = listener();
    dial(ends[0] = socket(AF_INET, SOCK_STREAM, 0));
    ends[1] = accept(server, NULL, NULL);
    return ends[0];
}

static int timed(int socket_, int option) {
    setsockopt(socket_, SOL_SOCKET, option, &(struct timeval){wait_time.tv_sec, wait_time.tv_nsec / 1000}, sizeof(struct timeval));
    return socket_;
}

static int terminal(int least, int tenths) {
    struct termios settings;
    unlockpt(ends[1] = posix_openpt(O_RDWR | O_NOCTTY));
    tcgetattr(ends[0] = open(ptsname(ends[1]), O_RDWR | O_NOCTTY), &settings);
    cfmakeraw(&settings);
    settings.c_cc[VMIN] = least, settings.c_cc[VTIME] = tenths;
    tcsetattr(ends[0], TCSANOW, &settings);
    return ends[0];
}

static int pipe_to_peer(void) {
    int pipe_[2];
    if (pipe(pipe_)) return -1;
    ends[1] = pipe_[0];
    return ends[0] = pipe_[1];
}

static int file_of_data(void) {
    int file = memfd_create("data", 0);
    return pwrite(file, data, SIZE, 0) == SIZE ? file : -1;
}

/* Peers */

/* Four bytes now, and four when the time is up. */
static int fed(int end) {
    if (write(ends[1], "abcd", 4) == 4 && (peer = fork()) == 0) _exit(usleep(wait_ms * 1000) + write(ends[1], "efgh", 4));
    return end;
}

/* Reads all, but not before the time is up. */
static int drained(int end) {
    if ((peer = fork()) != 0) return end;
    close(end);
    usleep(wait_ms * 1000);
    size_t length = fread(received, 1, sizeof received, fdopen(ends[1], "r"));
    printf("%zu arrived, %s\n", length, memcmp(received, data, length) ? "damaged" : "whole");
    exit(0);
}

/* Closes when the time is up, with a reset on TCP, just after some last bytes and a signal. */
static int dropped(int end, const char *last) {
    if ((peer = fork()) != 0) return close(ends[1]), end;
    usleep(wait_ms * 1000);
    setsockopt(ends[1], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    kill(getppid(), SIGWINCH);
    _exit(write(ends[1], last, strlen(last)) < 0 || close(ends[1]));
}

/* Calls */

static long receive_until_reset(const char *last) {
    int socket_ = tcp();
    if (write(ends[1], "abcd", 4) != 4) return -1;
    printf("%zd, then ", recv(dropped(socket_, last), received, 100, MSG_WAITALL));
    return recv(socket_, received, 100, 0);
}

static long write_vectors(int end, int count, int size) {
    static struct iovec parts[1024];
    for (int at = 0; at < count; at++) parts[at] = (struct iovec){data + at * size, size};
    return writev(end, parts, count);
}

static long close_with_data_unsent(int socket_) {
    while (send(socket_, data, SIZE, MSG_DONTWAIT) > 0) {}
    setsockopt(socket_, SOL_SOCKET, SO_LINGER, &(struct linger){1, 60}, sizeof(struct linger));
    return close(socket_);
}

static long poll_nothing(void) { return epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, wait_ms); }

static long wait_for_semaphore(void) {
    int set = semget(IPC_PRIVATE, 1, 0600);
    long result = semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &wait_time), error = errno;
    semctl(set, 0, IPC_RMID);
    return errno = error, result;
}

/* Waits for two events, of which `ready` are there. */
static long wait_for_events(long call, int ready) {
    aio_context_t context = 0;
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = file_of_data(), .aio_buf = (long)received, .aio_nbytes = 1};
    syscall(SYS_io_setup, 4, &context);
    syscall(SYS_io_submit, context, ready, &(struct iocb *){&request});
    return syscall(call, context, 2, 2, (struct io_event[2]){0}, &wait_time, NULL);
}

/* Submits reads of a socket that is fed, and waits for some of them. */
static long wait_for_ring(int reads, int least, int has_timeout) {
    struct io_uring_params about = {0};
    int ring = syscall(SYS_io_uring_setup, 4, &about), socket_ = reads ? fed(local(SOCK_DGRAM)) : -1;
    if (ring < 0) return usleep(wait_ms * 1000), -1;
    char *rings = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entries = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    for (int at = 0; at < reads; at++) {
        entries[at] = (struct io_uring_sqe){.opcode = IORING_OP_RECV, .fd = socket_, .addr = (long)received + 4 * at, .len = 4};
        ((unsigned *)(rings + about.sq_off.array))[at] = at;
    }
    __atomic_store_n((unsigned *)(rings + about.sq_off.tail), reads, __ATOMIC_RELEASE);
    struct io_uring_getevents_arg timeout = {.ts = (long)&wait_time};
    return has_timeout ? syscall(SYS_io_uring_enter, ring, reads, least, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &timeout, sizeof timeout)
                       : syscall(SYS_io_uring_enter, ring, reads, least, IORING_ENTER_GETEVENTS, NULL, 0);
}

static long connect_to_full_listener(void) {
    listener();
    dial(socket(AF_INET, SOCK_STREAM, 0));
    return dial(timed(socket(AF_INET, SOCK_STREAM, 0), SO_SNDTIMEO));
}

static long receive_above_mark(int socket_) {
    setsockopt(socket_, SOL_SOCKET, SO_RCVLOWAT, &(int){8}, sizeof(int));
    return read(socket_, received, 100);
}

static long receive_messages(int socket_) {
    struct mmsghdr messages[] = {{.msg_hdr = {.msg_iov = &(struct iovec){received, 4}, .msg_iovlen = 1}},
                                 {.msg_hdr = {.msg_iov = &(struct iovec){received + 4, 4}, .msg_iovlen = 1}}};
    return recvmmsg(socket_, messages, 2, 0, NULL);
}

static long send_messages(int socket_) {
    enum { COUNT = 512 };
    static struct iovec parts[COUNT];
    static struct mmsghdr messages[COUNT];
    for (int at = 0; at < COUNT; at++) {
        parts[at] = (struct iovec){data + at * (SIZE / COUNT), SIZE / COUNT};
        messages[at].msg_hdr = (struct msghdr){.msg_iov = &parts[at], .msg_iovlen = 1};
    }
    return sendmmsg(socket_, messages, COUNT, 0);
}

static long splice_a_pipe(int socket_) {
    int pipe_[2];
    if (pipe(pipe_) || fcntl(pipe_[1], F_SETPIPE_SZ, SIZE / 2) < 0 || write(pipe_[1], data, SIZE / 2) < 0) return -1;
    return splice(pipe_[0], NULL, socket_, NULL, SIZE, 0);
}

/* Such a call does not sleep, so it is made until the time is up. */
static long fill(int device) {
    long result = SIZE;
    for (long start = now_ms(); result == SIZE && now_ms() - start < wait_ms;)
        result = device < 0 ? getrandom(data, SIZE, 0) : readv(device, halves, 2);
    return result;
}

static void *start_children(void *unused) {
    for (;;) {
        for (int child = 0; child < 4; child++)
            if (fork() == 0) _exit(0);
        usleep(3000);
        while (waitpid(-1, NULL, WNOHANG) > 0) {}
    }
    return unused;
}

static long make(const char *name) {
    struct msghdr sent = {.msg_iov = halves, .msg_iovlen = 2}, taken = {.msg_iov = room, .msg_iovlen = 2};
    sigset_t none;
    sigemptyset(&none);
#define CALL(known, ...) if (strcmp(name, known) == 0) return (__VA_ARGS__)
    CALL("epoll_wait", poll_nothing());
    CALL("sigtimedwait", sigtimedwait(&none, NULL, &wait_time));
    CALL("semtimedop", wait_for_semaphore());
    CALL("io_getevents", wait_for_events(SYS_io_getevents, 0));
    CALL("io_getevents_in_part", wait_for_events(SYS_io_getevents, 1));
    CALL("io_pgetevents", wait_for_events(SYS_io_pgetevents, 0));
    CALL("io_uring_submit_and_wait", wait_for_ring(2, 2, 0));
    CALL("io_uring_timeout", wait_for_ring(0, 1, 1));
    CALL("socket_timeout", read(timed(local(SOCK_STREAM), SO_RCVTIMEO), received, 8));
    CALL("socket_timeout_in_part", write(timed(local(SOCK_STREAM), SO_SNDTIMEO), data, SIZE) < SIZE);
    CALL("accept", accept(timed(listener(), SO_RCVTIMEO), NULL, NULL));
    CALL("connect", connect_to_full_listener());
    CALL("write", write(drained(pipe_to_peer()), data, SIZE));
    CALL("writev", writev(drained(pipe_to_peer()), halves, 2));
    CALL("writev_many", write_vectors(drained(pipe_to_peer()), 1024, 1024));
    CALL("writev_uneven", write_vectors(drained(pipe_to_peer()), 1024, 1001));
    CALL("writev_socket", writev(drained(local(SOCK_STREAM)), halves, 2));
    CALL("write_socket", write(drained(local(SOCK_STREAM)), data, SIZE));
    CALL("write_dropped", write(dropped(local(SOCK_STREAM), ""), data, SIZE) > 0);
    CALL("writev_dropped", writev(dropped(local(SOCK_STREAM), ""), halves, 2) > 0);
    CALL("recv_reset", receive_until_reset(""));
    CALL("recv_more_and_reset", receive_until_reset("ef"));
    CALL("recv_all_timeout", recv(timed(tcp(), SO_RCVTIMEO), received, 8, MSG_WAITALL));
    CALL("linger", close_with_data_unsent(tcp()));
    CALL("undumpable_write", prctl(PR_SET_DUMPABLE, 0), write(drained(pipe_to_peer()), data, SIZE));
    CALL("sendmsg", sendmsg(drained(local(SOCK_STREAM)), &sent, 0));
    CALL("sendmmsg", send_messages(drained(local(SOCK_SEQPACKET))));
    CALL("sendfile", sendfile(drained(local(SOCK_STREAM)), file_of_data(), NULL, SIZE));
    CALL("splice", splice_a_pipe(drained(local(SOCK_STREAM))));
    CALL("recv_all", recv(fed(local(SOCK_STREAM)), received, 8, MSG_WAITALL));
    CALL("recvmsg_all", recvmsg(fed(tcp()), &taken, MSG_WAITALL));
    CALL("peek_all", recv(fed(tcp()), received, 8, MSG_WAITALL | MSG_PEEK));
    CALL("low_water_mark", receive_above_mark(fed(local(SOCK_STREAM))));
    CALL("recvmmsg", receive_messages(fed(local(SOCK_DGRAM))));
    CALL("terminal_least", read(fed(terminal(8, 0)), received, 100));
    CALL("terminal_time", read(terminal(0, wait_ms / 100), received, 100));
    CALL("getrandom", fill(-1));
    CALL("urandom", fill(open("/dev/urandom", O_RDONLY)));
    CALL("undumpable", prctl(PR_SET_DUMPABLE, 0), poll_nothing());
    CALL("threads", pthread_create(&(pthread_t){0}, NULL, start_children, NULL), poll_nothing());
    CALL("handled", signal(SIGWINCH, on_signal), epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1));
    exit(2);
}

int main(int count, char **words) {
    /* `threads` has its children's signals. Another sender's may be taken by the wrong thread, which is a gap. */
    pid_t self = getpid(), pest = count > 2 || !strcmp(words[1], "threads") ? -1 : fork();
    if (pest == 0) {
        while (getppid() == self) usleep(20000), kill(self, SIGWINCH);
        return 0;
    }
    if (count > 2) wait_ms = atol(words[2]);
    wait_time = (struct timespec){wait_ms / 1000, wait_ms % 1000 * 1000000};
    for (int at = 0; at < SIZE; at++) data[at] = at % 251;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    long start = now_ms(), result = make(words[1]), error = errno, took = now_ms() - start;
    /* A socket counts in the kernel's ticks. */
    const char *when = error == EINTR ? "cut" : took < wait_ms - 10 ? "early" : count > 2 && took > wait_ms * 4 / 3 ? "late" : "in time";
    if (pest > 0) kill(pest, SIGKILL);
    close(ends[0]);
    if (peer > 0) waitpid(peer, NULL, 0);
    printf("%ld %s '%.8s' %s\n", result, result < 0 ? strerrorname_np(error) : "", (char *)received, when);
    return 0;
}
