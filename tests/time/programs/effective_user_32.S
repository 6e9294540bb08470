/* A 32-bit program whose status is its effective user. */
.globl _start
_start:
#ifdef __arm__
    mov r7, #201 /* geteuid32 */
    svc #0
    mov r7, #1 /* exit */
    svc #0
#else
    mov $201, %eax /* geteuid32 */
    int $0x80
    mov %eax, %ebx
    mov $1, %eax /* exit */
    int $0x80
#endif
