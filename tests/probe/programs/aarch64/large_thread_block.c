/* A TLS descriptor's offset may be as large as a small address.
 * compile: cc -g -O2 -DLIBRARY -shared -fPIC large_thread_block.c -o libown.so
 * compile: cc -g -O2 -Wall -Wextra -Werror large_thread_block.c ./libown.so -o large_thread_block
 * probe: uretprobe:./libown.so:bump { print(*uaddr("own")); }
 * prints: 41
 */
#ifdef LIBRARY
__thread int own = 40;
int bump(void) { return ++own; }
#else
__thread char room[5 << 20];
int bump(void);
int main(void) { return room[bump()]; }
#endif
