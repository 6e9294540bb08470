//! Why a lifter refuses an instruction, and how to keep the compiler from writing it.

use crate::instruction::Objection;

pub const UNDECODABLE: Objection =
    Objection { message: "these bytes are no instruction", help: "keep data out of the way of the code" };
pub const SYSTEM_CALL: Objection = Objection {
    message: "this makes a system call",
    help: "a routine only observes; `informer probe --header` lists the helpers that it may call",
};
pub const SYSTEM: Objection = Objection {
    message: "this instruction acts on the processor or the process",
    help: "a routine may only compute, read memory and call helpers; remove it",
};
pub const CLOCK: Objection =
    Objection { message: "this reads the processor's counter", help: "call bpf_ktime_get_ns for the time" };
pub const VECTOR: Objection = Objection {
    message: "this is a floating-point or vector instruction, which routines do not have",
    help: "use integers, and compile with -mgeneral-regs-only (for rustc, -C no-vectorize-loops -C no-vectorize-slp)",
};
pub const THREAD_LOCAL: Objection = Objection {
    message: "this uses a thread-local variable, which would be the target's",
    help: "use a map of the type BPF_MAP_TYPE_PERCPU_ARRAY, of which each thread has its own",
};
pub const RELOCATION: Objection = Objection {
    message: "this has a relocation that routines do not have",
    help: "compile with -mcmodel=small, and without thread-local variables",
};
pub const NARROW_ATOMIC: Objection =
    Objection { message: "this atomic operation is not on 4 or 8 bytes", help: "make the variable an int or a long" };
