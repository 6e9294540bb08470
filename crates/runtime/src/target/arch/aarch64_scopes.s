// The routines with which `trace -F` records only under the functions that it names. They go among the stepped
// routines, and change no flag.

.section .text.routines, "ax"
.subsection 1

// Leaves 0 in x30 if the site's stack pointer is that of a scope.
.macro FIND_SCOPE
    BY_STACK ldr, x30, {SCOPES}
    sub x30, sp, x30
    add x30, x30, #site
.endm

// `operation` is `add` or `sub`.
.macro COUNT_SCOPE operation
    str x16, [sp, #-16]!
    FAR ldr, x16, x17, {OPEN_SCOPES}
    \operation x16, x16, #1
    str x16, [x30, #({OPEN_SCOPES} & 0xfff)]
    ldr x16, [sp], #16
.endm

.macro ENTER_IN_SCOPE routine
ENTER \routine\()_in_scope
    FAR ldr, x30, x17, {OPEN_SCOPES}
    cbz x30, leave
.endm

ENTER trace_open_scope
    FIND_SCOPE
    cbz x30, leave
    add x16, sp, #site
    BY_STACK str, x16, {SCOPES}
    COUNT_SCOPE add
    LEAVE

ENTER trace_keep_scope_open
    mov w16, #1
    FAR strb, w16, x17, {OPEN_SCOPES}+{KEPT_OPEN_AT}
    LEAVE

.irp routine, trace_entry, trace_awaiting_entry, trace_words, trace_arguments
ENTER_IN_SCOPE \routine
    b \routine\()_entered
.endr

.irp routine, trace_event, trace_awaited_return, trace_result, trace_awaited_result
ENTER_IN_SCOPE \routine
    FIND_SCOPE
    cbnz x30, \routine\()_entered
    BY_STACK str, xzr, {SCOPES}
    COUNT_SCOPE sub
    b \routine\()_entered
.endr

.text
