//! The meters around a module's sites under `--max-overhead`, one for each function, and which are switched off.

use std::cell::RefCell;

use abi::entry_points::EntryPoint;
use model::ModuleAddress;
use patch::{Analysis, Site};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::image::Image;

#[derive(Default)]
pub(crate) struct Meters {
    /// The number of the module's first meter. Numbers run on through all modules.
    first: u32,
    /// For each meter, its function and the places of its sites in the plan.
    functions: Vec<(ModuleAddress, Vec<usize>)>,
    /// In the order in which they were switched off.
    off: RefCell<Vec<usize>>,
}

impl Meters {
    pub fn starting_at(first: u32) -> Self {
        Self { first, ..Self::default() }
    }

    pub fn end(&self) -> u32 {
        self.first + self.functions.len() as u32
    }

    /// Adds `sites` to `all`, each between two meters, and gives the place of each.
    pub fn surround(
        &mut self,
        sites: impl Iterator<Item = Site>,
        all: &mut Vec<Site>,
        analysis: &Analysis,
        image: &Image,
    ) -> Vec<usize> {
        let [start, stop, essential] =
            [EntryPoint::MeterStart, EntryPoint::MeterStop, EntryPoint::ModulesChanged].map(|it| image.entry_point(it));
        let (mut places, mut by_function) = (Vec::new(), FxHashMap::default());
        self.functions.clear();
        for site in sites {
            if site.routine == essential {
                places.push(all.len());
                all.push(site);
                continue;
            }
            let holder = analysis.function_holding(site.address);
            let function = holder.map_or(site.address, |place| analysis.functions[place].entry);
            let meter = *by_function.entry(function).or_insert_with(|| {
                self.functions.push((function, Vec::new()));
                self.functions.len() - 1
            });
            let argument = self.first + meter as u32;
            self.functions[meter].1.extend(all.len()..all.len() + 3);
            places.push(all.len() + 1);
            all.extend([
                Site { routine: start, argument, quick: None, ..site },
                site,
                Site { routine: stop, argument, quick: None, ..site },
            ]);
        }
        places
    }

    /// Gives the meter's function, if it is of this module and was on.
    pub fn switch_off(&self, meter: u32) -> Option<ModuleAddress> {
        let place = meter.checked_sub(self.first)? as usize;
        let (function, _) = self.functions.get(place).filter(|_| !self.off.borrow().contains(&place))?;
        self.off.borrow_mut().push(place);
        Some(*function)
    }

    pub fn switched_off(&self) -> usize {
        self.off.borrow().len()
    }

    /// The sites of all but the first `count` functions that were switched off.
    pub fn sites_off_since(&self, count: usize) -> Vec<usize> {
        self.off.borrow()[count..].iter().flat_map(|&place| &self.functions[place].1).copied().collect()
    }

    pub fn sites_off(&self) -> FxHashSet<usize> {
        self.sites_off_since(0).into_iter().collect()
    }
}
