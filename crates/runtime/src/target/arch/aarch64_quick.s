// The commonest routines as templates, which `patch` copies into the stubs in place of a call. Nothing runs them here.
//
// A literal load of itself stands for the site's argument or for the address of `Table::alone`, and a branch to itself for
// the call of the ordinary routine. They test no gate: informer empties that table as it closes one. If it dies, they
// go on to the end of the segment.

.section .text.routines, "ax"
.subsection 4

.macro QUICK_BLOCK
    mrs x16, tpidr_el0
    ubfx x16, x16, #{HASH_SHIFT}, #{HASH_BITS}
    ldr x17, .
    ldr x17, [x17, x16, lsl #3]
    cbz x17, .
.endm

count_quick:
    stp x16, x17, [sp, #-{FRAME}]!
    QUICK_BLOCK
    ldr w16, .
    add x17, x17, w16, uxtw #3
    ldr x16, [x17]
    add x16, x16, #1
    str x16, [x17]
    ldp x16, x17, [sp], #{FRAME}
count_quick_end:

.macro QUICK_EVENT name, is_entry
\name\()_quick:
    stp x16, x17, [sp, #-{FRAME}]!
    stp x14, x15, [sp, #16]
    QUICK_BLOCK
    ldr x15, [x17, #{CURSOR}]
    and x16, x15, #0xffff
    cbz x16, .
    add x15, x17, x15
    add x14, sp, #{FRAME}
    str x14, [x15], #{UNIT}
    mrs x16, cntvct_el0
    ldr w14, .
    stp w16, w14, [x15, #{LOWER_TICKS_AT} - {UNIT}]
    lsr x16, x16, #32
    sturh w16, [x15, #{UPPER_TICKS_AT} - {UNIT}]
.if \is_entry
    sturb w30, [x15, #{DETAIL_AT} - {UNIT}]
.endif
    sub x15, x15, x17
    stlr x15, [x17]
    ldp x14, x15, [sp, #16]
    ldp x16, x17, [sp], #{FRAME}
\name\()_quick_end:
.endm

.if {KIND_AT} - {LOWER_TICKS_AT} - 4
.error "one store writes the lower ticks and the kind"
.endif

.if !{KERNEL_CLOCK}
QUICK_EVENT trace_entry, 1
QUICK_EVENT trace_event, 0
.endif

.text
