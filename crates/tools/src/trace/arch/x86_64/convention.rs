//! Where the System V ABI puts arguments and results. Registers have their DWARF numbers.

/// `rdi`, `rsi`, `rdx`, `rcx`, `r8` and `r9`.
pub const ARGUMENTS: [u8; 6] = [5, 4, 1, 2, 8, 9];
/// `rax` and `rdx`.
pub const RESULTS: [u8; 2] = [0, 1];
const FIRST_VECTOR: u16 = 17;
const VECTOR_ARGUMENTS: u8 = 8;

/// Where some bytes of a value are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Register(u8),
    /// A word of the vector registers, which have two each.
    Vector(u8),
    /// The top of the x87 stack.
    Extended,
    /// This far above the return address.
    Stack(u32),
    Constant(u64),
    /// A constant address, as the module's file counts.
    Address(u64),
}

impl Source {
    /// The register, if it is one that can hold an argument.
    pub fn argument_register(number: u16) -> Option<Self> {
        let vector = number.checked_sub(FIRST_VECTOR).filter(|&vector| vector < VECTOR_ARGUMENTS.into());
        let general = ARGUMENTS.into_iter().find(|&register| u16::from(register) == number);
        general.map(Self::Register).or(vector.map(|vector| Self::Vector(2 * vector as u8)))
    }
}

/// The pieces of a value in order, each with its size.
pub type Place = Vec<(Source, u32)>;

/// The ABI's classes. Where two meet in a word, the later one wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    #[default]
    Padding,
    /// The upper half of a vector register.
    Upper,
    Vector,
    Extended,
    Integer,
    Memory,
}

/// What decides how a value is passed.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub size: u32,
    pub alignment: u32,
    classes: [Class; 16],
}

impl Layout {
    pub const POINTER: Self = Self::of_class(Class::Integer, 8);

    pub const fn of_class(class: Class, size: u32) -> Self {
        let (mut classes, mut byte) = ([Class::Padding; 16], 0);
        while byte < 16 && byte < size as usize {
            classes[byte] = if byte >= 8 && matches!(class, Class::Vector) { Class::Upper } else { class };
            byte += 1;
        }
        Self { size, alignment: if size.is_power_of_two() { size } else { 1 }, classes }
    }

    /// A struct or an array that has yet to get its parts.
    pub fn aggregate(size: u32, alignment: u32) -> Self {
        Self { size, alignment, classes: [if size > 16 { Class::Memory } else { Class::Padding }; 16] }
    }

    pub fn add(&mut self, part: &Self, offset: u32) {
        let is_packed = !offset.is_multiple_of(part.alignment);
        self.alignment = self.alignment.max(if is_packed { 1 } else { part.alignment });
        let bytes = self.classes.iter_mut().skip(offset as usize).zip(part.classes);
        bytes.for_each(|(class, part)| *class = if is_packed { Class::Memory } else { part.max(*class) });
    }

    /// The class and the size of each word.
    fn words(&self) -> impl Iterator<Item = (Class, u32)> {
        let classes = self.classes.chunks(8).map(|word| word.iter().copied().max().unwrap_or_default());
        classes.zip((0..self.size).step_by(8)).map(|(class, offset)| (class, (self.size - offset).min(8)))
    }

    fn count(&self, class: Class) -> usize {
        self.words().filter(|word| word.0 == class).count()
    }

    /// A result that the callee writes through a hidden first argument, and returns the address of.
    pub fn is_in_memory(&self) -> bool {
        self.count(Class::Memory) > 0
    }

    pub fn is_in_integer_registers(&self) -> bool {
        self.count(Class::Integer) == self.words().count()
    }
}

/// Hands out the registers and the stack of one call.
pub struct Convention {
    integers: &'static [u8],
    vectors: u8,
    stack: u32,
}

impl Convention {
    pub fn for_arguments() -> Self {
        Self { integers: &ARGUMENTS, vectors: 0, stack: 0 }
    }

    pub fn result(layout: &Layout) -> Place {
        match layout.count(Class::Extended) {
            0 => Self { integers: &RESULTS, vectors: 0, stack: 0 }.next(layout),
            _ => vec![(Source::Extended, layout.size)],
        }
    }

    pub fn next(&mut self, layout: &Layout) -> Place {
        let fits = layout.count(Class::Integer) <= self.integers.len()
            && layout.count(Class::Vector) <= usize::from(VECTOR_ARGUMENTS - self.vectors);
        if !fits || layout.is_in_memory() || layout.count(Class::Extended) > 0 {
            let start = self.stack.checked_next_multiple_of(layout.alignment.max(8)).unwrap_or(u32::MAX);
            self.stack = start.saturating_add(layout.size);
            return vec![(Source::Stack(start), layout.size)];
        }
        let source = |(class, size)| match class {
            Class::Integer => (Source::Register(self.integers.split_off_first().copied().unwrap_or_default()), size),
            Class::Vector => {
                self.vectors += 1;
                (Source::Vector(2 * self.vectors - 2), size)
            }
            Class::Upper => (Source::Vector((2 * self.vectors).saturating_sub(1)), size),
            _ => (Source::Constant(0), size),
        };
        layout.words().map(source).collect()
    }
}
