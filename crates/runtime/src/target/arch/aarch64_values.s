// The routines for arguments, results and library calls. They go among the stepped routines, and change no flag.
//
// A call leaves the stack pointer as it is, so the routines for a site on a call, or just after it, which end in `_outer`,
// are those of the callee.

.section .text.routines, "ax"
.subsection 1

// Records one register, or gives up if the ring is full.
.macro RECORD_WORD register
    CLAIM_UNIT
    str \register, [x30], #{UNIT}
    str x16, [sp, #-16]!
    mov w16, #{WORD}
    stur w16, [x30, #{KIND_AT} - {UNIT}]
    ldr x16, [sp], #16
    COMMIT_UNIT
.endm

.macro GO_ON_WITH_STATE function
    STORE_REGISTERS {REGISTERS}
    adr x30, \function
    b call_with_state
.endm

// Records as many of the argument registers as the site's argument says.
ENTER trace_words
.irp register, x0, x1, x2, x3, x4, x5, x6, x7
    RECORD_WORD \register
    sub w16, w16, #1
    cbz w16, leave
.endr
    LEAVE

// The argument is a recipe.
ENTER trace_arguments
    GO_ON_WITH_STATE {take_arguments}
.set trace_arguments_outer, trace_arguments

// The argument is the kind, with the low byte of the return address above it.
ENTER trace_library_call_outer
    MARK_AWAITED
    b trace_event_entered

// A tail call that is made only on a condition.
.balign {CONDITION_STRIDE}
trace_library_jump_if:
.irp condition, eq, ne, hs, lo, mi, pl, vs, vc, hi, ls, ge, lt, gt, le, al, nv
.balign {CONDITION_STRIDE}
    b.\condition trace_awaiting_entry
    ret
.endr

// As `trace_awaited_return`. The first of a library's return and the site after its call records the end.
ENTER trace_awaited_result
    TAKE_AWAITED
    b 1f
.set trace_awaited_result_outer, trace_awaited_result

// The argument is the recipe for the function's own result, or 0. Without one, and unless one awaits the return, it
// records x0.
ENTER trace_result
    cbnz w16, 2f
1:  BY_STACK ldr, w30, {AWAITED_RESULTS}
    cbnz w30, 2f
    RECORD_WORD x0
    mov w16, #{RETURN}
    b trace_event_entered
2:  GO_ON_WITH_STATE {take_result}

// Before a system call that may make memory unreadable.
ENTER trace_memory_change
    ldr x30, [x17, #{REGION}]
    ldr x16, [x30, #{MEMORY_CHANGES}]
    add x16, x16, #1
    str x16, [x30, #{MEMORY_CHANGES}]
    LEAVE

RUST_ROUTINE trace_after_open, {after_open}
RUST_ROUTINE trace_before_close, {before_close}
RUST_ROUTINE trace_before_format, {before_format}
RUST_ROUTINE trace_after_format, {after_format}

.subsection 3

.macro WITH_STATE
    add x0, x17, #({TOOL_AREA} >> 12), lsl #12
    mov w3, w16
    stp q0, q1, [x0, #{VECTORS} - {TOOL_AREA}]
    stp q2, q3, [x0, #{VECTORS} - {TOOL_AREA} + 32]
    stp q4, q5, [x0, #{VECTORS} - {TOOL_AREA} + 64]
    stp q6, q7, [x0, #{VECTORS} - {TOOL_AREA} + 96]
.endm

// Calls the function in x30 with the `State`, the block, the process page and the site's argument.
call_with_state:
    CALL_RUST WITH_STATE
    b poll

.text
