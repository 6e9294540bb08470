// The routines that stubs call. Each gets its site's argument in w16, and may change only x16 and x30.
//
// All start with ENTER, after which x17 has the thread's block, x30 is free, and the stack is as `abi` describes it for
// the tool's library. The hot ones use only instructions that leave the flags alone.
// informer steps a thread out of the code from `stepped_start` to `stepped_end`. Anywhere else in the runtime it
// sets `held` and lets the thread run on to the poll that follows.

.arch armv8-a+sve+memtag
.section .text.routines, "ax"
.hidden __ehdr_start
.set process, __ehdr_start - {PAGE}
.set threads, process - {THREADS_BELOW}
.set site, {FRAME} + 16         // How far the site's stack pointer is above a routine's.
.set programs_x16, 16
.set programs_x30, 24
.set streaming, 63           // A bit of x17 in a system call.

.macro TEST_GATE closed
    ldr x30, process + {GATE}
    ldr w30, [x30]
    tbnz w30, #{CLOSED_BIT}, \closed
.endm

.macro FIND_BLOCK none
    mrs x17, tpidr_el0
    ubfx x17, x17, #{HASH_SHIFT}, #{HASH_BITS}
    adr x30, threads + {ALONE}
    ldr x17, [x30, x17, lsl #3]
    cbnz x17, .Lfound\@
    bl search_chain
    cbz x17, \none
.Lfound\@:
.endm

.macro ENTER name
.p2align 4
\name:
    stp x17, x30, [sp, #-16]!
    TEST_GATE leave
    FIND_BLOCK leave
\name\()_entered:
.endm

.macro LEAVE
    ldp x17, x30, [sp], #16
    ret
.endm

// A load or a store at a distance from a base that one instruction does not reach. It changes x30.
.macro FAR access, register, base, offset
    add x30, \base, #((\offset) >> 12), lsl #12
    \access \register, [x30, #((\offset) & 0xfff)]
.endm

// The same in a table of the block that goes by the low 16 bits of the site's stack pointer.
.macro BY_STACK access, register, table
    add x30, sp, #site
    add x30, x17, w30, uxth
    FAR \access, \register, x30, \table
.endm

// Leaves in x30 the address of a free unit. An event that finds no room, and may not wait, is dropped.
.macro CLAIM_UNIT
    ldrh w30, [x17, #{CURSOR}]
    cbnz w30, .Lclaimed\@
    bl open_segment_routine
    ldrh w30, [x17, #{CURSOR}]
    cbz w30, leave
.Lclaimed\@:
    ldr x30, [x17, #{CURSOR}]
    add x30, x17, x30
.endm

// x30 is just past the unit.
.macro COMMIT_UNIT
    sub x30, x30, x17
    stlr x30, [x17]
.endm

// Leaves the clock in x16.
.macro READ_TICKS
.if {KERNEL_CLOCK}
    str x30, [sp, #-16]!
    bl read_kernel_clock
    ldr x30, [sp], #16
.else
    mrs x16, cntvct_el0
.endif
.endm

// Stores the clock from x16. x30 is just past the unit.
.macro STORE_TICKS
    stur w16, [x30, #{LOWER_TICKS_AT} - {UNIT}]
    lsr x16, x16, #32
    sturh w16, [x30, #{UPPER_TICKS_AT} - {UNIT}]
.endm

// Fills a unit with the kind in w16, the site's stack pointer and the clock.
.macro FILL_EVENT
    CLAIM_UNIT
    str w16, [x30, #{KIND_AT}]
    add x16, sp, #site
    str x16, [x30], #{UNIT}
    READ_TICKS
    STORE_TICKS
.endm

.macro MARK_AWAITED
    add x30, sp, #site
    add x30, x17, w30, uxth
    str x16, [sp, #-16]!
    mov w16, #1
    FAR strb, w16, x30, {AWAITED}
    ldr x16, [sp], #16
.endm

// Goes on only if a traced function may end by a return with this stack pointer, which it then no longer does.
.macro TAKE_AWAITED
    BY_STACK ldrb, w30, {AWAITED}
    cbz w30, leave
    BY_STACK strb, wzr, {AWAITED}
.endm

.macro GO_ON_IN_RUST function
    adr x30, \function
    b call_rust
.endm

.macro RUST_ROUTINE name, function
    ENTER \name
    GO_ON_IN_RUST \function
.endm

// Stores the program's general registers and its stack pointer at this offset in the block. It changes x30.
.macro STORE_REGISTERS offset
    add x30, x17, #((\offset) >> 12), lsl #12
    add x30, x30, #((\offset) & 0xfff)
    stp x0, x1, [x30]
    stp x2, x3, [x30, #16]
    stp x4, x5, [x30, #32]
    stp x6, x7, [x30, #48]
    stp x8, x9, [x30, #64]
    stp x10, x11, [x30, #80]
    stp x12, x13, [x30, #96]
    stp x14, x15, [x30, #112]
    stp x18, x19, [x30, #144]
    stp x20, x21, [x30, #160]
    stp x22, x23, [x30, #176]
    stp x24, x25, [x30, #192]
    stp x26, x27, [x30, #208]
    stp x28, x29, [x30, #224]
    stp x0, x1, [sp, #-16]!
    ldr x0, [sp, #16 + programs_x16]
    ldr x1, [sp, #16]
    stp x0, x1, [x30, #128]
    ldr x0, [sp, #16 + programs_x30]
    add x1, sp, #16 + site
    stp x0, x1, [x30, #240]
    ldp x0, x1, [sp], #16
.endm

// A function that is `svc`, but keeps the parts of the scalable registers that the kernel clears. It changes only x0.
.macro SYSTEM_CALL name
\name:
    str x17, [sp, #-16]!
    ldr w17, process + {HAS_STREAMING_VECTORS}
    cbz w17, 2f
    mrs x17, s3_3_c4_c2_2       // svcr
    tbz x17, #0, 2f
// The kernel ends the streaming mode, and a change of mode resets the status. That mode has no first-fault register.
    mrs x17, fpsr
    orr x17, x17, #1 << streaming
    b 1f
2:  ldr w17, process + {HAS_SCALABLE_VECTORS}
    cbnz w17, 1f
    ldr x17, [sp], #16
    svc #0
    ret
1:  addvl sp, sp, #-3
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    str p\n, [sp, #\n, mul vl]
.endr
    tbnz x17, #streaming, 3f
    rdffr p0.b
    str p0, [sp, #16, mul vl]
3:  addvl sp, sp, #-32
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    str z\n, [sp, #\n, mul vl]
.endr
    svc #0
    tbz x17, #streaming, 4f
    .inst 0xd503437f            // smstart sm
4:
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    ldr z\n, [sp, #\n, mul vl]
.endr
    addvl sp, sp, #16
    addvl sp, sp, #16
    tbnz x17, #streaming, 5f
    ldr p0, [sp, #16, mul vl]
    wrffr p0.b
    b 6f
5:  mov w17, w17
    msr fpsr, x17
6:
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    ldr p\n, [sp, #\n, mul vl]
.endr
    addvl sp, sp, #3
    ldr x17, [sp], #16
    ret
.endm

.globl stepped_start
.p2align 4
stepped_start:

// The entry of a function that may end in untraced code.
ENTER trace_awaiting_entry
    MARK_AWAITED
    b trace_entry_entered

ENTER trace_entry
    FILL_EVENT
peek_return_address:
    ldr x16, [sp, #programs_x30]
peeked_return_address:
    sturb w16, [x30, #{DETAIL_AT} - {UNIT}]
    COMMIT_UNIT
leave:
    LEAVE

ENTER count
    add x30, x17, w16, uxtw #3
    ldr x16, [x30]
    add x16, x16, #1
    str x16, [x30]
    LEAVE

// A return in untraced code, which counts only if a traced function may have jumped there.
ENTER trace_awaited_return
    TAKE_AWAITED
    b trace_event_entered

// Records the argument as the kind, with the stack pointer and the clock.
ENTER trace_event
    FILL_EVENT
    COMMIT_UNIT
    LEAVE

// The call of a -finstrument-functions hook.
ENTER trace_hook
    CLAIM_UNIT
    str x0, [x30], #{UNIT}
    stur w16, [x30, #{LOWER_TICKS_AT} - {UNIT}]
    mov w16, #{HOOK_ARGUMENT}
    stur w16, [x30, #{KIND_AT} - {UNIT}]
    COMMIT_UNIT
    mov w16, #{HOOK}
    b trace_event_entered

// These two stand around each site that --max-overhead may switch off, and time a hit now and then.
ENTER meter_start
    ldr w16, [x17, #{COUNTDOWN}]
    cbz w16, 1f
    sub w16, w16, #1
    str w16, [x17, #{COUNTDOWN}]
    LEAVE
1:  mov w16, #1
    str w16, [x17, #{TIMING}]
    isb
    READ_TICKS
    str w16, [x17, #{TIMED_SINCE}]
    LEAVE

ENTER meter_stop
    ldr w30, [x17, #{TIMING}]
    cbz w30, leave
    stp x0, x1, [sp, #-16]!
    mov w1, w16
    isb
    READ_TICKS
    ldr w0, [x17, #{TIMED_SINCE}]
    sub w0, w16, w0
    orr x0, x0, x1, lsl #32
    and w16, w16, #0xff
    str w16, [x17, #{COUNTDOWN}]
    str wzr, [x17, #{TIMING}]
    ldr w16, [x17, #{TIMED}]
    add x30, x17, w16, uxtb #3
    str x0, [x30, #{TIMINGS}]
    add w16, w16, #1
    add x30, x17, #{TIMED}
    stlr w16, [x30]
    ldp x0, x1, [sp], #16
    LEAVE

RUST_ROUTINE modules_changed, {modules_changed}
RUST_ROUTINE after_system_call, {after_system_call}
RUST_ROUTINE trace_after_write, {after_write}
RUST_ROUTINE trace_after_print, {after_print}
RUST_ROUTINE after_mapping, {after_mapping}

// At `layout::kept_argument`.
.macro KEEP_FIRST_ARGUMENT
    BY_STACK str, x0, {AWAITED}+8
.endm

ENTER keep_first_argument
    KEEP_FIRST_ARGUMENT
    LEAVE

ENTER before_system_call
    KEEP_FIRST_ARGUMENT
    STORE_REGISTERS {CALL_REGISTERS}
    GO_ON_IN_RUST {before_system_call}

ENTER before_thread_pointer
    STORE_REGISTERS {CALL_REGISTERS}
    GO_ON_IN_RUST {before_thread_pointer}

before_mapping:
    stp x17, x30, [sp, #-16]!
    ldr x30, process + {READABLE}
    cbz x30, leave
    ldr w17, [x30, #{IS_IN_USE}]
    cbz w17, leave
    TEST_GATE 1f
    FIND_BLOCK 1f
    GO_ON_IN_RUST {before_mapping}
// With the gate closed no read begins, but one may be under way. The thread may have no block of its own.
1:  str x0, [sp, #-16]!
    dmb ish
    ldr x30, process + {READABLE}
    mov x17, #{READERS} * {READER_SIZE}
    mov w16, #1 << 24
2:  add x0, x30, x17
    add x0, x0, #{FIRST_READER} - {READER_SIZE}
    ldar x0, [x0]
    cbz x0, 3f
    yield
    sub w16, w16, #1
    cbnz w16, 2b
    b 4f
3:  sub x17, x17, #{READER_SIZE}
    cbnz x17, 2b
4:  str wzr, [x30, #{IS_IN_USE}]
    ldr x0, [sp], #16
    LEAVE

// A patch is one instruction, so no handler returns into the middle of one, and no site calls this.
before_signal_return:
    ret

// Leaves in x17 the block of a thread that shares its place in the table, or 0. `abi::threads` has the protocol.
search_chain:
    stp x0, x8, [sp, #-64]!
    stp x1, x2, [sp, #16]
    stp x3, x4, [sp, #32]
    stp x5, x30, [sp, #48]
    mrs x1, tpidr_el0
    mov x0, #0                  // The thread's id, once it is needed.
    adr x2, threads
1:  ldar x3, [x2]
    ubfx x17, x1, #{HASH_SHIFT}, #{HASH_BITS}
    adr x4, threads + {CHAINS}
    ldr x17, [x4, x17, lsl #3]
    cbz x17, 6f
2:  cbz x17, 4f
    ldr x4, [x17, #{KEY}]
    ldr w5, [x17, #{SHARER}]
    ldr x30, [x17, #{NEXT}]
    dmb ishld
    ldr x8, [x2]
    eor x8, x8, x3
    cbnz x8, 1b
    eor x4, x4, x1
    cbnz x4, 3f
    cbz w5, 4f
    cbnz x0, 5f
    ldr w8, process + {SANDBOXED}
    cbnz w8, 3f
    mov x4, x30
    mov x8, #{GETTID}
    bl stepped_system_call
    mov x30, x4
5:  eor w5, w5, w0
    cbz w5, 4f
3:  mov x17, x30
    b 2b
4:  ldp x5, x30, [sp, #48]
    ldp x3, x4, [sp, #32]
    ldp x1, x2, [sp, #16]
    ldp x0, x8, [sp], #64
    ret
6:  ldr w8, process + {SANDBOXED}
    cbnz w8, 4b
    mov x8, #{GETTID}
    bl stepped_system_call
    orr x0, x0, x1, lsl #32
    ldr x2, process + {CONTROL}
    add x2, x2, #{UNLISTED}
    mov x3, #{MOST_UNLISTED}
7:  ldr x4, [x2], #16
    eor x4, x4, x0
    cbz x4, 8f
    sub x3, x3, #1
    cbnz x3, 7b
    b 4b
8:  ldur x17, [x2, #-8]
    b 4b

SYSTEM_CALL stepped_system_call

.if {KERNEL_CLOCK}
// Not through the vDSO, where a signal would be taken for one in the program's own code.
read_kernel_clock:
    stp x0, x1, [sp, #-48]!
    stp x8, x30, [sp, #16]
    mov x8, #{CLOCK_GETTIME}
    mov x0, #1                  // CLOCK_MONOTONIC
    add x1, sp, #32
    bl stepped_system_call
    ldp x0, x1, [sp, #32]
    movz x8, #(1000000000 & 0xffff)
    movk x8, #(1000000000 >> 16), lsl #16
    madd x16, x0, x8, x1
    ldp x8, x30, [sp, #16]
    ldp x0, x1, [sp], #48
    ret
.endif

// Goes on in code that ends at `poll`.
.irp routine, heap_enter, heap_malloc, heap_free, heap_malloc_in_context, heap_free_in_context, heap_leave
ENTER \routine
    b \routine\()_polled
.endr

// Calls the function in x30. It keeps x16 and x17, and leaves the `Registers` at the stack pointer for `between`, which
// sets the arguments. Compiled code uses no vector register.
.macro CALL_RUST between
    stp x0, x1, [sp, #-176]!
    stp x2, x3, [sp, #16]
    stp x4, x5, [sp, #32]
    stp x6, x7, [sp, #48]
    stp x8, x9, [sp, #64]
    stp x10, x11, [sp, #80]
    stp x12, x13, [sp, #96]
    stp x14, x15, [sp, #112]
    stp x16, x17, [sp, #128]
    stp x18, x29, [sp, #144]
    mrs x0, nzcv
    str x0, [sp, #160]
// It reads the program's memory by addresses that have lost their tags.
    ldr w0, process + {HAS_MEMORY_TAGS}
    cbz w0, .Lunchecked\@
    mrs x0, tco
    str x0, [sp, #168]
    msr tco, #1
.Lunchecked\@:
    mov x1, x17
    adr x2, process
    \between
    blr x30
    ldr w0, process + {HAS_MEMORY_TAGS}
    cbz w0, .Lrestored\@
    ldr x0, [sp, #168]
    msr tco, x0
.Lrestored\@:
    ldr x0, [sp, #160]
    msr nzcv, x0
    ldp x18, x29, [sp, #144]
    ldp x16, x17, [sp, #128]
    ldp x14, x15, [sp, #112]
    ldp x12, x13, [sp, #96]
    ldp x10, x11, [sp, #80]
    ldp x8, x9, [sp, #64]
    ldp x6, x7, [sp, #48]
    ldp x4, x5, [sp, #32]
    ldp x2, x3, [sp, #16]
    ldp x0, x1, [sp], #176
.endm

.macro WITH_REGISTERS
    mov x0, sp
.endm

// Its caller has passed the gate, and needs the room whatever has happened since.
open_segment_routine:
    stp x17, x30, [sp, #-16]!
    adr x30, {open_segment}
call_rust:
    CALL_RUST WITH_REGISTERS
poll:
    ldr w30, [x17, #{HELD}]
    cbz w30, leave
    bl release_signals
    LEAVE

// Calls the code at the argument's offset in the tool's library.
ENTER call_library
    ldr x30, process + {LIBRARY}
    add x30, x30, w16, uxtw
    blr x30
    ldr w30, [x17, #{HELD}]
    cbnz w30, poll
    LEAVE

// Unblocks the signals that informer has held, so that the thread stops again at `released_signals`. It keeps x16.
release_signals:
    stp x17, x30, [sp, #-64]!
    stp x0, x1, [sp, #16]
    stp x2, x3, [sp, #32]
    str x8, [sp, #48]
    FIND_BLOCK released_signals
    ldr w0, process + {SANDBOXED}
    ldr w1, process + {HAS_SCALABLE_VECTORS}
    ldr w2, process + {HAS_STREAMING_VECTORS}
    orr w0, w0, w1
    orr w0, w0, w2
    cbz w0, unblock_signals
// A filter may forbid the call, and a signal must not come between it and the restoring of scalable registers. So
// informer unblocks them, unless it is gone.
await_release:
    yield
    ldr w0, [x17, #{HELD}]      // A poll that ran in a copy has seen the hold of that one step.
    cbz w0, released_signals
    ldr x0, process + {CONTROL}
    ldr w0, [x0]
    ubfx w0, w0, #0, #{CLOSED_BIT} // A gate that is closed keeps informer's id for as long as that is there.
    cbz w0, unblock_signals
    ldr w0, [x17, #{ABANDONED}]
    cbz w0, await_release
unblock_signals:
    str wzr, [x17, #{HELD}]
    mov x0, #2                  // SIG_SETMASK
    add x1, x17, #{SIGNAL_MASK}
    mov x2, #0
    mov x3, #8
    mov x8, #{SIGPROCMASK}
    bl stepped_system_call
released_signals:
    ldr x8, [sp, #48]
    ldp x2, x3, [sp, #32]
    ldp x0, x1, [sp, #16]
    ldp x17, x30, [sp], #64
    ret

// aarch64_values.s and aarch64_scopes.s go on here.
.subsection 2
stepped_end:

.globl system_call
.hidden system_call
SYSTEM_CALL system_call

// For the tool's library, which passes five arguments.
walk_stack:
    stp x17, x30, [sp, #-16]!
    mov x5, x17
    bl {walk_stack}
    LEAVE

// The same with four.
read_plainly:
    stp x17, x30, [sp, #-16]!
    mov x4, x17
    adr x5, process
    bl {read_plainly}
    LEAVE

// Replaces x0 with the word there, unless the gate is closed, which leaves 0 in x1.
.globl load_if_open
.hidden load_if_open
load_if_open:
    ldr x1, process + {GATE}
    ldar w1, [x1]
    tbnz w1, #{CLOSED_BIT}, 1f
    ldr x0, [x0]
    mov x1, #1
    ret
1:  mov x1, #0
    ret

// The routines of `heap`, with the common cases in assembly. They change the flags, which no call or return keeps.

// Leaves x30 at the page of the block that has the tool's state.
.macro STATE
    add x30, x17, #({TOOL_AREA} >> 12), lsl #12
.endm

// Opens an outermost call that is not awaited.
.macro OPEN_CALL
    FAR ldr, x30, x17, {CALL_STACK}
    cbnz x30, heap_enter_polled
    STATE
    str w16, [x30, #{CALL_SHAPE} - {TOOL_AREA}]
    str wzr, [x30, #{CALL_AWAITED} - {TOOL_AREA}]
    add x16, sp, #site
    str x16, [x30, #{CALL_STACK} - {TOOL_AREA}]
    ldr x30, [sp, #programs_x30]
    hint #7                     // xpaclri
    and x16, x30, #{ADDRESS_MASK}
    STATE
    str x16, [x30, #{CALL_RETURN} - {TOOL_AREA}]
.endm

heap_enter_polled:
    GO_ON_IN_RUST {heap_enter}

// For a function that has the size in this register.
.macro MALLOC name, size
\name:
    OPEN_CALL
    str \size, [x30, #{CALL_SIZE} - {TOOL_AREA}]
    str xzr, [x30, #{CALL_RELEASED} - {TOOL_AREA}]
    ldr x16, [x30, #{GAP} - {TOOL_AREA}]
    subs x16, x16, \size
    sub x16, x16, #1
    str x16, [x30, #{GAP} - {TOOL_AREA}]
    b.hi poll
    mov w16, #1
    str w16, [x30, #{CALL_AWAITED} - {TOOL_AREA}]
    b poll
.endm

MALLOC heap_malloc_polled, x0
MALLOC heap_malloc_in_context_polled, x1

// For a function that only releases the block in this register.
.macro FREE name, block
\name:
    OPEN_CALL
    and x16, \block, #{ADDRESS_MASK}
    str x16, [x30, #{CALL_RELEASED} - {TOOL_AREA}]
    cbz x16, poll
    ldr x16, [x30, #{SAMPLE} - {TOOL_AREA}]
    cbz x16, 1f
    lsr x16, \block, #4
    and x16, x16, #{FILTER_MASK}
    ldr x30, [x17, #{REGION}]
    ldr x16, [x30, x16, lsl #3]
    cbz x16, poll
    STATE
1:  ldr x16, [x30, #{RELEASE_STACKS} - {TOOL_AREA}]
    cbnz x16, 2f
    ldr x16, [x30, #{IS_THREADED} - {TOOL_AREA}]
    cbnz x16, 2f
    ldr w16, [x17, #{CURSOR}]
    neg w16, w16
    and w16, w16, #0xffff
    cmp w16, #2 * {UNIT}
    b.lo 2f                     // The record needs a new segment.
    stp x0, x1, [sp, #-16]!
    mov x16, \block
    ldr x0, [x30, #{CALL_RETURN} - {TOOL_AREA}]
    ldr w1, [x30, #{CALL_SHAPE} - {TOOL_AREA}]
    ldr x30, [x17, #{CURSOR}]
    add x30, x17, x30
    str x16, [x30], #{UNIT}
    READ_TICKS
    STORE_TICKS
    mov w16, #{RELEASED}
    stur w16, [x30, #{KIND_AT} - {UNIT}]
    stp x0, x1, [x30], #{UNIT}
    COMMIT_UNIT
    ldp x0, x1, [sp], #16
    b poll
2:  FAR ldr, w16, x17, {CALL_SHAPE}
    GO_ON_IN_RUST {heap_release}
.endm

FREE heap_free_polled, x0
FREE heap_free_in_context_polled, x1

// A return that may end the innermost open call.
heap_leave_polled:
    FAR ldr, x30, x17, {CALL_STACK}
    cbz x30, poll
    sub x30, x30, #site
    cmp sp, x30
    b.lo poll
    b.hi 1f
    FAR ldr, w30, x17, {CALL_AWAITED}
    cbnz w30, 1f
    FAR str, xzr, x17, {CALL_STACK}
    b poll
1:  GO_ON_IN_RUST {heap_leave}

// What compiled code expects of a C library.
.globl memcpy, memset
memcpy:
    mov x3, x0
// informer skips a fault here, which leaves the rest uncopied.
copy_bytes:
    subs x2, x2, #8
    b.lo 1f
    ldr x4, [x1], #8
    str x4, [x3], #8
    b copy_bytes
1:  adds x2, x2, #8
    b.eq copied_bytes
2:  ldrb w4, [x1], #1
    strb w4, [x3], #1
    subs x2, x2, #1
    b.ne 2b
copied_bytes:
    ret

memset:
    and x1, x1, #0xff
    mov x3, #0x0101010101010101
    mul x1, x1, x3
1:  cmp x2, #8
    b.lo 2f
    sub x2, x2, #8
    str x1, [x0, x2]
    b 1b
2:  cbz x2, 3f
    sub x2, x2, #1
    strb w1, [x0, x2]
    b 2b
3:  ret

.text
