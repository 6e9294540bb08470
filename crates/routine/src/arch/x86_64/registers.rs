//! The registers as a routine sees them, and the conventions for passing values in them.

use crate::Context;
use crate::place::Location;

/// A word of the kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub enum Word { R15, R14, R13, R12, Bp, Bx, R11, R10, R9, R8, Ax, Cx, Dx, Si, Di, OriginalAx, Ip, Cs, Flags, Sp, Ss }

use Word::*;

#[rustfmt::skip]
const NAMES: [(Word, &str); 21] = [
    (R15, "r15"), (R14, "r14"), (R13, "r13"), (R12, "r12"), (Bp, "bp"), (Bx, "bx"), (R11, "r11"), (R10, "r10"),
    (R9, "r9"), (R8, "r8"), (Ax, "ax"), (Cx, "cx"), (Dx, "dx"), (Si, "si"), (Di, "di"), (OriginalAx, "orig_rax"),
    (Ip, "ip"), (Cs, "cs"), (Flags, "flags"), (Sp, "sp"), (Ss, "ss"),
];

pub(crate) const ADDRESS_WORDS: u32 = Ip.bit();
/// A rule may count from any general register.
pub(crate) const UNWIND_WORDS: u32 = (OriginalAx.bit() - 1) | Ip.bit() | Sp.bit();

impl Word {
    pub const ARGUMENTS: [Self; 6] = [Di, Si, Dx, Cx, R8, R9];
    pub const RESULT: Self = Ax;
    pub const SYSTEM_CALL_NUMBER: Self = OriginalAx;
    pub const SYSTEM_CALL_ARGUMENTS: [Self; 6] = [Di, Si, Dx, R10, R8, R9];
    pub const COUNT: usize = NAMES.len();

    pub(super) const fn bit(self) -> u32 {
        1 << self as u32
    }

    pub fn offset(self) -> i32 {
        8 * self as i32
    }

    /// Takes bpftrace's names, such as `di`, and the assembler's, such as `rdi`.
    pub fn named(name: &str) -> Option<Self> {
        let short = name.strip_prefix(['r', 'e']);
        NAMES.iter().find(|(_, known)| *known == name || Some(*known) == short).map(|(word, _)| *word)
    }

    /// By the number that DWARF gives it.
    pub fn numbered(number: u16) -> Option<Self> {
        [Ax, Dx, Cx, Bx, Si, Di, Bp, Sp, R8, R9, R10, R11, R12, R13, R14, R15, Ip].get(usize::from(number)).copied()
    }

    /// The register that an assembler's name for any low part belongs to.
    fn of_part(name: &str) -> Option<Self> {
        let name = name.trim().strip_prefix('%')?;
        let numbered = name.strip_suffix(['d', 'w', 'b']).filter(|_| name.starts_with('r'));
        let byte =
            name.strip_suffix('l').map(|stem| if stem.len() == 1 { format!("{stem}x") } else { stem.to_owned() });
        Self::named(name).or_else(|| Self::named(numbered?)).or_else(|| Self::named(&byte?))
    }
}

/// Where each word of a context comes from. `None` is always zero.
pub(crate) fn context_words(context: Context) -> &'static [Option<Word>] {
    const REGISTERS: [Option<Word>; Word::COUNT] = {
        let (mut words, mut index) = ([None; Word::COUNT], 0);
        while index < Word::COUNT {
            words[index] = Some(NAMES[index].0);
            index += 1;
        }
        words
    };
    match context {
        Context::Registers => &REGISTERS,
        Context::SystemCallEntry => {
            &[None, Some(OriginalAx), Some(Di), Some(Si), Some(Dx), Some(R10), Some(R8), Some(R9)]
        }
        Context::SystemCallExit => &[None, Some(OriginalAx), Some(Ax)],
    }
}

/// Reads a USDT note's arguments, such as `-4@%edi 8@16(%rbp)`: each one's size, negative if signed, and its place.
/// `symbol` gives the address of a name in the note's file, or says why it is not known.
pub fn usdt_arguments(text: &str, symbol: &dyn Fn(&str) -> Result<u64, String>) -> Vec<(i8, Location)> {
    let argument = |text: &str| {
        let (size, operand) = text.split_once('@').unwrap_or(("8", text));
        let mut why = format!("its operand, `{operand}`, is not supported");
        let location = usdt_operand(operand, &mut |name| symbol(name).map_err(|cause| why = cause).ok());
        (size.trim_end_matches('f').parse().unwrap_or(8), location.unwrap_or(Location::Unknown(why)))
    };
    text.split_whitespace().map(argument).collect()
}

fn usdt_operand(text: &str, symbol: &mut dyn FnMut(&str) -> Option<u64>) -> Option<Location> {
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(|number| number as i64),
        None => text.parse::<i128>().ok().map(|number| number as i64),
    };
    if let Some(constant) = text.strip_prefix('$') {
        return number(constant).map(Location::Constant);
    } else if text.starts_with('%') {
        return Word::of_part(text).map(Location::Register);
    }
    let (displacement, inside) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
    let (mut offset, mut in_file) = (0i64, false);
    for term in displacement.replace('-', "+-").split('+').filter(|term| !term.is_empty()) {
        in_file |= number(term).is_none();
        offset = offset.wrapping_add(number(term).or_else(|| Some(symbol(term)? as i64))?);
    }
    let mut parts = inside.split(',');
    let base = parts.next().filter(|base| !base.is_empty() && *base != "%rip");
    let index = match (parts.next(), parts.next()) {
        (Some(index), scale) => Some((Word::of_part(index)?, scale.map_or(Some(1), |scale| scale.parse().ok())?)),
        (None, _) => None,
    };
    Some(Location::Memory {
        base: base.map_or(Some(None), |base| Word::of_part(base).map(Some))?,
        index,
        offset,
        in_file,
    })
}
