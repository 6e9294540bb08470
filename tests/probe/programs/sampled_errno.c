/* A sample sees the errno of its thread.
 * compile: cc -O1 -Wall -Wextra -Werror sampled_errno.c -o sampled_errno
 * probe: profile:hz:200 /@is_in_main && errno == 9/ { @seen = strerror(errno); } u:./sampled_errno:main { @is_in_main = 1; } end { clear(@is_in_main); }
 * prints: @seen: Bad file descriptor
 */
#include <time.h>
#include <unistd.h>

int main(void) {
    close(-1);
    while (clock() < CLOCKS_PER_SEC / 4)
        for (volatile int turn = 0; turn < 100000; turn++) {}
}
