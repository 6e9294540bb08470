//! Reads from a process the names under which its loader has opened its libraries, links and all.

use std::collections::BTreeMap;

use model::{Bias, TargetAddress};
use supervise::Memory;

use super::space::Space;

/// Offsets in `struct r_debug` and `struct link_map`, as `<link.h>` has them.
const FIRST_MAP: u64 = 8;
const BIAS: u64 = 0;
const NAME: u64 = 8;
const NEXT: u64 = 24;
/// The program may have made the list a circle.
const MOST_MODULES: usize = 1 << 14;

/// By the modules' biases. The executable has no name there, and a static one has no list.
pub(super) fn names(space: &Space, memory: &Memory) -> BTreeMap<Bias, String> {
    let word = |at: u64| memory.read_word(TargetAddress(at)).ok();
    let address_of = |name: &str| {
        let mut modules = space.modules.iter().filter(|module| !module.file.elf.has_interpreter);
        modules.find_map(|module| Some(module.bias.to_target(module.file.elf.symbol(name)?.address).0))
    };
    let debug = address_of("_r_debug").or_else(|| word(address_of("_dl_debug_addr")?));
    let follow = |link: u64| word(link).filter(|&map| map != 0);
    let maps = std::iter::successors(debug.and_then(|debug| follow(debug.wrapping_add(FIRST_MAP))), |map| {
        follow(map.wrapping_add(NEXT))
    });
    let named = maps.take(MOST_MODULES).filter_map(|map| {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let bytes = memory.read_some(TargetAddress(word(map.wrapping_add(NAME))?), &mut bytes).ok()?;
        let name = bytes.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
        Some((Bias(word(map + BIAS)?), text::escape_invalid(name)))
    });
    named.collect()
}
