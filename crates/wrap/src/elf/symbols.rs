//! Looks names up in one object's hash table, as the loader does. `dlsym` would pin the object, allocate and
//! overwrite `dlerror`.

use core::ffi::{CStr, c_char};

use crate::arch;

/// A name with its GNU hash.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub text: &'a CStr,
    pub hash: u32,
}

impl<'a> Key<'a> {
    pub fn new(text: &'a CStr) -> Self {
        let hash = text.to_bytes().iter().fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        Self { text, hash }
    }

    fn sysv_hash(self) -> u32 {
        self.text.to_bytes().iter().fold(0_u32, |hash, &byte| {
            let hash = (hash << 4).wrapping_add(byte.into());
            (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
        })
    }
}

/// Which of a name's versions is meant.
#[derive(Clone, Copy)]
pub enum Version<'a> {
    /// What a versioned reference binds to.
    Named(&'a CStr),
    /// What a reference without a version binds to: the oldest, else the default.
    Unversioned,
    /// What `dlsym` gives.
    Default,
    /// The default, else the newest of the old ones.
    Any,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Entry {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: usize,
}

const STT_NOTYPE: u8 = 0;
const STT_FUNC: u8 = 2;
const STT_TLS: u8 = 6;
const STT_GNU_IFUNC: u8 = 10;
const SHN_ABS: u16 = 0xfff1;
const HIDDEN_VERSION: u16 = 0x8000;
/// Lower version indices mean "local" and "global".
const FIRST_VERSION: u16 = 2;

#[derive(Clone, Copy)]
pub struct Symbol {
    entry: Entry,
    base: usize,
}

impl Symbol {
    /// False for the PLT entry that stands for a function's address in a position-dependent executable.
    pub fn is_defined(self) -> bool {
        self.entry.section != 0
    }

    pub fn is_code(self) -> bool {
        matches!(self.entry.info & 0xf, STT_NOTYPE | STT_FUNC | STT_GNU_IFUNC)
    }

    pub fn is_thread_local(self) -> bool {
        self.entry.info & 0xf == STT_TLS
    }

    pub fn size(self) -> usize {
        self.entry.size
    }

    /// The symbol's place in memory. For an IFUNC that is the resolver.
    pub fn location(self) -> usize {
        self.entry.value.wrapping_add(if self.entry.section == SHN_ABS { 0 } else { self.base })
    }

    /// The address that a reference receives. The symbol's object must have been relocated.
    pub fn address(self) -> usize {
        if self.entry.info & 0xf == STT_GNU_IFUNC && self.is_defined() {
            // SAFETY: the symbol is an IFUNC.
            unsafe { arch::resolve_ifunc(self.location()) }
        } else {
            self.location()
        }
    }
}

/// The addresses of an object's symbol tables.
#[derive(Default)]
pub struct Symbols {
    pub(super) base: usize,
    pub(super) entries: usize,
    pub(super) strings: usize,
    pub(super) gnu_table: usize,
    pub(super) sysv_table: usize,
    pub(super) versions: usize,
    pub(super) defined_versions: usize,
    pub(super) needed_versions: usize,
}

/// Reads an element of one of the tables.
fn at<T: Copy>(table: usize, index: u32) -> T {
    // SAFETY: every address and index in this module comes from the tables of a loaded object.
    unsafe { (table as *const T).add(index as usize).read() }
}

#[derive(Clone, Copy)]
struct GnuTable {
    bucket_count: u32,
    first_hashed: u32,
    bloom_count: u32,
    bloom_shift: u32,
    bloom: usize,
    buckets: usize,
    hashes: usize,
}

impl Symbols {
    fn gnu(&self) -> Option<GnuTable> {
        let [bucket_count, first_hashed, bloom_count, bloom_shift] =
            (self.gnu_table != 0).then(|| at::<[u32; 4]>(self.gnu_table, 0))?;
        let bloom = self.gnu_table + 16;
        let buckets = bloom + 8 * bloom_count as usize;
        let hashes = buckets + 4 * bucket_count as usize;
        // GNU ld's table for an object that exports nothing has no true `first_hashed`.
        let empty = bucket_count == 0 || (bucket_count == 1 && at::<u32>(buckets, 0) == 0);
        (!empty).then_some(GnuTable { bucket_count, first_hashed, bloom_count, bloom_shift, bloom, buckets, hashes })
    }

    fn text(&self, offset: u32) -> &CStr {
        // SAFETY: the offset comes from the object's own tables.
        unsafe { CStr::from_ptr((self.strings + offset as usize) as *const c_char) }
    }

    pub fn get(&self, index: u32) -> Symbol {
        Symbol { entry: at(self.entries, index), base: self.base }
    }

    pub fn name(&self, index: u32) -> &CStr {
        self.text(self.get(index).entry.name)
    }

    /// Gives a function from a symbol's index to its GNU hash, of which the lowest bit is not to be trusted.
    /// The hash table holds that for most symbols, which saves touching their entries and names.
    pub(super) fn hashes(&self) -> impl Fn(u32) -> u32 {
        let table = self.gnu();
        move |index| match table {
            Some(table) if index >= table.first_hashed => at(table.hashes, index - table.first_hashed),
            _ => Key::new(self.name(index)).hash,
        }
    }

    /// Visits the indices of the symbols that may have this name.
    fn each_candidate(&self, key: Key, mut visit: impl FnMut(u32)) {
        if let Some(table) = self.gnu() {
            let bits: u64 = at(table.bloom, (key.hash / 64) & table.bloom_count.wrapping_sub(1));
            if bits.wrapping_shr(key.hash) & bits.wrapping_shr(key.hash.wrapping_shr(table.bloom_shift)) & 1 == 0 {
                return;
            }
            let mut index: u32 = at(table.buckets, key.hash % table.bucket_count);
            while index != 0 {
                let hash: u32 = at(table.hashes, index - table.first_hashed);
                if hash | 1 == key.hash | 1 {
                    visit(index);
                }
                index = if hash & 1 == 0 { index + 1 } else { 0 };
            }
        } else if self.sysv_table != 0 {
            let bucket_count: u32 = at(self.sysv_table, 0);
            let Some(bucket) = key.sysv_hash().checked_rem(bucket_count) else { return };
            let mut index: u32 = at(self.sysv_table, 2 + bucket);
            while index != 0 {
                visit(index);
                index = at(self.sysv_table, 2 + bucket_count + index);
            }
        }
    }

    /// The exported symbol of this name and version, which may be a PLT entry: see [`Symbol::is_defined`].
    pub fn find(&self, key: Key, wanted: Version) -> Option<Symbol> {
        let mut best = None;
        self.each_candidate(key, |index| {
            let symbol = self.get(index);
            let (global, visible) = (symbol.entry.info >> 4 != 0, matches!(symbol.entry.other & 3, 0 | 3));
            if global && visible && symbol.entry.value != 0 && self.name(index) == key.text {
                let fit = self.fit(index, wanted);
                if fit > best.map_or(0, |(fit, _)| fit) {
                    best = Some((fit, symbol));
                }
            }
        });
        best.map(|(_, symbol)| symbol)
    }

    pub fn definition(&self, key: Key, wanted: Version) -> Option<Symbol> {
        self.find(key, wanted).filter(|symbol| symbol.is_defined())
    }

    /// How well a symbol's version serves: 0 for not at all.
    fn fit(&self, index: u32, wanted: Version) -> u32 {
        const BEST: u32 = u32::MAX;
        let (number, hidden) = self.version_number(index);
        match wanted {
            Version::Named(name) if self.version_name(number) == Some(name) => BEST,
            Version::Named(_) => (number < FIRST_VERSION && !hidden).into(),
            Version::Unversioned if number <= FIRST_VERSION => BEST,
            Version::Unversioned | Version::Default => (!hidden).into(),
            Version::Any if hidden => number.into(),
            Version::Any => BEST,
        }
    }

    fn version_number(&self, index: u32) -> (u16, bool) {
        let version: u16 = if self.versions == 0 { 1 } else { at(self.versions, index) };
        (version & !HIDDEN_VERSION, version & HIDDEN_VERSION != 0)
    }

    /// The version that a reference through this symbol asks for.
    pub fn required_version(&self, index: u32) -> Version<'_> {
        self.version_name(self.version_number(index).0).map_or(Version::Unversioned, Version::Named)
    }

    fn version_name(&self, number: u16) -> Option<&CStr> {
        // Each record says in one of its 32-bit words how far away the next is.
        let chain = |first: usize, link: u32| {
            core::iter::successors((first != 0).then_some(first), move |&record| match at::<u32>(record, link) {
                0 => None,
                distance => Some(record + distance as usize),
            })
        };
        if number < FIRST_VERSION {
            return None;
        }
        // Elf64_Verdef has `vd_ndx` in half-word 2, then `vd_aux` and `vd_next` in words 3 and 4.
        if let Some(record) = chain(self.defined_versions, 4).find(|&record| at::<u16>(record, 2) == number) {
            return Some(self.text(at(record + at::<u32>(record, 3) as usize, 0)));
        }
        // Elf64_Verneed has `vn_aux` and `vn_next` in words 2 and 3. Elf64_Vernaux has `vna_other` in half-word 3,
        // then `vna_name` and `vna_next` in words 2 and 3.
        chain(self.needed_versions, 3)
            .flat_map(|file| chain(file + at::<u32>(file, 2) as usize, 3))
            .find(|&record| at::<u16>(record, 3) & !HIDDEN_VERSION == number)
            .map(|record| self.text(at(record, 2)))
    }
}
