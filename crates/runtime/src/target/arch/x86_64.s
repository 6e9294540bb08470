# The routines that stubs call. Each finds its site's argument above its return address.
#
# The hot ones use only instructions that leave the flags alone, which is cheaper than saving them.
# informer steps a thread out of the code from `stepped_start` to `stepped_end`. Anywhere else in the runtime it
# sets `held` and lets the thread run on to the poll that follows.

.section .text.routines, "ax"
.set process, __ehdr_start - {PAGE}

# Leaves 0 in rcx if the gate is closed.
.macro TEST_GATE
    mov rcx, [rip + process + {GATE}]
    mov ecx, [rcx]
    lea ecx, [rcx - {CLOSED}]
.endm

# Leaves in rcx the offset of a free unit.
.macro CLAIM_UNIT slow
    mov rcx, gs:[{CURSOR}]
    movzx ecx, cx
    jrcxz \slow
    mov rcx, gs:[{CURSOR}]
.endm

# The slow path of CLAIM_UNIT. An event that finds no room, and may not wait, is dropped.
.macro OPEN_SEGMENT again, dropped
    call open_segment_routine
    mov rcx, gs:[{CURSOR}]
    movzx ecx, cx
    jrcxz \dropped
    jmp \again
.endm

# Leaves the clock in edx and eax.
.macro READ_TICKS
.if {KERNEL_CLOCK}
    call read_kernel_clock
.else
    rdtsc
.endif
.endm

.macro STORE_TICKS
    READ_TICKS
    mov gs:[rcx + {UPPER_TICKS_AT}], dx
    mov gs:[rcx + {LOWER_TICKS_AT}], eax
.endm

.macro COMMIT_UNIT
    lea rcx, [rcx + {UNIT}]
    mov gs:[{CURSOR}], rcx
.endm

.macro AWAITED_SLOT
    lea ecx, [rsp + 8 + {FRAME}]
    movzx ecx, cx
.endm

.macro RUST_ROUTINE name, function
\name:
    push rcx
    TEST_GATE
    jrcxz 1f
    push rax
    lea rax, [rip + \function]
    jmp call_rust
1:  pop rcx
    ret
.endm

.globl stepped_start
stepped_start:

# The entry of a function that may end in untraced code.
trace_awaiting_entry:
    push rcx
    TEST_GATE
    jrcxz 2f
    AWAITED_SLOT
    mov byte ptr gs:[rcx + {AWAITED}], 1
    jmp 3f
2:  pop rcx
    ret
1:  OPEN_SEGMENT 3f, 2b

.p2align 4, 0xcc
trace_entry:
    push rcx
    TEST_GATE
    jrcxz 2b
3:  CLAIM_UNIT 1b
    push rax
    push rdx
    lea rax, [rsp + 24 + {FRAME}]
    mov gs:[rcx], rax
    mov edx, [rsp + 32]
    mov gs:[rcx + {KIND_AT}], edx
# A fiber may start with its stack pointer at the very end of its stack. informer skips a fault here.
peek_return_address:
    movzx eax, byte ptr [rax]
peeked_return_address:
    mov gs:[rcx + {DETAIL_AT}], al
    STORE_TICKS
    COMMIT_UNIT
    pop rdx
    pop rax
    pop rcx
    ret

.p2align 4, 0xcc
count:
    push rcx
    TEST_GATE
    jrcxz 2f
    push rax
    mov ecx, [rsp + 24]
    mov rax, gs:[8 * rcx]
    lea rax, [rax + 1]
    mov gs:[8 * rcx], rax
    pop rax
2:  pop rcx
    ret

# A return in untraced code, which counts only if a traced function may have jumped there.
.p2align 4, 0xcc
trace_awaited_return:
    push rcx
    TEST_GATE
    jrcxz 2f
    AWAITED_SLOT
    movzx ecx, byte ptr gs:[rcx + {AWAITED}]
    jrcxz 2f
    AWAITED_SLOT
    mov byte ptr gs:[rcx + {AWAITED}], 0
    jmp 3f
2:  pop rcx
    ret
1:  OPEN_SEGMENT 3f, 2b

# Records the argument as the kind, with the stack pointer and the clock.
.p2align 4, 0xcc
trace_event:
    push rcx
    TEST_GATE
    jrcxz 2b
3:  CLAIM_UNIT 1b
    push rax
    push rdx
    lea rax, [rsp + 24 + {FRAME}]
    mov gs:[rcx], rax
    STORE_TICKS
    mov edx, [rsp + 32]
    mov gs:[rcx + {KIND_AT}], edx
    COMMIT_UNIT
    pop rdx
    pop rax
    pop rcx
    ret

# The call of a -finstrument-functions hook.
2:  pop rcx
    ret
1:  OPEN_SEGMENT 3f, 2b
trace_hook:
    push rcx
    TEST_GATE
    jrcxz 2b
3:  CLAIM_UNIT 1b
    push rax
    mov gs:[rcx], rdi
    mov eax, [rsp + 24]
    mov gs:[rcx + {LOWER_TICKS_AT}], eax
    mov dword ptr gs:[rcx + {KIND_AT}], {HOOK_ARGUMENT}
    COMMIT_UNIT
    jmp 3f
2:  pop rax
    pop rcx
    ret
1:  OPEN_SEGMENT 3f, 2b
3:  CLAIM_UNIT 1b
    push rdx
    lea rax, [rsp + 24 + {FRAME}]
    mov gs:[rcx], rax
    STORE_TICKS
    mov dword ptr gs:[rcx + {KIND_AT}], {HOOK}
    COMMIT_UNIT
    pop rdx
    pop rax
    pop rcx
    ret

# These two stand around each site that --max-overhead may switch off, and time a hit now and then.
.p2align 4, 0xcc
meter_start:
    push rcx
    TEST_GATE
    jrcxz 2f
    mov ecx, gs:[{COUNTDOWN}]
    jrcxz 1f
    lea ecx, [rcx - 1]
    mov gs:[{COUNTDOWN}], ecx
2:  pop rcx
    ret
1:  push rax
    push rdx
    mov dword ptr gs:[{TIMING}], 1
    READ_TICKS
    mov gs:[{TIMED_SINCE}], eax
    pop rdx
    pop rax
    pop rcx
    ret

.p2align 4, 0xcc
meter_stop:
    push rcx
    TEST_GATE
    jrcxz 2f
    mov ecx, gs:[{TIMING}]
    jrcxz 2f
    jmp 1f
2:  pop rcx
    ret
1:  push rax
    push rdx
    READ_TICKS
    mov ecx, gs:[{TIMED_SINCE}]
    not ecx
    lea edx, [rax + rcx + 1]
    movzx eax, al
    mov gs:[{COUNTDOWN}], eax
    mov dword ptr gs:[{TIMING}], 0
    mov ecx, gs:[{TIMED}]
    movzx eax, cl
    mov gs:[8 * rax + {TIMINGS}], edx
    mov edx, [rsp + 32]
    mov gs:[8 * rax + {TIMINGS} + 4], edx
    lea ecx, [rcx + 1]
    mov gs:[{TIMED}], ecx
    pop rdx
    pop rax
    pop rcx
    ret

RUST_ROUTINE modules_changed, {modules_changed}
RUST_ROUTINE after_system_call, {after_system_call}
RUST_ROUTINE trace_after_write, {after_write}
RUST_ROUTINE trace_after_print, {after_print}

1:  pop rcx
    ret
before_system_call:
    push rcx
    TEST_GATE
    jrcxz 1b
    lea rcx, [rsp + 8 + {FRAME}]
.set saved, 0
.irp register, rax, rcx, rdx, rbx, rcx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    mov gs:[{CALL_REGISTERS} + 8 * saved], \register
    .set saved, saved + 1
.endr
    push rax
    lea rax, [rip + {before_system_call}]
    jmp call_rust

RUST_ROUTINE after_mapping, {after_mapping}

1:  pop rcx
    ret
before_mapping:
    push rcx
    mov rcx, [rip + process + {READABLE}]
    jrcxz 1b
    mov ecx, [rcx + {IS_IN_USE}]
    jrcxz 1b
    TEST_GATE
    jrcxz 2f
    push rax
    lea rax, [rip + {before_mapping}]
    jmp call_rust
# With the gate closed no read begins, but one may be under way. The thread may have no block of its own.
2:  pushfq
    push rax
    push rdx
    mov rax, [rip + process + {READABLE}]
    mov ecx, {READERS} * {READER_SIZE}
    mov edx, 1 << 24
3:  cmp qword ptr [rax + rcx + {FIRST_READER} - {READER_SIZE}], 0
    je 4f
    pause
    dec edx
    jnz 3b
    jmp 5f
4:  sub ecx, {READER_SIZE}
    jnz 3b
5:  mov dword ptr [rax + {IS_IN_USE}], 0
    pop rdx
    pop rax
    popfq
    pop rcx
    ret

# A thread has GS for its block, and a system call leaves its arguments alone, so no site calls these.
RUST_ROUTINE before_thread_pointer, {before_thread_pointer}
keep_first_argument:
    ret

# Before `rt_sigreturn`: takes the detour of the instruction that the handler returns to, if that has one.
# It works whether or not informer is there, so it tests no gate and uses no block.
1:  pop rcx
    ret
before_signal_return:
    push rcx
    push rax
    # The call restores the flags.
    mov rax, [rsp + 16 + {FRAME} + {SAVED_INSTRUCTION}]
    lea rcx, [rip + load_if_open]
    cmp rax, rcx
    jb 6f
    lea rax, [rip + loaded_if_open]
    cmp [rsp + 16 + {FRAME} + {SAVED_INSTRUCTION}], rax
    jae 6f
    mov [rsp + 16 + {FRAME} + {SAVED_INSTRUCTION}], rcx
6:  pop rax
    mov ecx, [rip + process + {HAS_DETOURS}]
    jrcxz 1b
    pushfq
    push rax
    push rdx
    push rsi
    push rdi
    push r8
.set resumes_at, 56 + {FRAME} + {SAVED_INSTRUCTION}
    mov rax, [rsp + resumes_at]
    lea rdi, [rip + process - {JOURNAL_BELOW} + {JOURNAL_ENTRIES} - {ENTRY_SIZE}]
    mov rcx, [rip + process - {JOURNAL_BELOW} + {JOURNAL_COUNT}]
2:  add rdi, {ENTRY_SIZE}
    sub rcx, 1
    jb 5f
    cmp rax, [rdi + {ENTRY_CODE}]
    jb 2b
    cmp rax, [rdi + {ENTRY_CODE} + 8]
    jae 2b
    cmp qword ptr [rdi + {ENTRY_RANGE}], 0
    je 2b
    mov rsi, [rdi + {ENTRY_CHANGES} + 8]
    mov edx, [rsi]
    test edx, edx
    jz 2b
    add rsi, 4
    sub rax, [rdi + {ENTRY_CODE}]
# A binary search of the edx rows at rsi.
3:  cmp edx, 1
    jbe 4f
    mov ecx, edx
    shr ecx, 1
    sub edx, ecx
    lea r8, [rsi + 8 * rcx]
    cmp eax, [r8]
    cmovae rsi, r8
    jmp 3b
4:  cmp eax, [rsi]
    jne 5f
    mov eax, [rsi + 4]
    add rax, [rdi + {ENTRY_RANGE}]
    mov [rsp + resumes_at], rax
5:  pop r8
    pop rdi
    pop rsi
    pop rdx
    pop rax
    popfq
    pop rcx
    ret

.if {KERNEL_CLOCK}
# Not through the vDSO, where a signal would be taken for one in the program's own code.
read_kernel_clock:
    pushfq
    push rcx
    push rsi
    push rdi
    push r11
    sub rsp, 16
    mov eax, {CLOCK_GETTIME}
    mov edi, 1      # CLOCK_MONOTONIC
    mov rsi, rsp
    syscall
    imul rax, [rsp], 1000000000
    add rax, [rsp + 8]
    mov rdx, rax
    shr rdx, 32
    mov eax, eax
    add rsp, 16
    pop r11
    pop rdi
    pop rsi
    pop rcx
    popfq
    ret
.endif

# Goes on, with rcx pushed, in code that ends at `poll`.
.macro POLLED_ROUTINE name
.p2align 4, 0xcc
\name:
    push rcx
    TEST_GATE
    jrcxz 1f
    jmp \name\()_polled
1:  pop rcx
    ret
.endm

POLLED_ROUTINE heap_enter
POLLED_ROUTINE heap_malloc
POLLED_ROUTINE heap_free
POLLED_ROUTINE heap_malloc_in_context
POLLED_ROUTINE heap_free_in_context
POLLED_ROUTINE heap_leave

# Its caller has passed the gate, and needs the room whatever has happened since.
open_segment_routine:
    push rcx
    push rax
    lea rax, [rip + {open_segment}]

# Aligns the stack for compiled code, and leaves the old stack pointer in rbx.
.macro SAVE_VECTORS
    mov rbx, rsp
    and rsp, -16
    sub rsp, 256
    # Legacy moves leave the upper halves of the vector registers alone.
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rsp + 16 * \n], xmm\n
.endr
.endm

.macro RESTORE_VECTORS
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rsp + 16 * \n]
.endr
    mov rsp, rbx
.endm

# Calls the function in rax with the `Registers`, the block and the process page. The flags' word is pushed already.
.macro CALL_RUST
    push rbp
    push rbx
    push r11
    push r10
    push r9
    push r8
    push rdx
    push rsi
    push rdi
    SAVE_VECTORS
    mov rdi, rbx
    mov rsi, gs:[{THIS}]
    lea rdx, [rip + process]
    call rax
    RESTORE_VECTORS
    pop rdi
    pop rsi
    pop rdx
    pop r8
    pop r9
    pop r10
    pop r11
    pop rbx
    pop rbp
.endm

call_rust:
    pushfq
    cld
    CALL_RUST
    popfq
    pop rax
poll:
    mov ecx, gs:[{HELD}]
    jrcxz 1f
    call release_signals
1:  pop rcx
    ret

# Calls the code at the argument's offset in the tool's library. That code may change rcx.
.p2align 4, 0xcc
call_library:
    push rcx
    TEST_GATE
    jrcxz 1f
    push rax
    mov eax, [rsp + 24]
    mov rcx, [rip + process + {LIBRARY}]
    lea rcx, [rcx + rax]
    pop rax
    call rcx
    mov ecx, gs:[{HELD}]
    jrcxz 1f
    call release_signals
1:  pop rcx
    ret

# Unblocks the signals that informer has held, so that the thread stops again at `released_signals`.
release_signals:
    push rax
    push rcx
    push rdx
    push rsi
    push rdi
    push r10
    push r11
    mov ecx, [rip + process + {SANDBOXED}]
    jrcxz unblock_signals
# A filter may forbid the call, so informer unblocks them, unless it is gone.
await_release:
    pause
    mov ecx, gs:[{HELD}]            # A poll that ran in a copy has seen the hold of that one step.
    jrcxz released_signals
    TEST_GATE
    jrcxz unblock_signals
    jmp await_release
unblock_signals:
    mov dword ptr gs:[{HELD}], 0
    mov rsi, gs:[{THIS}]
    lea rsi, [rsi + {SIGNAL_MASK}]
    mov edi, 2      # SIG_SETMASK
    mov edx, 0
    mov r10d, 8
    mov eax, 14     # rt_sigprocmask
    syscall
released_signals:
    pop r11
    pop r10
    pop rdi
    pop rsi
    pop rdx
    pop rcx
    pop rax
    ret

# x86_64_values.s and x86_64_scopes.s go on here.
.subsection 2
stepped_end:

# For the tool's library, which saves neither the vector registers nor the direction flag. It passes five arguments.
walk_stack:
    pushfq
    cld
    push rbx
    SAVE_VECTORS
    mov r9, gs:[{THIS}]
    call {walk_stack}
    RESTORE_VECTORS
    pop rbx
    popfq
    ret

# The same with four arguments. The routine has no string instruction, so the direction flag does not matter.
read_plainly:
    push rbx
    SAVE_VECTORS
    mov r8, gs:[{THIS}]
    lea r9, [rip + process]
    call {read_plainly}
    RESTORE_VECTORS
    pop rbx
    ret

system_call:
    syscall
    ret

# Reads the word at rdi into rax, unless the gate is closed, which leaves 0 in rcx.
.globl load_if_open
.hidden load_if_open
load_if_open:
    TEST_GATE
    jrcxz loaded_if_open
    mov rax, [rdi]
loaded_if_open:
    ret

# The routines of `heap`, with the common cases in assembly. They change the flags, which no call or return keeps.

# Opens an outermost call that is not awaited.
.macro OPEN_CALL
    cmp qword ptr gs:[{CALL_STACK}], 0
    jne heap_enter_polled
    lea rcx, [rsp + 8 + {FRAME}]
    mov gs:[{CALL_STACK}], rcx
    mov rcx, [rcx]
    mov gs:[{CALL_RETURN}], rcx
    mov ecx, [rsp + 16]
    mov gs:[{CALL_SHAPE}], ecx
    mov dword ptr gs:[{CALL_AWAITED}], 0
.endm

.macro GO_ON_IN_RUST function
    push rax
    lea rax, [rip + \function]
    jmp call_rust_without_flags
.endm

call_rust_without_flags:
    push rax
    CALL_RUST
    pop rax
    pop rax
    jmp poll

heap_enter_polled:
    GO_ON_IN_RUST {heap_enter}

# For a function that has the size in this register.
.macro MALLOC name, size
.p2align 4, 0xcc
\name:
    OPEN_CALL
    mov gs:[{CALL_SIZE}], \size
    mov qword ptr gs:[{CALL_RELEASED}], 0
    stc
    sbb gs:[{GAP}], \size
    jnc poll
    mov dword ptr gs:[{CALL_AWAITED}], 1
    jmp poll
.endm

MALLOC heap_malloc_polled, rdi
MALLOC heap_malloc_in_context_polled, rsi

# For a function that only releases the block in this register.
.macro FREE name, block
.p2align 4, 0xcc
\name:
    OPEN_CALL
    mov gs:[{CALL_RELEASED}], \block
    test \block, \block
    jz poll
    cmp qword ptr gs:[{SAMPLE}], 0
    je 1f
    mov rcx, \block
    shr ecx, 4
    and ecx, {FILTER_MASK}
    shl ecx, 3
    add rcx, gs:[{REGION}]
    cmp qword ptr [rcx], 0
    je poll
1:  cmp qword ptr gs:[{RELEASE_STACKS}], 0
    jne 3f
    mov ecx, gs:[{CURSOR}]
    dec ecx
    cmp cx, -2 * {UNIT}
    jae 3f          # The record needs a new segment.
    inc ecx
    push rax
    push rdx
    mov gs:[rcx], \block
    cmp qword ptr gs:[{IS_THREADED}], 0
    je 2f
    lfence
2:  STORE_TICKS
    mov dword ptr gs:[rcx + {KIND_AT}], {RELEASED}
    mov rax, gs:[{CALL_RETURN}]
    mov gs:[rcx + {UNIT}], rax
    mov eax, gs:[{CALL_SHAPE}]
    mov gs:[rcx + {UNIT} + 8], rax
    add ecx, 2 * {UNIT}
    mov gs:[{CURSOR}], rcx
    pop rdx
    pop rax
    jmp poll
3:  GO_ON_IN_RUST {heap_release}
.endm

FREE heap_free_polled, rdi
FREE heap_free_in_context_polled, rsi

# A return that may end the innermost open call.
.p2align 4, 0xcc
heap_leave_polled:
    lea rcx, [rsp + 8 + {FRAME}]
    cmp rcx, gs:[{CALL_STACK}]
    jne 2f
    cmp dword ptr gs:[{CALL_AWAITED}], 0
    jne 1f
    mov qword ptr gs:[{CALL_STACK}], 0
    jmp poll
2:  jb poll
    cmp qword ptr gs:[{CALL_STACK}], 0
    je poll
1:  GO_ON_IN_RUST {heap_leave}

# What compiled code expects of a C library.
.globl memcpy, memset
memcpy:
    mov rax, rdi
    mov rcx, rdx
# informer skips a fault here, which leaves the rest uncopied.
copy_bytes:
    rep movsb
copied_bytes:
    ret

memset:
    mov r8, rdi
    mov eax, esi
    mov rcx, rdx
    rep stosb
    mov rax, r8
    ret

.text
