//! The map from address to module, for each address space.

use std::ops::{Deref, Range};
use std::sync::Arc;

use model::{Bias, CodeAddress, ModuleAddress, TargetAddress};
use rustc_hash::FxHashMap;

use crate::module_file::ModuleFile;

/// Numbers an address space. A fork or an exec makes a new one, and `vfork` does not.
pub type SpaceId = u64;

/// A file of code at its place in one address space.
#[derive(Clone)]
pub struct LoadedModule {
    pub file: Arc<ModuleFile>,
    pub bias: Bias,
    pub extent: Range<TargetAddress>,
}

impl LoadedModule {
    pub fn new(file: Arc<ModuleFile>, bias: Bias) -> Self {
        let extent = file.elf.extent();
        Self { extent: bias.to_target(extent.start)..bias.to_target(extent.end), file, bias }
    }

    /// The kernel leaves the room between the segments of a program and its loader free for other mappings.
    fn holds(&self, address: TargetAddress) -> bool {
        if !self.extent.contains(&address) {
            return false;
        }
        let page_size = supervise::page_size();
        let page = |address: ModuleAddress| address.0 / page_size;
        let is_on_page = |segment: &binary::Segment| {
            let last = segment.address + segment.memory_size.saturating_sub(1);
            (page(segment.address)..=page(last)).contains(&page(self.bias.to_module(address)))
        };
        self.file.elf.segments.iter().any(is_on_page)
    }
}

/// The modules of an address space at one moment, in the order of loading.
///
/// A copy costs nothing and never changes. So a tool keeps the one that was true of the events that it has yet to read.
#[derive(Clone, Default)]
pub struct ModuleMap(Arc<Vec<LoadedModule>>);

impl ModuleMap {
    /// It hides any earlier module at the same addresses.
    pub fn add(&mut self, module: LoadedModule) {
        Arc::make_mut(&mut self.0).push(module);
    }

    pub fn module_at(&self, address: TargetAddress) -> Option<&LoadedModule> {
        self.iter().rfind(|module| module.holds(address))
    }

    pub fn locate(&self, address: TargetAddress) -> Option<(&Arc<ModuleFile>, ModuleAddress)> {
        self.module_at(address).map(|module| (&module.file, module.bias.to_module(address)))
    }

    /// For a frame of a stack, which stands only in a segment of code.
    pub fn locate_code(
        &self,
        address: CodeAddress<TargetAddress>,
    ) -> Option<(&Arc<ModuleFile>, CodeAddress<ModuleAddress>)> {
        let module = self.module_at(address.for_lookup())?;
        let address = address.map(|address| module.bias.to_module(address));
        let holds = |segment: &binary::Segment| address.for_lookup() - segment.address < segment.memory_size;
        let is_code = module.file.elf.segments.iter().any(|segment| segment.executable && holds(segment));
        is_code.then_some((&module.file, address))
    }
}

impl Deref for ModuleMap {
    type Target = [LoadedModule];

    fn deref(&self) -> &[LoadedModule] {
        &self.0
    }
}

/// The modules of every address space that has sites.
#[derive(Default)]
pub struct Spaces(FxHashMap<SpaceId, ModuleMap>);

impl Spaces {
    pub fn modules(&self, space: SpaceId) -> ModuleMap {
        self.0.get(&space).cloned().unwrap_or_default()
    }

    pub(crate) fn load(&mut self, space: SpaceId, module: LoadedModule) {
        self.0.entry(space).or_default().add(module);
    }

    /// Gives the module, if it was there.
    pub(crate) fn unload(&mut self, space: SpaceId, file: &ModuleFile, bias: Bias) -> Option<LoadedModule> {
        let modules = Arc::make_mut(&mut self.0.get_mut(&space)?.0);
        let place = modules.iter().position(|module| (module.file.id, module.bias) == (file.id, bias))?;
        Some(modules.remove(place))
    }

    pub(crate) fn fork(&mut self, parent: SpaceId, child: SpaceId) {
        self.0.insert(child, self.modules(parent));
    }

    pub(crate) fn end(&mut self, space: SpaceId) {
        self.0.remove(&space);
    }
}
