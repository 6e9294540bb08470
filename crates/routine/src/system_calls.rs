//! Linux's system calls, with their arguments as the kernel declares them, and the usual constants.
//!
//! `scripts/kernel-tables` makes the tables. Each is read when it is first needed.

use std::sync::{Arc, LazyLock};

use abi::arch::{Abi, Native};
use rustc_hash::FxHashMap;

use crate::types::{Field, Record, Records, Type};

#[derive(Debug)]
pub struct SystemCall {
    pub number: u32,
    /// The tracepoint's name.
    pub name: &'static str,
    /// The name in the C library and in strace, which for a few calls is another.
    pub usual_name: &'static str,
    arguments: &'static str,
}

impl SystemCall {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name, self.usual_name].into_iter()
    }

    /// Such as `const char * filename`.
    pub fn declarations(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.arguments.split(", ").filter(|declaration| !declaration.is_empty())
    }

    /// Adds the structs that they point to, unless `records` has them.
    pub fn arguments(&self, records: &mut Records) -> Vec<(&'static str, Type)> {
        let argument = |(kind, name)| (name, kernel_type(kind, records).unwrap_or(Type::UNSIGNED));
        self.declarations().filter_map(|declaration| declaration.rsplit_once(' ')).map(argument).collect()
    }
}

pub fn system_calls() -> &'static [SystemCall] {
    static CALLS: LazyLock<Vec<SystemCall>> = LazyLock::new(|| {
        let call = |line: &'static str| {
            let (number, rest) = line.split_once(' ')?;
            let (names, arguments) = rest.split_once(' ').unwrap_or((rest, ""));
            let (usual_name, name) = names.split_once('/').unwrap_or((names, names));
            Some(SystemCall { number: number.parse().ok()?, name, usual_name, arguments })
        };
        Native::SYSTEM_CALL_TABLE.lines().filter_map(call).collect()
    });
    &CALLS
}

/// The value of a name such as `ENOENT` or `O_CLOEXEC`.
pub fn constant(name: &str) -> Option<i64> {
    Native::CONSTANTS.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[derive(Default)]
struct Layouts {
    /// What each type of an argument is without its typedefs.
    meanings: FxHashMap<&'static str, &'static str>,
    /// The size of each record, and the lines of its fields.
    records: FxHashMap<&'static str, (u32, Vec<&'static str>)>,
}

static LAYOUTS: LazyLock<Layouts> = LazyLock::new(|| {
    let (mut layouts, mut record) = (Layouts::default(), "");
    for line in Native::SYSTEM_CALL_TYPES.lines().filter(|line| !line.starts_with('#')) {
        if let Some((kind, meaning)) = line.split_once(" is ") {
            layouts.meanings.insert(kind, meaning);
        } else if let Some((name, size)) = line.split_once(" = ") {
            record = name;
            layouts.records.insert(name, (size.parse().unwrap_or(0), Vec::new()));
        } else if let Some((_, fields)) = layouts.records.get_mut(record) {
            fields.push(line.trim_start());
        }
    }
    layouts
});

/// Whether any struct that a system call takes has a field of this name.
pub fn is_kernel_field(name: &str) -> bool {
    LAYOUTS.records.values().flat_map(|(_, fields)| fields).any(|line| line.split(' ').nth(1) == Some(name))
}

/// A type that a system call takes or leads to, such as `struct pollfd`.
pub fn kernel_type(name: &str, records: &mut Records) -> Option<Type> {
    let name = LAYOUTS.meanings.get(name).copied().unwrap_or(name);
    if let Some(target) = name.strip_suffix('*') {
        return kernel_type(target, records).map(Type::pointer);
    } else if let Some((element, length)) = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
        let length = length.parse().ok()?;
        let array = |element| Type::Array(Arc::new(element), length);
        return if element == "char" {
            Some(Type::plain_chars(length))
        } else {
            kernel_type(element, records).map(array)
        };
    }
    match (name, name.split_at_checked(1)?) {
        ("void", _) => Some(Type::Void),
        ("char", _) => Some(Type::PLAIN_CHAR),
        (_, (sign @ ("i" | "u"), bits @ ("8" | "16" | "32" | "64"))) => {
            Some(Type::integer(bits.parse::<u8>().ok()? / 8, sign == "i"))
        }
        _ => record(name, records),
    }
}

fn record(name: &str, records: &mut Records) -> Option<Type> {
    let (size, lines) = LAYOUTS.records.get(name)?;
    let split = |line: &'static str| {
        let (place, rest) = line.split_once(' ')?;
        let (name, kind) = rest.split_once(' ')?;
        let mut numbers = place.split(':').flat_map(str::parse::<u32>);
        let (offset, bits) = (numbers.next()?, numbers.next().zip(numbers.next()));
        let bits = bits.map(|(first, width)| (first as u8, width as u8));
        Some((Field { name: name.trim_start_matches('-').into(), kind: Type::Void, offset, bits }, kind))
    };
    let (fields, kinds): (Vec<_>, Vec<_>) = lines.iter().filter_map(|line| split(line)).unzip();
    // Pointers from two calls may meet in a map, so a record of that name and layout is used again.
    let places = |fields: &[Field]| Vec::from_iter(fields.iter().map(|it| (it.name.clone(), it.offset, it.bits)));
    let known =
        records.named(name).find(|&id| records[id].size == *size && places(&records[id].fields) == places(&fields));
    let id = known.unwrap_or_else(|| {
        // It comes before its fields' types, which may point to it.
        let id = records.add(Record { name: name.into(), size: *size, fields });
        for (index, kind) in kinds.into_iter().enumerate() {
            records[id].fields[index].kind = kernel_type(kind, records).unwrap_or(Type::Void);
        }
        id
    });
    Some(Type::Record(id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_in_the_tables_is_read() {
        let mut records = Records::default();
        let declared = system_calls().iter().flat_map(SystemCall::declarations).filter_map(|it| it.rsplit_once(' '));
        let fields = LAYOUTS.records.values().flat_map(|(_, lines)| lines).filter_map(|it| it.splitn(3, ' ').nth(2));
        for kind in declared.map(|(kind, _)| kind).chain(fields) {
            assert!(kernel_type(kind, &mut records).is_some(), "{kind}");
        }
        assert!(system_calls().is_sorted_by_key(|call| call.number));
    }
}
