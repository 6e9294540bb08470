/* Routines see return addresses without their signatures, and read and watch through pointers that have a tag.
 * compile: cc -O2 -g -march=armv8-a -mbranch-protection=pac-ret+leaf+bti -Wall -Wextra -Werror signed_and_tagged.c -o signed_and_tagged
 * probe: uprobe:./signed_and_tagged:look { print((usym(reg("lr")), str(arg0), arg0 >> 56 & 255)); print(ustack(3)); }
 * prints: (pass_on, tagged, 90)
 * prints: look+0…
 * prints: pass_on+…
 * prints: main+…
 * probe: uretprobe:./signed_and_tagged:look, uretprobe:./signed_and_tagged:hand_over { print((func, retval, usym(reg("pc")))); }
 * prints: (look, 84, pass_on)
 * prints: (hand_over, 85, main)
 * probe: watchpoint:./signed_and_tagged:text:w { print((func, args.size)); }
 * prints: (look, 1)
 */
#include <stdio.h>

#define APART __attribute__((noipa))

char text[] = "tagged";

APART int look(char *place) { return *place -= 'a' - 'A'; }
APART int pass_on(char *place) { return look(place) + 1; }
APART int hand_over(char *place) { return pass_on(place); }

int main(void) {
    int result = hand_over((char *)((unsigned long)text | 90ul << 56));
    printf("%d %s\n", result, text);
}
