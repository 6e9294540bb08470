//! Reads the lists in which the loader searches on an object's behalf.
//!
//! Only they tell what an unbound slot will bind to, once `RTLD_LOCAL`, `RTLD_GLOBAL` and `RTLD_DEEPBIND` are in
//! play. They are in the private part of `struct link_map`, whose offsets vary, so they are recognised by their
//! shape and only ever read.

use super::LinkMap;

const WORD: usize = size_of::<usize>();

/// The words of the executable's `link_map` that are searched. It has about 145.
const SEARCHED_WORDS: core::ops::Range<usize> = 16..140;

/// Byte offsets in a `link_map`.
#[derive(Clone, Copy)]
pub struct Layout {
    /// `l_searchlist`. After it come `l_symbolic_searchlist`, also of two words, and `l_loader`.
    search_list: usize,
    /// `l_scope`.
    scopes: usize,
}

/// An `r_scope_elem`: a list of objects in search order.
#[derive(Clone, Copy)]
pub struct Scope(usize);

/// `l_type`, `l_relocated` and `l_init_called`, as glibc has them up to 2.35.
#[derive(Clone, Copy)]
pub(super) struct Flags(u8);

impl Flags {
    const KIND: u8 = 0b11;
    const STARTED_WITH: u8 = 1;
    const OPENED_LATER: u8 = 2;
    const RELOCATED: u8 = 1 << 2;
    const INIT_CALLED: u8 = 1 << 3;

    pub fn is_opened_later(self) -> bool {
        self.0 & Self::KIND == Self::OPENED_LATER
    }

    pub fn is_relocated(self) -> bool {
        self.0 & Self::RELOCATED != 0
    }

    pub fn has_begun_constructors(self) -> bool {
        self.0 & Self::INIT_CALLED != 0
    }
}

pub(super) fn word(address: usize) -> usize {
    // SAFETY: every address here is inside a live `link_map` or an array that one pointed at a moment ago. A
    // `dlopen` on another thread may have just outgrown and freed such an array. It then remains readable heap,
    // and what is read from it is only compared, until the owner is seen to point at it still.
    unsafe { (address as *const usize).read_volatile() }
}

impl Layout {
    /// Looks for `l_scope_mem[4]`, `l_scope_max`, `l_scope` and `l_local_scope`, which point into the map itself.
    pub fn recognise(LinkMap(executable): LinkMap) -> Option<Self> {
        SEARCHED_WORDS.map(|index| executable + index * WORD).find_map(|field| {
            let (inline_scopes, list) = (field - 5 * WORD, word(field + WORD));
            let fits = word(field) == inline_scopes
                && word(field - WORD) == 4
                && word(inline_scopes) == list
                && (executable..inline_scopes).contains(&list)
                && word(word(list)) == executable;
            fits.then(|| Self { search_list: list - executable, scopes: field - executable })
        })
    }

    /// The object and its dependencies, if it was itself opened. For the executable this is the global scope.
    pub fn group(self, map: LinkMap) -> Scope {
        Scope(map.0 + self.search_list)
    }

    /// The object whose loading brought this one in. `RTLD_NEXT` searches its group.
    pub fn root(self, mut map: LinkMap, is_loaded: impl Fn(LinkMap) -> bool) -> LinkMap {
        loop {
            match self.loader(map) {
                Some(loader) if is_loaded(loader) => map = loader,
                _ => return map,
            }
        }
    }

    /// The object that needed this one. One that was opened by name has none.
    pub(super) fn loader(self, map: LinkMap) -> Option<LinkMap> {
        Some(LinkMap(word(map.0 + self.search_list + 4 * WORD))).filter(|loader| loader.0 != 0)
    }

    /// They share a word with `l_direct_opencount`, after the fields for versions and the hash table.
    pub(super) fn flags(self, map: LinkMap) -> Flags {
        let flags = Flags((word(map.0 + self.search_list + 11 * WORD) >> 32) as u8);
        core::sync::atomic::fence(core::sync::atomic::Ordering::Acquire);
        flags
    }

    /// Whether `flags` gives what it must for the executable and for the object after it, which came with it.
    pub(super) fn has_flags(self, executable: LinkMap) -> bool {
        let kinds = executable.onward().take(2).map(|map| self.flags(map).0 & (Flags::KIND | Flags::RELOCATED));
        kinds.eq([Flags::RELOCATED, Flags::RELOCATED | Flags::STARTED_WITH])
    }

    /// Where `provider` comes in the search for a reference from `map`, if it does. Lower is earlier.
    pub fn rank(self, map: LinkMap, provider: LinkMap) -> Option<(usize, usize)> {
        let scope = |index: usize| loop {
            let scopes = word(map.0 + self.scopes);
            let scope = word(scopes + index * WORD);
            if word(map.0 + self.scopes) == scopes {
                return (scope != 0).then_some((index, Scope(scope)));
            }
        };
        (0..).map_while(scope).find_map(|(index, scope)| Some((index, scope.position(provider)?)))
    }
}

impl Scope {
    pub fn position(self, map: LinkMap) -> Option<usize> {
        loop {
            // The loader raises the count last, so it is read first.
            let count = word(self.0 + WORD) as u32 as usize;
            core::sync::atomic::fence(core::sync::atomic::Ordering::Acquire);
            let maps = word(self.0);
            let position = (0..if maps == 0 { 0 } else { count }).find(|index| word(maps + index * WORD) == map.0);
            if word(self.0) == maps {
                return position;
            }
        }
    }
}
