# A 32-bit program whose status is its effective user.
.globl _start
_start:
    mov $201, %eax # geteuid32
    int $0x80
    mov %eax, %ebx
    mov $1, %eax # exit
    int $0x80
