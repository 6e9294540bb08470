//! Linux's system calls, with their arguments as the kernel's tracepoints name them.

use std::sync::LazyLock;

use abi::arch::{Abi, Native};

use crate::types::Type;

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

    pub fn arguments(&self) -> impl Iterator<Item = (&'static str, Type)> {
        self.arguments.split_whitespace().map(|argument| {
            let (name, kind) = argument.split_once(':').unwrap_or((argument, ""));
            let text = || Type::pointer(Type::CHAR);
            let kind = match kind {
                "i" => Type::integer(4, true),
                "u" => Type::integer(4, false),
                "l" => Type::SIGNED,
                "s" => text(),
                "v" => Type::pointer(text()),
                "n" => Type::pointer(Type::integer(4, true)),
                "p" => Type::pointer(Type::Void),
                _ => Type::UNSIGNED,
            };
            (name, kind)
        })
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
