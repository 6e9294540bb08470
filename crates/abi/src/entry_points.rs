//! The places in the runtime that informer knows. Each architecture's assembly defines every label.
//!
//! An entry point may also have a template for stubs to run in place of the call, from `LABEL_quick` to `LABEL_quick_end`.

/// The routines of `EntryPoint::LibraryJumpIf` follow its label at this distance.
pub const CONDITION_STRIDE: u32 = 8;

macro_rules! labels {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident $(($field:ty))? = $label:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_doc])* $variant $(($field))?,)*
        }

        impl $name {
            /// In the order of the variants.
            pub const LABELS: &[&str] = &[$($label),*];

            /// Its place in `LABELS`.
            pub fn number(self) -> usize {
                enum Number { $($variant,)* }
                match self { $(Self::$variant { .. } => Number::$variant as usize,)* }
            }
        }
    };
}

labels! {
    /// A routine that a site can call. Each keeps every register, and does nothing once the gate is closed.
    EntryPoint {
        /// Writes a unit into the ring. Its kind is the site's argument, and its value the stack pointer.
        Event = "trace_event",
        /// As `Event`, at a function's entry. The unit's detail is the low byte of the return address.
        Entry = "trace_entry",
        /// As `Entry`, for a function that may end in code with no sites. It marks its stack pointer as awaited.
        AwaitingEntry = "trace_awaiting_entry",
        /// As `Event`, at a return, and only if the stack pointer is awaited.
        AwaitedReturn = "trace_awaited_return",
        /// Before a call of a `-finstrument-functions` hook.
        Hook = "trace_hook",
        /// Records as many argument registers as the site's argument says.
        Words = "trace_words",
        /// Records a function's arguments by the recipe that the site's argument names.
        Arguments = "trace_arguments",
        /// The same from a site on the call.
        ArgumentsOfCall = "trace_arguments_outer",
        /// Records a return with its result. The argument is a recipe, or 0.
        Result = "trace_result",
        /// As `AwaitedReturn`, with the result.
        AwaitedResult = "trace_awaited_result",
        /// The same from a site after the call.
        AwaitedResultOfCall = "trace_awaited_result_outer",
        /// As `AwaitingEntry`, from a site on a call. The argument has the return address's low byte above the kind.
        LibraryCall = "trace_library_call_outer",
        /// As `AwaitingEntry`, from a site on a conditional jump, by the number that encodes its condition.
        LibraryJumpIf(u8) = "trace_library_jump_if",
        /// At the entry of a function whose calls a filter needs to see. The scope lasts until that call returns.
        OpenScope = "trace_open_scope",
        /// Where control may come to be within a scope that this thread has not seen open.
        KeepScopeOpen = "trace_keep_scope_open",
        /// These do nothing outside a scope. Those for returns also close one.
        EntryInScope = "trace_entry_in_scope",
        AwaitingEntryInScope = "trace_awaiting_entry_in_scope",
        WordsInScope = "trace_words_in_scope",
        ArgumentsInScope = "trace_arguments_in_scope",
        ReturnInScope = "trace_event_in_scope",
        AwaitedReturnInScope = "trace_awaited_return_in_scope",
        ResultInScope = "trace_result_in_scope",
        AwaitedResultInScope = "trace_awaited_result_in_scope",
        /// Before a system call that may make memory unreadable.
        MemoryChange = "trace_memory_change",
        /// Before a system call whose result replaces its first argument, if a routine after the call needs that.
        KeepFirstArgument = "keep_first_argument",
        /// Copies what a system call has written to an output or a log. The argument is the call's number.
        AfterWrite = "trace_after_write",
        /// Copies what is new in the buffers of the C library's streams.
        AfterPrint = "trace_after_print",
        /// At the return of `fopen` and its like. The argument is a `Libc`.
        AfterOpen = "trace_after_open",
        /// At the entry of `fclose` and its like. The argument says which of theirs is the `FILE`.
        BeforeClose = "trace_before_close",
        /// Before the call in which `syslog` formats its message.
        BeforeFormat = "trace_before_format",
        /// After that call. The argument is a `Formatter`.
        AfterFormat = "trace_after_format",
        /// At the entry of an allocator's function. The argument is its `Shape`.
        AllocatorEnter = "heap_enter",
        /// A quicker `AllocatorEnter` for the shape of `malloc`.
        Malloc = "heap_malloc",
        /// The same for `free`.
        Free = "heap_free",
        /// The same two for functions that take a context first.
        MallocInContext = "heap_malloc_in_context",
        FreeInContext = "heap_free_in_context",
        /// At an exit of an allocator's function. With the argument 1, the result is the next function's first argument.
        AllocatorLeave = "heap_leave",
        /// Adds 1 to the word of the thread's block whose place is the argument.
        Count = "count",
        /// Calls the tool's own code, at the offset in its library that is the argument.
        CallLibrary = "call_library",
        /// Waits until informer has looked at the process's modules again.
        ModulesChanged = "modules_changed",
        /// The rest are the engine's own.
        BeforeSystemCall = "before_system_call",
        AfterSystemCall = "after_system_call",
        BeforeThreadPointer = "before_thread_pointer",
        BeforeMapping = "before_mapping",
        AfterMapping = "after_mapping",
        BeforeSignalReturn = "before_signal_return",
        MeterStart = "meter_start",
        MeterStop = "meter_stop",
    }
}

labels! {
    /// A place that tells informer what a stopped thread is doing, or to which informer or its code sends it.
    Landmark {
        /// The code out of which a thread is stepped before a signal's handler runs.
        SteppedStart = "stepped_start",
        SteppedEnd = "stepped_end",
        /// The parts of the routine with which a held thread unblocks its signals.
        ReleaseSignals = "release_signals",
        AwaitRelease = "await_release",
        UnblockSignals = "unblock_signals",
        ReleasedSignals = "released_signals",
        /// Reads that may fault, each with the place at which the thread then goes on.
        PeekReturnAddress = "peek_return_address",
        PeekedReturnAddress = "peeked_return_address",
        CopyBytes = "copy_bytes",
        CopiedBytes = "copied_bytes",
        /// A function that makes a system call and changes nothing else, not even in the vector registers.
        SystemCall = "system_call",
        /// What the tool's library calls for `ustack`.
        WalkStack = "walk_stack",
        /// What it calls before it asks the kernel for a read. It needs `Needs::plain_reads`.
        ReadPlainly = "read_plainly",
    }
}
