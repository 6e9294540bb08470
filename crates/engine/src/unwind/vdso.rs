//! The vDSO, which is no module, but may be in a stack. Every process has the same, so informer reads its own.

use std::sync::OnceLock;

use binary::Elf;
use model::{ModuleAddress, TargetAddress};
use supervise::{Memory, Pid, Tracee};

use super::Code;

pub struct Vdso(Elf);

impl Vdso {
    pub(super) fn get() -> Option<&'static Self> {
        static OWN: OnceLock<Option<Vdso>> = OnceLock::new();
        let read = || {
            let pid = std::process::id() as Pid;
            let informer = Tracee { pid, tid: pid };
            let start = Self::start(informer)?;
            let mapping = informer.mappings().ok()?.into_iter().find(|mapping| mapping.range.start == start)?;
            let mut data = vec![0; (mapping.range.end - start) as usize];
            Memory::of(informer).ok()?.read(start, &mut data).ok()?;
            Elf::parse(&mapping.name, data).ok().map(Self)
        };
        OWN.get_or_init(read).as_ref()
    }

    pub(super) fn start(thread: Tracee) -> Option<TargetAddress> {
        thread.auxiliary_value(libc::AT_SYSINFO_EHDR).map(TargetAddress)
    }

    /// As `Frame::caller` wants it, if a thread has the vDSO at that address.
    pub fn locate<'a>(thread: Tracee, address: TargetAddress) -> Option<(&'a dyn Code, ModuleAddress)> {
        let (vdso, address) = (Self::get()?, ModuleAddress(address - Self::start(thread)?));
        vdso.0.extent().contains(&address).then_some((vdso, address))
    }
}

impl Code for Vdso {
    fn elf(&self) -> &Elf {
        &self.0
    }

    fn debug_file(&self) -> Option<&Elf> {
        None
    }
}
