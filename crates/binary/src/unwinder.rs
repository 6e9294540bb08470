//! Steps from a frame to its caller's, by a file's call-frame information.

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, EvaluationResult, FrameDescriptionEntry, LittleEndian,
    Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};
use model::ModuleAddress;
use object::{Object, ObjectSection};

use crate::Elf;
use crate::call_frames::Bytes;

/// An expression can loop.
const MOST_OPERATIONS: u32 = 1000;

/// What is above a frame. Registers go by their DWARF numbers, and the last is the instruction.
pub enum Above<const N: usize> {
    Caller([u64; N]),
    /// The frame is a signal's, so the instruction is yet to run, and may be on another stack.
    Interrupted([u64; N]),
    /// The table says that the stack ends here.
    Nothing,
}

pub struct Unwinder<Read> {
    stack_pointer: Register,
    read_word: Read,
    context: UnwindContext<usize>,
}

impl<Read: Fn(u64) -> Option<u64>> Unwinder<Read> {
    /// For a 64-bit little-endian machine, whose memory `read_word` gives.
    pub fn new(stack_pointer: Register, read_word: Read) -> Self {
        Self { stack_pointer, read_word, context: UnwindContext::new() }
    }

    /// `address` is within the frame's current instruction. `None` if the file has no usable rule for it.
    pub fn step<const N: usize>(
        &mut self,
        elf: &Elf,
        address: ModuleAddress,
        registers: &[u64; N],
    ) -> Option<Above<N>> {
        self.by_eh_frame(elf, address, registers).or_else(|| self.by_debug_frame(elf, address, registers))
    }

    fn by_eh_frame<const N: usize>(
        &mut self,
        elf: &Elf,
        address: ModuleAddress,
        registers: &[u64; N],
    ) -> Option<Above<N>> {
        let (start, bytes) = elf.eh_frame()?;
        let (section, bases) = (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(start.0));
        let entry = match elf.eh_frame_header {
            Some(header) => {
                let bases = bases.clone().set_eh_frame_hdr(header.0);
                let index = EhFrameHdr::new(elf.bytes_from(header)?, LittleEndian).parse(&bases, 8).ok()?;
                index.table()?.fde_for_address(&section, &bases, address.0, EhFrame::cie_from_offset)
            }
            None => section.fde_for_address(&bases, address.0, EhFrame::cie_from_offset),
        };
        self.follow(&section, &bases, &entry.ok()?, address, registers)
    }

    /// Code that is built with `-g` and without unwind tables has only this.
    fn by_debug_frame<const N: usize>(
        &mut self,
        elf: &Elf,
        address: ModuleAddress,
        registers: &[u64; N],
    ) -> Option<Above<N>> {
        let bytes = elf.object()?.section_by_name(".debug_frame")?.uncompressed_data().ok()?;
        let (section, bases) = (DebugFrame::new(&bytes, LittleEndian), BaseAddresses::default());
        let entry = section.fde_for_address(&bases, address.0, DebugFrame::cie_from_offset).ok()?;
        self.follow(&section, &bases, &entry, address, registers)
    }

    fn follow<'a, const N: usize>(
        &mut self,
        section: &impl UnwindSection<Bytes<'a>>,
        bases: &BaseAddresses,
        entry: &FrameDescriptionEntry<Bytes<'a>>,
        address: ModuleAddress,
        registers: &[u64; N],
    ) -> Option<Above<N>> {
        let row = entry.unwind_info_for_address(section, bases, &mut self.context, address.0).ok()?;
        let (read_word, value_of) = (&self.read_word, |register: Register| registers.get(usize::from(register.0)));
        let evaluate = |expression: &UnwindExpression<usize>, pushed: Option<u64>| {
            let mut evaluation = expression.get(section).ok()?.evaluation(entry.cie().encoding());
            evaluation.set_max_iterations(MOST_OPERATIONS);
            pushed.into_iter().for_each(|value| evaluation.set_initial_value(value));
            let mut progress = evaluation.evaluate();
            loop {
                progress = match progress.ok()? {
                    EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
                    EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                        evaluation.resume_with_memory(Value::Generic(read_word(address)?))
                    }
                    EvaluationResult::RequiresRegister { register, .. } => {
                        evaluation.resume_with_register(Value::Generic(*value_of(register)?))
                    }
                    _ => return None,
                }
            }
        };
        let frame = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => value_of(register)?.wrapping_add_signed(offset),
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let restored = |register| match row.register(register) {
            RegisterRule::Offset(offset) => read_word(frame.wrapping_add_signed(offset)),
            RegisterRule::ValOffset(offset) => Some(frame.wrapping_add_signed(offset)),
            RegisterRule::Register(other) => value_of(other).copied(),
            RegisterRule::Expression(expression) => read_word(evaluate(&expression, Some(frame))?),
            RegisterRule::ValExpression(expression) => evaluate(&expression, Some(frame)),
            _ => None,
        };
        let return_address = entry.cie().return_address_register();
        if row.register(return_address) == RegisterRule::Undefined {
            return Some(Above::Nothing);
        }
        let mut above = *registers;
        for (register, value) in (0..).map(Register).zip(&mut above) {
            // In an epilogue the table still names the place of a register that has been popped.
            *value = restored(register).unwrap_or(if register == self.stack_pointer { frame } else { *value });
        }
        *above.last_mut()? = restored(return_address)?;
        Some(if entry.is_signal_trampoline() { Above::Interrupted(above) } else { Above::Caller(above) })
    }
}
