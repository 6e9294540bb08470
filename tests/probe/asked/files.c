/* Moves known numbers of bytes through descriptors that are inherited, duplicated, reused and handed to a child.
   With an argument, it opens its first file and then waits for the file "go". */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    char bytes[100] = "";
    int first = open("first", O_RDWR | O_CREAT, 0600), ends[2];
    if (count > 1) {
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        dprintf(1, "ready\n");
        while (access("go", F_OK)) usleep(1000);
    }
    write(first, bytes, 10);
    int copy = dup(first);
    close(first);
    int second = open("second", O_RDWR | O_CREAT, 0600);
    pwrite(second, bytes, 7, 0);
    if (!fork()) _exit(writev(copy, (struct iovec[]){ { bytes, 20 }, { bytes, 30 } }, 2) < 0);
    wait(0);
    fsync(copy);
    sendfile(second, copy, &(off_t){ 0 }, 40);
    dup2(second, copy);
    pread(copy, bytes, 100, 0);
    write(9, bytes, 3);

    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    struct mmsghdr message = { { .msg_iov = &(struct iovec){ bytes, 11 }, .msg_iovlen = 1 } };
    sendmmsg(ends[0], (struct mmsghdr[]){ message, message }, 2, 0);
    for (int i = 0; i < 3; i++) chdir("absent");
    chdir("first");
}
