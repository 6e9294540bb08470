//! Keeps analyses, plans and unwind tables from one run to the next.
//!
//! An entry's key is a hash of all that it was made from: informer's build, the module's `Code` and, for a plan, the sites.
//! So no entry is ever stale. The sites' arguments are left out, since tools number them anew in each run.

mod folder;

use std::hash::{Hash, Hasher};
use std::io;

use binary::Elf;
use etcetera::base_strategy::{BaseStrategy, Xdg};
use model::TargetAddress;
use patch::{Analysis, Code, Plan, Site, Skip};
use serde::Serialize;
use serde::de::DeserializeOwned;
use supervise::{Pid, Tracee, locate};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use self::folder::Folder;

/// Less code than this is analysed in about the time that it takes to write an entry.
const SMALLEST_CODE: u64 = 32 << 10;

pub(crate) struct Cache {
    folder: Folder,
    build: u128,
}

/// A module's analysis, with the cache that it and its plans go through, if any.
pub(crate) struct Analysed<'a> {
    pub analysis: Analysis<'a>,
    entry: Option<(&'a Cache, u128)>,
}

impl Cache {
    pub fn open() -> Option<Self> {
        let open = || {
            let path = Xdg::new().map_err(io::Error::other)?.cache_dir().join("informer");
            io::Result::Ok(Self { folder: Folder::open(path)?, build: own_build()? })
        };
        open().inspect_err(|error| log::debug!("there is no cache: {error}")).ok()
    }

    /// The unwind table that `make` gives for a module and its debug file.
    pub fn unwind_table(&self, elf: &Elf, debug_file: Option<&Elf>, make: impl FnOnce() -> Vec<u64>) -> Vec<u64> {
        if elf.eh_frame().is_none_or(|(_, frames)| (frames.len() as u64) < SMALLEST_CODE) {
            return make();
        }
        let key = key_of(|hasher| (self.build, "unwind", elf.data(), debug_file.map(Elf::data)).hash(hasher));
        self.load_or(key, make)
    }

    fn load_or<T: Serialize + DeserializeOwned>(&self, key: u128, make: impl FnOnce() -> T) -> T {
        self.load(key).unwrap_or_else(|| {
            let made = make();
            self.store(key, &made);
            made
        })
    }

    fn load<T: DeserializeOwned>(&self, key: u128) -> Option<T> {
        let loaded = self.folder.read(key).and_then(|bytes| postcard::from_bytes(&bytes).map_err(io::Error::other));
        log::debug!(
            "{key:032x} is {}",
            loaded.as_ref().map_or_else(|error| format!("not used: {error}"), |_| "used".into())
        );
        loaded.ok()
    }

    fn store(&self, key: u128, value: &impl Serialize) {
        let stored =
            postcard::to_stdvec(value).map_err(io::Error::other).and_then(|bytes| self.folder.write(key, &bytes));
        stored.unwrap_or_else(|error| log::debug!("{key:032x} is not stored: {error}"));
    }

    /// Comes once, at the end of a run.
    pub fn trim(&self) {
        self.folder.trim().unwrap_or_else(|error| log::debug!("the cache is not trimmed: {error}"));
    }
}

/// `/proc/self/exe` may be the dynamic loader, so this goes by the file that holds this code.
fn own_build() -> io::Result<u128> {
    let (pid, here) = (std::process::id() as Pid, TargetAddress(own_build as *const () as u64));
    let informer = Tracee { pid, tid: pid };
    let mapping = informer.mappings_until(|mapping| mapping.range.contains(&here))?.pop();
    let path = locate(informer, &mapping.ok_or(io::ErrorKind::NotFound)?);
    Ok(xxh3_128(&Elf::build_id_of(&path).map_or_else(|| std::fs::read(&path), Ok)?))
}

fn key_of(fill: impl FnOnce(&mut Xxh3)) -> u128 {
    let mut hasher = Xxh3::new();
    fill(&mut hasher);
    hasher.digest128()
}

impl<'a> Analysed<'a> {
    pub fn of(code: &'a Code<'a>, cache: Option<&'a Cache>) -> Result<Self, Skip> {
        let extent = code.extent();
        // To hash all of a module takes as long as to decode a few of its functions.
        let cache = cache.filter(|_| extent.end - extent.start >= SMALLEST_CODE && code.focus.is_none());
        let entry = cache.map(|cache| (cache, key_of(|hasher| (cache.build, code).hash(hasher))));
        let kept = entry.and_then(|(cache, key)| cache.load(key));
        Ok(Self {
            analysis: kept.map_or_else(|| Analysis::of(code), |summary| Ok(Analysis::resume(code, summary)))?,
            entry,
        })
    }

    pub fn plan(&self, sites: &[Site]) -> Plan {
        let Some((cache, module)) = self.entry else { return patch::plan(&self.analysis, sites) };
        let key = key_of(|hasher| {
            hasher.write_u128(module);
            let packed =
                |site: &Site| u128::from(site.address.0) << 64 | u128::from(site.routine) << 8 | site.trigger as u128;
            sites.iter().for_each(|site| hasher.write_u128(packed(site)));
            for (place, site) in sites.iter().enumerate() {
                site.quick.inspect(|quick| std::hash::Hash::hash(&(place, quick), hasher));
            }
        });
        let mut plan: Plan = cache.load_or(key, || patch::plan(&self.analysis, sites));
        plan.set_arguments(sites);
        plan
    }

    /// Comes last, so that the answers to all of the tool's questions are kept.
    pub fn keep(&self) {
        if let Some((cache, key)) = self.entry.filter(|_| self.analysis.has_decoded()) {
            cache.store(key, &*self.analysis);
        }
    }
}
