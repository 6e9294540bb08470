/* A watchpoint counts an exclusive sequence once, and a failed comparison not at all.
 * compile: cc -O2 -g -march=armv8-a -mno-outline-atomics -Wall -Wextra -Werror exclusive_watch.c -o exclusive_watch
 * probe: w:./exclusive_watch:shared:w { print((func, args.old, args.new)); }
 * prints: (add, 0, 5)
 * prints: (replace, 5, 6)
 */
long shared;

__attribute__((noipa)) void add(long *word) { __atomic_fetch_add(word, 5, __ATOMIC_SEQ_CST); }
__attribute__((noipa)) int replace(long *word, long old) { return __sync_bool_compare_and_swap(word, old, old + 1); }

int main(void) {
    add(&shared);
    return replace(&shared, 4) || !replace(&shared, 5);
}
