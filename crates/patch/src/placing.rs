//! Fits a plan to where its module and its stubs are in one process.

use model::ModuleAddress;

use crate::arch::{Emit, Native};
use crate::listing::Offset;
use crate::plan::{Edit, Placement, Plan};
use crate::site::Site;

impl Edit {
    /// Writes the edit at the start of `code`. `placement` is that of its island.
    pub fn apply(&self, placement: Placement, code: &mut [u8]) {
        let code = &mut code[..self.length()];
        code.copy_from_slice(&self.bytes[..self.length()]);
        if let Some(stub) = self.stub {
            Native::fix_up_edit(code, placement.stubs + u64::from(stub) - placement.bias.to_target(self.address));
        }
    }
}

impl Plan {
    /// Makes this the plan for sites that differ from its own only in their arguments.
    pub fn set_arguments(&mut self, sites: &[Site]) {
        for (call, site) in self.runs.calls.iter().zip(sites) {
            call.iter().for_each(|&(at, _)| Native::set_argument(&mut self.stubs[at as usize..], site.argument));
        }
    }

    /// The bytes to put at `placement.stubs`.
    pub fn stubs(&self, placement: Placement) -> Vec<u8> {
        let offsets = self.islands[placement.island].offsets.clone();
        let mut stubs = self.stubs[offsets.start as usize..offsets.end as usize].to_vec();
        let within = |offset: u32| offsets.contains(&offset).then(|| (offset - offsets.start) as usize);
        for (routine, slot) in self.routines.iter().filter_map(|&(routine, slot)| Some((routine, within(slot)?))) {
            stubs[slot..][..8].copy_from_slice(&(placement.routines + routine as u64).0.to_ne_bytes());
        }
        let shift = placement.bias.to_target(ModuleAddress(offsets.start.into())) - placement.stubs;
        self.to_module.iter().filter_map(|&at| within(at)).for_each(|at| Native::fix_up_stub(&mut stubs[at..], shift));
        stubs
    }

    /// The instruction on whose behalf a thread is at this offset in the stubs, and how far its stack pointer is below
    /// that instruction's. This covers all that can fault, and where routines return to.
    pub fn stands_for(&self, offset: u32) -> Option<(ModuleAddress, u64)> {
        let in_site = |&(call, site): &(u32, Offset)| {
            let depth = Native::depth_in_site(&self.stubs[call as usize..], offset.checked_sub(call)?)?;
            Some((self.runs.address(site), depth))
        };
        self.runs.calls.iter().flatten().chain(&self.runs.slow_ways).find_map(in_site).or_else(|| {
            let origin = self.origins[..self.origins.partition_point(|origin| origin.copy <= offset)].last()?;
            Some((origin.address, Native::depth_in_copy(&self.stubs, origin, offset)?))
        })
    }
}
