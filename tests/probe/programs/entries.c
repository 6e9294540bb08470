/* Builtins, maps and spellings of probes that no other case needs.
 * compile: cc -O0 -Wall -Wextra -Werror -no-pie entries.c -o entries
 * probe: u:./entries:c:note { print((cpu == arg0, gid == arg1, pid(init) == arg2, *uptr((int32 *)arg3))); }
 * prints: (true, true, true, 7)
 * probe: u:./entries:step { @[rand] = count(); } end { print(len(@) > 90); clear(@); }
 * prints: true
 * probe: begin { print((nsecs(sw_tai) - nsecs(tai)) / 1000000000); }
 * prints: 0
 * probe: u:./entries:note { printf("%s%s", ustack(raw, 1), ustack(perf, 1)); }
 * prints: 40…
 * prints: 40…
 * probe: let @a = lruhash(4); let @b = percpuhash(4); let @c = percpulruhash(4); u:./entries:step { @a[arg0] = 1; @b[arg0 % 2] = count(); @c[1] = sum(2); } end { print((len(@a) <= 8, has_key(@a, 99))); clear(@a); }
 * prints: (true, true)
 * prints: @b[0]: 50
 * prints: @b[1]: 50
 * prints: @c[1]: 200
 * compile: echo 1234567 > digits
 * probe: config = { max_cat_bytes = 5; print_maps_on_exit = false } begin { @unseen = 1; cat("digits"); }
 * prints: 12345
 * warns: at max_cat_bytes
 * probe: config = { stack_mode = raw } u:./entries:note { print(ustack(1)); }
 * prints: 40…
 * probe: begin { assert_str("text"); errorf("only %d", 3); print("went on"); }
 * prints: went on
 * warns: ERROR: only 3
 * probe: begin { assert_str(1); }
 * refused: expected a string
 * probe: profile:ms:1 { @seen = true; }
 * prints: @seen: true
 * compile: mkfifo -m 666 pipe
 * probe: begin { cat("pipe"); print("went on"); }
 * prints: went on
 */
#define _GNU_SOURCE
#include <sched.h>
#include <time.h>
#include <unistd.h>

void note(long cpu, long gid, long pid, int *word) { (void)cpu, (void)gid, (void)pid, (void)word; }
void step(long round) { (void)round; }

void spin(void) {
    for (volatile int round = 0; round < 100000; round++) continue;
}

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    note(sched_getcpu(), getgid(), getpid(), &(int){7});
    for (long round = 0; round < 100; round++) step(round);
    while (clock() < CLOCKS_PER_SEC / 10) spin();
}
