/* A function with bytes that are no known instruction may return where informer cannot see.
 * compile: cc -O2 -Wall -Wextra -Werror undecodable.c -o undecodable
 * probe: uretprobe:./undecodable:odd { @ = count(); }
 * warns: take no probe, so their hits are not counted
 * warns: uretprobe:./undecodable:odd at
 */
int odd(int);
__asm__(".text\n.p2align 4\n.type odd,@function\nodd: xor %eax, %eax\n test %edi, %edi\n jz 1f\n .byte 0x06\n"
        "1: ret\n.size odd, .-odd\n.p2align 4\n");

int main(void) { return odd(0); }
