/* A stack shows source lines and inlined functions, as the settings ask.
 * compile: c++ -O1 -g -fdebug-prefix-map=$PWD=/src -Wl,--build-id=0x1234abcd frames.cpp -o frames
 * probe: uprobe:./frames:leaf { print(ustack(2)); }
 * prints: leaf+0@/src/frames.cpp:27
 * prints: [inlined] inner@/src/frames.cpp:28
 * prints: [inlined] outer@/src/frames.cpp:29
 * prints: main+…
 * probe: config = { show_debug_info = false } uprobe:./frames:leaf { print(ustack(1)); print(len(ustack(2))); }
 * prints: leaf+0
 * prints: 2
 * probe: config = { cpp_demangle = false; unstable_dw_ustack = enable } uprobe:./frames:leaf { print(dw_ustack(1)); print((func, usym(reg("pc")))); }
 * prints: _Z4leafi+0@/src/frames.cpp:27
 * prints: (_Z4leafi, _Z4leafi)
 * probe: uprobe:./frames:leaf { print(ustack(build_id, 1)); }
 * prints: 1234abcd 0x…
 * compile: mkdir lib && echo 'import "lib/more.bt"; macro twice(n) { more(n) * 2 } begin { print("first"); }' > lib/some.bt
 * compile: echo 'import "lib/some.bt"; struct one { int n; } macro more(n) { n + sizeof(struct one) }' > lib/more.bt
 * probe: import "lib/some.bt"; import "lib/more.bt"; begin { print("second"); } uprobe:./frames:leaf { print(twice(arg0 & 255)); }
 * prints: first
 * prints: second
 * prints: 14
 */

volatile int sink;

// The lines of these three are in the expected stacks.
__attribute__((weak)) void leaf(int n) { sink = n; }
static inline __attribute__((always_inline)) void inner(int n) { leaf(n + 1); sink++; }
static inline __attribute__((always_inline)) void outer(int n) { inner(n + 1); sink++; }

int main(int count, char **) { outer(count); }
