//! What a routine may call, and what each helper takes.

/// The kernel's results for a failed helper.
pub(crate) const ENOENT: i32 = -2;
pub(crate) const FULL: i32 = -7;
pub(crate) const EAGAIN: i32 = -11;
pub(crate) const EFAULT: i32 = -14;
pub(crate) const EEXIST: i32 = -17;
pub(crate) const EINVAL: i32 = -22;

/// What `Cpu` gives if it needs a system call and the thread may make none. No result is larger.
pub const UNKNOWN_PROCESSOR: u32 = 4095;
/// Whether `Helper::Cpu` takes a system call, which a seccomp filter may forbid.
pub const MAY_LACK_PROCESSOR: bool = <abi::arch::Native as abi::arch::Abi>::ASKS_KERNEL_FOR_PROCESSOR;

/// `BPF_NOEXIST` and `BPF_EXIST`.
pub(crate) const ONLY_NEW: i32 = 1;
pub(crate) const ONLY_OLD: i32 = 2;

/// The first group behaves as the kernel's helpers do. The rest serve the script compiler and the lifter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Helper {
    Lookup,
    Update,
    Delete,
    ForEach,
    Repeat,
    Read,
    /// Unlike the kernel's, this one also zeroes what follows the string.
    ReadString,
    CompareStrings,
    Clock,
    Random,
    Cpu,
    PidTid,
    UidGid,
    Name,
    Output,
    PerfOutput,
    Reserve,
    Submit,
    Discard,
    /// `(context, to, size)`: the return addresses on the stack. Gives their size, and zeroes the rest.
    Stack,
    /// The address of the site.
    Address,
    /// The number that the site was given when it was attached.
    Cookie,

    /// `(map, key)`: the key's value, added as zeros if need be. Null if the map is full.
    Entry,
    /// `(map)`: how many keys it holds.
    Length,
    /// `(to, size, from)`
    Copy,
    /// `(to, size)`
    Zero,
    /// `(left, size, right)`: zero if the bytes are equal.
    Differ,
    /// `(text, size)`: zeroes all that follows the first zero byte.
    Terminate,
    /// The number of the process's set of modules, by which informer later names an address.
    Image,
    /// `(file)`: what the process adds to the addresses of a probed file.
    Bias,
    /// Whether a routine has called `exit`. With a non-zero argument, this one does.
    Stopped,
    /// Why the last `Stack` went no further, as a `StackEnd`.
    StackEnd,
    /// The id of the process's parent, or 0 if the thread may make no system call.
    Parent,
    /// What the thread finds its thread-local variables by, or 0 if that cannot be asked.
    ThreadPointer,
    /// `(number)`: the low word of one of the first 16 vector registers. Adding 16 gives its second word.
    Vector,
    /// `(detail)`: a `watch::Detail` of a watchpoint's hit.
    Hit,
    /// `(to, size)`: what the watched bytes were before the hit. Gives 0, or a negative errno and zeros.
    OldValue,
    /// `(to, size, descriptor)`: the path of an open file, and zeros after it. Gives its length, or a negative errno.
    DescriptorPath,
    /// `(to, size, from)`: `Copy` for bytes that may overlap. Gives 0.
    Move,
    /// `(to, size, from)`: the verifier makes it a `Move` if the source is the routine's own, and else a `Read`.
    Gather,
    /// `(to, size, word)`: repeats the word's bytes.
    Fill,
}

/// What the verifier demands of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Argument {
    Number,
    /// Any initialised value.
    Anything,
    /// An address to read in a way that cannot fault. It may be one of the routine's own.
    Address,
    Context,
    /// An array or a hash map.
    Table,
    WritableTable,
    WritableHash,
    Ring,
    Key,
    Value,
    /// Memory that the helper reads, of the size in the given argument.
    Input(usize),
    /// Memory that the helper fills.
    Output(usize),
    /// Memory that the helper reads and changes.
    Changed(usize),
    /// A zero-terminated string in read-only data.
    ConstantText,
    Record,
    Callback,
}

impl Helper {
    pub(crate) fn arguments(self) -> &'static [Argument] {
        use Argument::*;
        match self {
            Self::Lookup => &[Table, Key],
            Self::Update => &[WritableTable, Key, Value, Number],
            Self::Delete => &[WritableTable, Key],
            Self::Entry => &[WritableHash, Key],
            Self::Length => &[WritableHash],
            Self::ForEach => &[Table, Callback, Anything, Number],
            Self::Repeat => &[Number, Callback, Anything, Number],
            Self::Read | Self::ReadString | Self::Gather => &[Output(1), Number, Address],
            Self::CompareStrings => &[Input(1), Number, ConstantText],
            Self::Clock | Self::Random | Self::Cpu | Self::PidTid | Self::UidGid | Self::Image | Self::Cookie => &[],
            Self::StackEnd | Self::Parent | Self::ThreadPointer => &[],
            Self::Name | Self::Zero | Self::OldValue => &[Output(1), Number],
            Self::Output => &[Ring, Input(2), Number],
            Self::PerfOutput => &[Context, Ring, Number, Input(4), Number],
            Self::Reserve => &[Ring, Number],
            Self::Submit | Self::Discard => &[Record],
            Self::Stack => &[Context, Output(2), Number],
            Self::Address => &[Context],
            Self::Copy | Self::Move => &[Output(1), Number, Input(1)],
            Self::Fill => &[Output(1), Number, Anything],
            Self::DescriptorPath => &[Output(1), Number, Number],
            Self::Differ => &[Input(1), Number, Input(1)],
            Self::Terminate => &[Changed(1), Number],
            Self::Bias | Self::Stopped | Self::Vector | Self::Hit => &[Number],
        }
    }

    /// The helper that has this number in the kernel's `enum bpf_func_id`, or why there is none.
    pub(crate) fn numbered(number: i32) -> Result<Self, (String, &'static str)> {
        let changes = |name: &str| Err((format!("`{name}` would change the target"), "a routine only observes"));
        let refused = |name: &str, why| Err((format!("`{name}` is not available"), why));
        Ok(match number {
            1 => Self::Lookup,
            2 => Self::Update,
            3 => Self::Delete,
            4 | 112 | 113 | 148 => Self::Read,
            5 | 125 | 160 => Self::Clock,
            7 => Self::Random,
            8 => Self::Cpu,
            14 => Self::PidTid,
            15 => Self::UidGid,
            16 => Self::Name,
            25 => Self::PerfOutput,
            45 | 114 | 115 => Self::ReadString,
            67 => Self::Stack,
            130 => Self::Output,
            131 => Self::Reserve,
            132 => Self::Submit,
            133 => Self::Discard,
            164 => Self::ForEach,
            173 => Self::Address,
            174 => Self::Cookie,
            181 => Self::Repeat,
            182 => Self::CompareStrings,
            36 => return changes("bpf_probe_write_user"),
            58 => return changes("bpf_override_return"),
            109 => return changes("bpf_send_signal"),
            117 => return changes("bpf_send_signal_thread"),
            12 => return refused("bpf_tail_call", "routines could recurse through it; call a function instead"),
            27 => return refused("bpf_get_stackid", "fill an array with bpf_get_stack, and use that as the key"),
            35 | 158 => return refused("bpf_get_current_task", "routines run in the target, not in the kernel"),
            93 | 94 => return refused("bpf_spin_lock", "waiting for a lock has no bound; use atomic operations"),
            _ => return Err((format!("helper {number} is unknown"), "docs/verifier.md lists the helpers")),
        })
    }
}
