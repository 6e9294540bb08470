//! Works out what the loader would find for a name, without asking it.

use core::ffi::CStr;

use super::State;
use super::objects::{Object, Objects};
use crate::elf::{Key, Symbol, Version};
use crate::loader::{LinkMap, RTLD_DEFAULT, RTLD_NEXT};

pub enum Prediction {
    Certain(usize),
    /// With the only definition that there is, if so. A library that is opened `RTLD_GLOBAL` joins the global scope
    /// after its constructors have run, so at the loader hook it is still outside.
    OutOfScope(Option<usize>),
}

impl Objects {
    /// Where `provider` comes in the search for a reference from `user`, if it does. Lower is earlier.
    fn rank(&self, user: &Object, provider: &Object) -> Option<(usize, usize)> {
        match self.layout {
            Some(layout) => layout.rank(user.map, provider.map),
            // Without the scopes only this much is known, and a slot that is in doubt is left alone.
            None if self.is_permanent(provider.id) => Some((0, provider.id as usize)),
            None => (provider.id == user.id).then_some((1, 0)),
        }
    }

    /// The same for `RTLD_NEXT`.
    fn rank_after(&self, user: &Object, provider: &Object) -> Option<(usize, usize)> {
        let Some(layout) = self.layout else { return (provider.id > user.id).then_some((0, provider.id as usize)) };
        let group = layout.group(layout.root(user.map, |map| self.iter().any(|object| object.map == map)));
        let position = group.position(provider.map)?;
        (position > group.position(user.map)?).then_some((0, position))
    }

    /// The first of the symbols that `find` sees, in the order that `rank` gives.
    pub fn first_ranked(
        &self,
        find: impl Fn(&Object) -> Option<Symbol>,
        rank: impl Fn(&Object) -> Option<(usize, usize)>,
    ) -> Option<(&Object, Symbol)> {
        let ranked = self.iter().filter_map(|object| Some((find(object)?, rank(object)?, object)));
        ranked.min_by_key(|&(_, rank, _)| rank).map(|(symbol, _, object)| (object, symbol))
    }

    /// What lazy binding would put in one of `user`'s slots.
    pub fn predict(&self, user: &Object, key: Key, version: Version) -> Prediction {
        let find = |object: &Object| object.dynamic.symbols.definition(key, version);
        if let Some((_, symbol)) = self.first_ranked(find, |provider| self.rank(user, provider)) {
            return Prediction::Certain(symbol.address());
        }
        let mut definitions = self.iter().filter_map(find);
        Prediction::OutOfScope(definitions.next().filter(|_| definitions.next().is_none()).map(Symbol::address))
    }

    /// The object whose `__gmon_start__` a new library will call.
    pub fn loader_hook(&self) -> Option<&Object> {
        let (executable, key) = (self.first()?, Key::new(c"__gmon_start__"));
        let find = |object: &Object| object.dynamic.symbols.definition(key, Version::Unversioned);
        self.first_ranked(find, |provider| self.rank(executable, provider)).map(|(object, _)| object)
    }
}

/// A call of `dlsym` or `dlvsym`.
pub struct Query<'a> {
    pub handle: usize,
    pub name: &'a CStr,
    pub version: Option<&'a CStr>,
    pub caller: usize,
    /// A wrapper stands between the caller and the real function, which therefore cannot see the caller.
    pub relayed: bool,
}

pub enum Answer {
    /// Whatever the real function gives.
    Real,
    /// The same, but for one address.
    RealExcept {
        definition: usize,
        replacement: usize,
    },
    Address(usize),
}

impl State {
    pub fn answer(&self, query: &Query) -> Answer {
        let key = Key::new(query.name);
        let name = self.names.find(key).map(|index| &self.names[index]);
        let wrapped = name.and_then(|name| Some((name.definition, name.hand_out_replacement(true)?)));
        match (query.handle, wrapped) {
            (RTLD_DEFAULT, None) if !query.relayed => Answer::Real,
            (RTLD_DEFAULT | RTLD_NEXT, _) => self.search(query, key, wrapped).map_or(Answer::Real, Answer::Address),
            (_, Some((definition, replacement))) => Answer::RealExcept { definition, replacement },
            (_, None) => Answer::Real,
        }
    }

    /// The answer to a query that depends on its caller, unless the real function would give it.
    fn search(&self, query: &Query, key: Key, wrapped: Option<(usize, usize)>) -> Option<usize> {
        let (objects, next) = (&self.objects, query.handle == RTLD_NEXT);
        let caller = objects.containing(query.caller).or(objects.first().filter(|_| !next))?;
        let address = |symbol: Symbol| (!symbol.is_thread_local()).then(|| symbol.address());
        let replaced = |address| wrapped.filter(|&(definition, _)| definition == address).map(|(_, instead)| instead);

        let version = query.version.map_or(Version::Default, Version::Named);
        let rank =
            |object: &Object| if next { objects.rank_after(caller, object) } else { objects.rank(caller, object) };
        match objects.first_ranked(|object| object.dynamic.symbols.find(key, version), rank) {
            Some(_) if wrapped.is_none() && !query.relayed => None,
            Some((_, symbol)) => address(symbol).and_then(|found| replaced(found).or(query.relayed.then_some(found))),
            None if query.version.is_some() => None,
            // As in GOTCHA, `dlsym` goes on to libraries that are out of scope.
            None if next => {
                let version = if wrapped.is_some() { Version::Any } else { version };
                let mut later = objects.since(caller.id + 1).iter();
                let found = address(later.find_map(|object| object.dynamic.symbols.definition(key, version))?)?;
                Some(replaced(found).unwrap_or(found))
            }
            None => wrapped.map(|(_, replacement)| replacement),
        }
    }

    /// Finds an object that calls into `closing`'s group through a slot that was patched while unbound, and gives
    /// it with the name. Lazy binding would have kept the provider loaded for it. Each slot is given once.
    pub fn take_unrecorded_use(&mut self, closing: LinkMap) -> Option<(&Object, &'static CStr)> {
        let (objects, layout) = (&self.objects, self.objects.layout?);
        let closing = layout.group(objects.iter().find(|object| object.map == closing)?.map);
        let at_risk = |user: &Object, name: usize| {
            let provider = self.names[name].provider.filter(|&id| !objects.is_permanent(id));
            provider.and_then(|id| objects.with_id(id)).is_some_and(|provider| {
                closing.position(provider.map).is_some() && closing.position(user.map).is_none()
            })
        };
        let (user, slot) = objects.iter().enumerate().find_map(|(index, user)| {
            let mut slots = user.slots.list.iter();
            Some((index, slots.position(|slot| slot.unknown_to_loader && at_risk(user, slot.name))?))
        })?;
        let slot = &mut self.objects[user].slots.list[slot];
        slot.unknown_to_loader = false;
        let name = self.names[slot.name].key.text;
        Some((&self.objects[user], name))
    }
}
