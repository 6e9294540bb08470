# The routines for arguments, results and library calls. They go among the stepped routines, and change no flag.
#
# A site on a call, or just after it, has its stack pointer one word above the callee's. Its routines end in
# `_outer`, and say what a site at the callee's entry or return would.

.section .text.routines, "ax"
.subsection 1

# Records one register, or gives up if the ring is full.
.macro RECORD_WORD register
    mov rcx, gs:[{CURSOR}]
    movzx ecx, cx
    jrcxz 7f
6:  mov rcx, gs:[{CURSOR}]
.ifc \register, rcx
    push qword ptr [rsp]
    pop qword ptr gs:[rcx]
.else
    mov gs:[rcx], \register
.endif
    mov dword ptr gs:[rcx + {KIND_AT}], {WORD}
    COMMIT_UNIT
    jmp 9f
8:  pop rcx
    ret
7:  OPEN_SEGMENT 6b, 8b
9:
.endm

# Leaves in rcx the low 16 bits of the callee's stack pointer.
.macro CALLEE_SLOT above
    lea ecx, [rsp + 8 + {FRAME} - \above]
    movzx ecx, cx
.endm

.macro GO_ON_WITH_STATE function, above
    lea rcx, [rsp + 8 + {FRAME} - \above]
    mov gs:[{REGISTERS} + 8 * 7], rcx
    lea rcx, [rip + \function]
    jmp call_with_state
.endm

# Ends a routine with a record of the callee's stack pointer and the clock. The kind is read after two pushes.
.macro RECORD_EVENT kind, above
    jmp 6f
8:  pop rcx
    ret
7:  OPEN_SEGMENT 6f, 8b
6:  CLAIM_UNIT 7b
    push rax
    push rdx
    lea rax, [rsp + 24 + {FRAME} - \above]
    mov gs:[rcx], rax
    STORE_TICKS
    mov edx, \kind
    mov gs:[rcx + {KIND_AT}], edx
    COMMIT_UNIT
    pop rdx
    pop rax
    pop rcx
    ret
.endm

.macro GATED_ROUTINE name
8:  pop rcx
    ret
.p2align 4, 0xcc
\name:
    push rcx
    TEST_GATE
    jrcxz 8b
.endm

# Records as many of the argument registers as the site's argument says.
GATED_ROUTINE trace_words
.set recorded, 0
.irp register, rdi, rsi, rdx, rcx, r8, r9
    RECORD_WORD \register
    .set recorded, recorded + 1
    mov ecx, [rsp + 16]
    lea ecx, [rcx - recorded]
    jrcxz 8b
.endr

# The argument is a recipe.
GATED_ROUTINE trace_arguments
    GO_ON_WITH_STATE {take_arguments}, 0

GATED_ROUTINE trace_arguments_outer
    GO_ON_WITH_STATE {take_arguments}, 8

# The argument is the kind, with the low byte of the return address above it.
GATED_ROUTINE trace_library_call_outer
    CALLEE_SLOT 8
    mov byte ptr gs:[rcx + {AWAITED}], 1
    RECORD_EVENT [rsp+32], 8

# A tail call that is made only on a condition.
.balign {CONDITION_STRIDE}, 0xcc
trace_library_jump_if:
.irp condition, o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g
.balign {CONDITION_STRIDE}, 0xcc
    j\condition trace_awaiting_entry
    ret
.endr

# Records a return with rax, unless a recipe awaits it.
.macro RECORD_RESULT above
    CALLEE_SLOT \above
    mov ecx, gs:[rcx + {AWAITED_RESULTS}]
    jrcxz 5f
4:  GO_ON_WITH_STATE {take_result}, \above
5:  RECORD_WORD rax
    RECORD_EVENT {RETURN}, \above
.endm

# The argument is the recipe for the function's own result, or 0.
GATED_ROUTINE trace_result
    mov ecx, [rsp + 16]
    jrcxz 3f
    jmp 4f
3:  RECORD_RESULT 0

# As `trace_awaited_return`. The first of a library's return and the site after its call records the end.
.macro AWAITED_RESULT name, above
GATED_ROUTINE \name
    CALLEE_SLOT \above
    movzx ecx, byte ptr gs:[rcx + {AWAITED}]
    jrcxz 8b
    CALLEE_SLOT \above
    mov byte ptr gs:[rcx + {AWAITED}], 0
    RECORD_RESULT \above
.endm

AWAITED_RESULT trace_awaited_result, 0
AWAITED_RESULT trace_awaited_result_outer, 8

# Before a system call that may make memory unreadable.
GATED_ROUTINE trace_memory_change
    push rax
    mov rax, gs:[{REGION}]
    mov rcx, [rax + {MEMORY_CHANGES}]
    lea rcx, [rcx + 1]
    mov [rax + {MEMORY_CHANGES}], rcx
    pop rax
    pop rcx
    ret

RUST_ROUTINE trace_after_open, {after_open}
RUST_ROUTINE trace_before_close, {before_close}
RUST_ROUTINE trace_before_format, {before_format}
RUST_ROUTINE trace_after_format, {after_format}

.subsection 3

.macro EACH_SCRATCH_REGISTER action
    \action rdx, 1
    \action rsi, 4
    \action rdi, 5
.irp n, 8, 9, 10, 11
    \action r\n, \n
.endr
.endm

.macro SAVE register, number
    mov gs:[{REGISTERS} + 8 * \number], \register
.endm

.macro RESTORE register, number
    mov \register, gs:[{REGISTERS} + 8 * \number]
.endm

# Calls the function in rcx with the `State`, the block, the process page and the site's argument. At a call or a
# return the direction flag is clear, so this can do without `popfq`, which is most of what `call_rust` costs.
.p2align 4, 0xcc
call_with_state:
    SAVE rax, 0
    SAVE rbx, 3
    SAVE rbp, 6
.irp n, 12, 13, 14, 15
    SAVE r\n, \n
.endr
    EACH_SCRATCH_REGISTER SAVE
    mov rax, [rsp]
    SAVE rax, 2
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps gs:[{VECTORS} + 16 * \n], xmm\n
.endr
    lahf
    seto al
    mov ebp, eax
    mov rax, rcx
    mov ecx, [rsp + 16]
    mov rbx, rsp
    and rsp, -16
    mov rsi, gs:[{THIS}]
    lea rdi, [rsi + {TOOL_AREA}]
    lea rdx, [rip + process]
    call rax
    mov rsp, rbx
    mov eax, ebp
    add al, 0x7f
    sahf
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, gs:[{VECTORS} + 16 * \n]
.endr
    EACH_SCRATCH_REGISTER RESTORE
    RESTORE rax, 0
    RESTORE rbx, 3
    RESTORE rbp, 6
    jmp poll

.text
