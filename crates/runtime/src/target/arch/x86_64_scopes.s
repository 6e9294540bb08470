# The routines with which `trace -F` records only under the functions that it names. They go among the stepped
# routines, and change no flag.

.section .text.routines, "ax"
.subsection 1

# Leaves the site's stack pointer in rax, which it pushes, and 0 in rcx if that is the stack pointer of a scope.
.macro FIND_SCOPE
    push rax
    lea rax, [rsp + 16 + {FRAME}]
    movzx ecx, ax
    mov rcx, gs:[rcx + {SCOPES}]
    not rcx
    lea rcx, [rax + rcx + 1]
.endm

.macro COUNT_SCOPE change
    mov rcx, gs:[{OPEN_SCOPES}]
    lea rcx, [rcx + \change]
    mov gs:[{OPEN_SCOPES}], rcx
.endm

GATED_ROUTINE trace_open_scope
    FIND_SCOPE
    jrcxz 1f
    movzx ecx, ax
    mov gs:[rcx + {SCOPES}], rax
    COUNT_SCOPE 1
1:  pop rax
    pop rcx
    ret

GATED_ROUTINE trace_keep_scope_open
    mov byte ptr gs:[{OPEN_SCOPES} + {KEPT_OPEN_AT}], 1
    pop rcx
    ret

.irp routine, trace_entry, trace_awaiting_entry, trace_words, trace_arguments
GATED_ROUTINE \routine\()_in_scope
    mov rcx, gs:[{OPEN_SCOPES}]
    jrcxz 8b
    pop rcx
    jmp \routine
.endr

.irp routine, trace_event, trace_awaited_return, trace_result, trace_awaited_result
GATED_ROUTINE \routine\()_in_scope
    mov rcx, gs:[{OPEN_SCOPES}]
    jrcxz 8b
    FIND_SCOPE
    jrcxz 2f
1:  pop rax
    pop rcx
    jmp \routine
2:  movzx ecx, ax
    mov qword ptr gs:[rcx + {SCOPES}], 0
    COUNT_SCOPE -1
    jmp 1b
.endr

.text
