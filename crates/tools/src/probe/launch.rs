//! The `execve` that starts a command under `-c`.
//!
//! informer's child makes that call before any site is in it. bpftrace's scripts count on seeing it, so informer runs
//! their routines itself, on a copy of what the call was given.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use abi::arch::{ContextWord, Word};
use routine::system_calls::system_calls;

use crate::libraries::executable;

pub(super) const CALL: &str = "execve";

pub(super) struct Launch {
    pub context: [u64; Word::COUNT],
    /// The path and the two lists, which lie at their own addresses in informer.
    memory: Vec<u8>,
}

impl Launch {
    pub fn of(command: &[OsString]) -> Option<Self> {
        let path = executable(command.first()?.as_ref())?.into_os_string();
        let variables = std::env::vars_os().map(|(name, value)| [name, value].join("=".as_ref()));
        let lists = [vec![path], command.into(), variables.collect()];
        let table_size: usize = lists.iter().map(|list| 8 * (list.len() + 1)).sum();
        let mut memory = vec![0; table_size + lists.iter().flatten().map(|text| text.len() + 1).sum::<usize>()];
        let (base, mut slot, mut text_at) = (memory.as_ptr() as usize, 0, table_size);
        let [_, words, variables] = lists.map(|list| {
            let start = base + slot;
            for text in list {
                memory[slot..][..8].copy_from_slice(&(base + text_at).to_le_bytes());
                memory[text_at..][..text.len()].copy_from_slice(text.as_bytes());
                (slot, text_at) = (slot + 8, text_at + text.len() + 1);
            }
            slot += 8;
            start
        });
        let mut context = [0; Word::COUNT];
        context[Word::SYSTEM_CALL_NUMBER.index()] = system_calls().iter().find(|call| call.name == CALL)?.number.into();
        for (word, address) in Word::SYSTEM_CALL_ARGUMENTS.into_iter().zip([base + table_size, words, variables]) {
            context[word.index()] = address as u64;
        }
        Some(Self { context, memory })
    }

    /// Says how many bytes it has filled.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let rest =
            self.memory.get((address as usize).wrapping_sub(self.memory.as_ptr() as usize)..).unwrap_or_default();
        let length = rest.len().min(bytes.len());
        bytes[..length].copy_from_slice(&rest[..length]);
        length
    }
}
