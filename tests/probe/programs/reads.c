/* Reads through null, unmapped and protected pointers, of private data, and of text that could steer a terminal.
 * compile: cc -O2 -Wall -Wextra -Werror reads.c -o reads
 * policy: private = ["master_*"]
 * policy: forbid = ["sign_*"]
 * policy: budget = "10us"
 * policy: budgets = { "spin_*" = "40ns" }
 * probe: uprobe:./reads:take { @seen[str(arg0)] = count(); }
 * prints: @seen[\x1b[2J\xff]: 1
 * prints: @seen[before]: 1
 * prints: @seen[readable]: 1
 * prints: @seen[]: 5
 * warns: 2 reads failed: the policy keeps that data private
 * probe: config = { max_strlen = 6 } u:./reads:spin_once { @ = count(); } u:./reads:take /@n++ == 0/ { @s = str(arg0); }
 * prints: @: 1
 * prints: @n: 8
 * prints: @s: readab..
 * probe: uprobe:./reads:main { printf("%rh\n", buf(uaddr("public_text"), 9)); }
 * prints: 00 00 00 00 00 00 00 00 00
 * warns: 1 reads failed
 * probe: uprobe:./reads:spin_once { @ = str(arg0); }
 * refused: the policy's budget for it is 40 ns
 * probe: uprobe:./reads:take { for ($i : 0..100) { @ = sum(*(arg0 + $i)); } }
 * refused: the policy's budget for it is 10 us
 * probe: uprobe:./reads:seal_* { }
 * refused: the policy forbids probes in `sign_message`
 */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern char public_text[], master_key[];
__asm__(".data\n.globl public_text, master_key\n.type public_text,@object\npublic_text: .asciz \"before\"\n.size public_text,7\n"
        ".type master_key,@object\nmaster_key: .asciz \"secret\"\n.size master_key,7\n.text\n");

__attribute__((noipa)) void take(const char *text) { __asm__ volatile("" : : "r"(text)); }
__attribute__((noipa)) void spin_once(void) { take(NULL); }
__attribute__((noipa)) void sign_message(void) { take(master_key); }
__attribute__((alias("sign_message"))) void seal_message(void);

int main(void) {
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_NONE);
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    signal(SIGSEGV, _exit);
    sigprocmask(SIG_BLOCK, &faults, NULL);
    take(strcpy(pages + 4096 - sizeof "readable", "readable"));
    spin_once();
    take((char *)8);
    take(pages + 4096);
    take("\033[2J\xff");
    take(public_text);
    sign_message();
    take(master_key + 3);
    printf("%d\n", signal(SIGSEGV, SIG_DFL) == _exit);
}
