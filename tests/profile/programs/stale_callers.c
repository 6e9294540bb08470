/* Sleeps in a frame whose unused part still holds the return addresses of earlier calls. */
#include <unistd.h>

#ifndef SIZE
#define SIZE size
#endif
#define FUNCTION __attribute__((noipa)) static
static volatile int sink;

FUNCTION void leaf(int length, int size) {
    char room[SIZE];
    __asm__ volatile("" : : "r"(room), "r"(size) : "memory");
    if (length) usleep(length);
    sink++;
}

FUNCTION void inner_decoy(void) { leaf(0, 16), sink++; }

FUNCTION void decoy(void) {
    char room[200];
    __asm__ volatile("" : : "r"(room) : "memory");
    inner_decoy(), sink++;
}

FUNCTION void real(void) { leaf(100000, 256), sink++; }

int main(void) { decoy(), real(), sink++; }
