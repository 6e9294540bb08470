//! CPython. It needs only the symbols that every build exports.

mod code;
mod layout;
mod lines;
mod names;
mod sampled;

use std::ops::Range;

use abi::python::Layout;
use binary::{Elf, Machine};
use model::ModuleAddress;

pub(crate) use self::code::Code;
pub(super) use self::sampled::Sampled;

pub(crate) struct Python {
    pub layout: Layout,
    /// `_PyRuntime`.
    pub runtime: ModuleAddress,
    /// The loop comes first, and then what the compiler has split off from it.
    pub pieces: Vec<Range<ModuleAddress>>,
}

impl Python {
    /// `parts_of` gives what is split off from a function. The error says why its frames cannot be read.
    pub fn of(
        elf: &Elf,
        parts_of: impl FnOnce(ModuleAddress) -> Vec<Range<ModuleAddress>>,
    ) -> Option<Result<Self, String>> {
        let main_loop = elf.symbol("_PyEval_EvalFrameDefault").or_else(|| elf.symbol("PyEval_EvalFrameEx"))?;
        let runtime = elf.symbol("_PyRuntime").map(|symbol| symbol.address);
        let layout = layout::of(elf, runtime)
            .and_then(|it| (elf.machine == Machine::Native).then_some(it).ok_or("32-bit".into()));
        let layout = layout.map_err(|version| {
            format!(
                "{} is Python {version}, so only its native frames are shown. informer knows CPython 3.9 to 3.14.",
                elf.name()
            )
        });
        let whole = main_loop.address..main_loop.address + main_loop.size;
        let pieces = [whole].into_iter().chain(parts_of(main_loop.address)).collect();
        Some(layout.map(|layout| Self { layout, runtime: runtime.unwrap_or_default(), pieces }))
    }

    pub fn is_in_loop(&self, address: ModuleAddress) -> bool {
        self.pieces.iter().any(|piece| piece.contains(&address))
    }
}
