//! Places a tool's sites in a module, together with the engine's own.

use abi::entry_points::{EntryPoint, Landmark};
use model::ModuleAddress;
use patch::{Plan, Skip, Trigger};

use crate::cache::Analysed;
use crate::image::Image;
use crate::meters::Meters;

/// An instruction at which the target calls the runtime.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub address: ModuleAddress,
    pub trigger: Trigger,
    pub entry_point: EntryPoint,
    /// What it means is up to the entry point.
    pub argument: u32,
}

impl Site {
    /// It runs before the instruction, however control gets there.
    pub fn always(address: ModuleAddress, entry_point: EntryPoint, argument: u32) -> Self {
        Self { address, trigger: Trigger::Always, entry_point, argument }
    }

    /// It runs as the function that starts there is entered, and not when a loop jumps back to it.
    pub fn at_entry(address: ModuleAddress, entry_point: EntryPoint, argument: u32) -> Self {
        Self { address, trigger: Trigger::Entry, entry_point, argument }
    }

    /// It runs when control comes from the instruction before, as after a system call.
    pub fn on_fall_through(address: ModuleAddress, entry_point: EntryPoint, argument: u32) -> Self {
        Self { address, trigger: Trigger::FallThrough, entry_point, argument }
    }

    fn linked(&self, image: &Image) -> patch::Site {
        let Self { address, trigger, entry_point, argument } = *self;
        patch::Site {
            address,
            trigger,
            routine: image.entry_point(entry_point),
            argument,
            quick: image.quick(entry_point),
        }
    }
}

pub struct Planner<'a> {
    analysed: &'a Analysed<'a>,
    image: &'a Image,
    own_sites: &'a [Site],
    meters: Option<&'a mut Meters>,
    plan: Option<Plan>,
    outcomes: Vec<Result<(), Skip>>,
    library_addition: Option<LibraryAddition>,
}

/// Code, after its offset from the start of the tool's library.
pub(crate) type LibraryAddition = (u32, Vec<u8>);

impl<'a> Planner<'a> {
    pub(crate) fn new(
        analysed: &'a Analysed<'a>,
        image: &'a Image,
        own_sites: &'a [Site],
        meters: Option<&'a mut Meters>,
    ) -> Self {
        Self { analysed, image, own_sites, meters, plan: None, outcomes: Vec::new(), library_addition: None }
    }

    /// Gives the outcome of each site. A later call takes the place of an earlier one.
    pub fn place(&mut self, sites: &[Site]) -> &[Result<(), Skip>] {
        self.place_making_unequal(sites, &[])
    }

    /// Also makes the comparison before each of these addresses come out as unequal, even if informer dies. Their outcomes
    /// follow those of the sites.
    pub fn place_making_unequal(&mut self, sites: &[Site], addresses: &[ModuleAddress]) -> &[Result<(), Skip>] {
        let (trigger, routine) = (Trigger::FallThrough, patch::Site::MAKE_UNEQUAL);
        let unequal =
            addresses.iter().map(|&address| patch::Site { address, trigger, routine, argument: 0, quick: None });
        let image = self.image;
        let mut all: Vec<_> = self.own_sites.iter().map(|site| site.linked(image)).collect();
        let sites = sites.iter().map(|site| site.linked(image)).chain(unequal);
        let Some(meters) = &mut self.meters else {
            all.extend(sites);
            return &self.plan.insert(self.analysed.plan(&all)).outcomes[self.own_sites.len()..];
        };
        let places = meters.surround(sites, &mut all, &self.analysed.analysis, image);
        let plan = self.plan.insert(self.analysed.plan(&all));
        self.outcomes = places.into_iter().map(|place| plan.outcomes[place]).collect();
        &self.outcomes
    }

    /// How far above its `layout::Process` a process has a place of the runtime.
    pub fn offset_of(&self, landmark: Landmark) -> u64 {
        abi::layout::PAGE as u64 + self.image.landmark(landmark)
    }

    /// Code that this module's sites enter, for each process that loads it. It must lie in `Needs::library_room`.
    pub fn add_to_library(&mut self, offset: u32, code: Vec<u8>) {
        self.library_addition = Some((offset, code));
    }

    /// The plan's first outcomes are those of the engine's own sites.
    pub(crate) fn finish(mut self) -> (Plan, Option<LibraryAddition>) {
        if self.plan.is_none() {
            self.place(&[]);
        }
        (self.plan.unwrap_or_default(), self.library_addition)
    }
}
