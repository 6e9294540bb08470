//! Hands the contents of maps from one version of a program to the next.

use routine::Verified;
use routine::maps::{Home, Memory};
use routine::types::{Records, Type};

use super::{Outputs, Storage, Summary, View};

/// One version of a program, with its maps.
#[derive(Clone, Copy)]
pub(super) struct Version<'a> {
    pub verified: &'a Verified,
    pub outputs: &'a Outputs,
    pub region: Memory<'a>,
}

/// Whether values of the two types mean the same. A string may have got more room, and an enum more
/// names.
pub fn fits(old: &Type, old_records: &Records, new: &Type, new_records: &Records) -> bool {
    let fits = |old, new| fits(old, old_records, new, new_records);
    match (old, new) {
        (Type::String { size: old, .. }, Type::String { size: new, .. }) => old <= new,
        (Type::Integer { size: old, .. }, Type::Integer { size: new, .. }) => old == new,
        (Type::Pointer(_), Type::Pointer(_)) => true,
        (Type::Enum(old), Type::Enum(new)) => {
            old.size == new.size && old.variants.iter().all(|variant| new.variants.contains(variant))
        }
        (Type::Array(old, old_length), Type::Array(new, new_length)) => old_length == new_length && fits(old, new),
        (Type::Tuple(old), Type::Tuple(new)) => {
            old.len() == new.len() && old.iter().zip(&**new).all(|(a, b)| a.name == b.name && fits(&a.kind, &b.kind))
        }
        (Type::Record(old), Type::Record(new)) => {
            let (old, new) = (&old_records[*old], &new_records[*new]);
            let mut fields = old.fields.iter().zip(&new.fields);
            (old.size, old.fields.len()) == (new.size, new.fields.len())
                && fields
                    .all(|(a, b)| (&a.name, a.offset, a.bits) == (&b.name, b.offset, b.bits) && fits(&a.kind, &b.kind))
        }
        _ => old == new,
    }
}

/// Lays out a value for a type that its own `fits`.
fn widen(mut bytes: &[u8], old: &Type, old_records: &Records, new: &Type, new_records: &Records) -> Vec<u8> {
    let mut widened = match (old, new) {
        (Type::Tuple(olds), Type::Tuple(news)) => {
            let element = |(old, new)| {
                let room = (old_records.room(old) as usize).min(bytes.len());
                widen(bytes.split_off(..room).unwrap_or_default(), old, old_records, new, new_records)
            };
            olds.iter().zip(&**news).map(|(old, new)| (&old.kind, &new.kind)).flat_map(element).collect()
        }
        _ => bytes.to_vec(),
    };
    widened.resize(new_records.room(new) as usize, 0);
    widened
}

/// Copies a map if it has kept its shape, and says whether it has. The caller sees to those that each thread has.
pub(super) fn carry(old_view: &View, old: Version<'_>, new_view: &View, new: Version<'_>) -> bool {
    let (old_records, new_records) = (&old.outputs.records, &new.outputs.records);
    let [old_map, new_map] =
        [(old, old_view), (new, new_view)].map(|(it, view)| &it.verified.program().maps[view.map.0]);
    let has_same_values = match (&old_view.summary, &new_view.summary) {
        (Summary::Plain(old), Summary::Plain(new)) => fits(old, old_records, new, new_records),
        (old, new) => old == new,
    };
    if !has_same_values || old_map.home != new_map.home {
        return false;
    }
    let from = old.verified.layout().table(old_view.map, old.region);
    let to = new.verified.layout().table(new_view.map, new.region);
    let copy = |source: usize, target: usize, room: u32| {
        let mut bytes = old.region.read(source, old_view.summary.size(old_records).min(old_map.value_size) as usize);
        if let (Summary::Plain(old), Summary::Plain(new)) = (&old_view.summary, &new_view.summary) {
            bytes = widen(&bytes, old, old_records, new, new_records);
        }
        new.region.write(target, &bytes[..bytes.len().min(room as usize)]);
    };
    match (&old_view.storage, &new_view.storage, &new_view.summary) {
        (Storage::Keyed(old_key), Storage::Keyed(new_key), _) if fits(old_key, old_records, new_key, new_records) => {
            for (key, value) in if old_map.home == Home::Shared { from.entries() } else { Vec::new() } {
                let mut key = widen(&key, old_key, old_records, new_key, new_records);
                key.resize(new_map.key_size as usize, 0);
                to.entry(&key, &[]).into_iter().for_each(|(place, _)| copy(value, place, new_map.value_size));
            }
        }
        (Storage::Cell, Storage::Cell, Summary::Plain(_))
            if old.region.get(from.cell()) | old.region.get(from.cell() + 8) == 0 => {}
        (Storage::Cell, Storage::Cell, Summary::Plain(_)) => {
            new.region.set(to.cell(), old.region.get(from.cell()));
            copy(from.cell() + 8, to.cell() + 8, new_map.value_size - 8);
        }
        (Storage::Cell, Storage::Cell, _) => copy(from.cell(), to.cell(), new_map.value_size),
        (&Storage::Global(old_at), &Storage::Global(new_at), Summary::Plain(kind)) => {
            let size = new_records.size(kind) as usize;
            let [(old_start, old_fits), (new_start, new_fits)] =
                [(old_map, old_at), (new_map, new_at)].map(|(map, at)| {
                    let start =
                        (at as usize..at as usize + size).map(|place| map.initial.get(place).copied().unwrap_or(0));
                    (start, at as usize + size <= map.value_size as usize)
                });
            // A new initial value is meant to take effect.
            if !old_fits || !new_fits || !old_start.eq(new_start) {
                return false;
            }
            new.region.write(to.cell() + new_at as usize, &old.region.read(from.cell() + old_at as usize, size));
        }
        _ => return false,
    }
    true
}
