/* fd_path() names the file that a descriptor has open at that moment.
 * compile: cc -Wall -Wextra -Werror descriptors.c -o descriptors
 * probe: tracepoint:syscalls:sys_enter_fsync { printf("<%s>\n", fd_path(args.fd)); }
 * prints: </dev/null>
 * prints: </dev/zero>
 * prints: <>
 * probe: config = { max_strlen = 6 } tracepoint:syscalls:sys_enter_fsync /@n++ == 0/ { print(fd_path(args.fd)); }
 * prints: /dev/n..
 * prints: @n: 3
 */
#include <fcntl.h>
#include <unistd.h>

int main(void) {
    int descriptor = open("/dev/null", O_RDONLY);
    fsync(descriptor);
    dup2(open("/dev/zero", O_RDONLY), descriptor);
    fsync(descriptor);
    close(descriptor);
    fsync(descriptor);
}
