//! The helpers, for a routine that runs outside any target.

use std::mem::offset_of;

use super::{Checked, Interpreter, OBJECT_SHIFT};
use crate::helper::Argument;
use crate::helper::{EEXIST, EFAULT, EINVAL, ENOENT, FULL, ONLY_NEW, ONLY_OLD};
use crate::instruction::Size;
use crate::maps::{Area, Region, Shape};
use crate::types::StackEnd;
use crate::{FunctionId, Helper, MapId, cost};

impl Interpreter<'_> {
    pub(super) fn helper(&mut self, helper: Helper, arguments: [u64; 5]) -> Checked<u64> {
        let (mut id, mut bytes) = (MapId(usize::MAX), 0);
        for (argument, value) in helper.arguments().iter().zip(arguments) {
            match *argument {
                Argument::Table | Argument::WritableTable | Argument::WritableHash | Argument::Ring => {
                    id = MapId(value as usize);
                    self.program.maps.get(id.0).ok_or("not a map")?;
                }
                Argument::Input(size) => bytes = arguments[size],
                Argument::Output(size) | Argument::Changed(size) => {
                    bytes = arguments[size];
                    self.resolve(value, bytes, true)?;
                }
                _ => {}
            }
        }
        self.spend(cost::helper(helper, self.program.maps.get(id.0), bytes))?;
        let [first, second, third, fourth, _] = arguments;
        let size = bytes as usize;
        Ok(match helper {
            Helper::Lookup | Helper::Entry | Helper::Update | Helper::Delete => self.keyed(helper, id, arguments)?,
            Helper::Length => self.table(id).length(),
            Helper::ForEach => {
                let mut calls = 0;
                for (key, value) in
                    self.table(id).entries().iter().take(self.program.maps[id.0].most_entries() as usize)
                {
                    calls += 1;
                    let arguments = [first, self.lend(key, false), self.value_address(id, *value), third];
                    if self.call_back(second, &arguments)? {
                        break;
                    }
                }
                calls
            }
            Helper::Repeat => {
                let mut calls = 0;
                while calls < u64::from(first as u32) {
                    calls += 1;
                    if self.call_back(second, &[calls - 1, third])? {
                        break;
                    }
                }
                calls
            }
            Helper::Read | Helper::ReadString | Helper::Gather => {
                let (bytes, result) = self.read_target(third, size, helper == Helper::ReadString);
                self.write(first, &bytes).map(|()| result)?
            }
            Helper::Zero => self.write(first, &vec![0; size]).map(|()| 0)?,
            Helper::Stack => {
                let (frames, is_whole) = self.surroundings.stack();
                let mut bytes: Vec<_> = frames.iter().take(size / 8).flat_map(|frame| frame.to_le_bytes()).collect();
                let end = if is_whole { StackEnd::Outermost } else { StackEnd::Broken };
                let filled = bytes.len();
                self.stack_end = if 8 * frames.len() > filled { StackEnd::NoRoom } else { end };
                bytes.resize(size, 0);
                self.write(second, &bytes).map(|()| filled as u64)?
            }
            Helper::DescriptorPath | Helper::OldValue => self.write(first, &vec![0; size]).map(|()| ENOENT as u64)?,
            Helper::Fill => {
                let bytes: Vec<u8> = third.to_le_bytes().into_iter().cycle().take(size).collect();
                self.write(first, &bytes).map(|()| 0)?
            }
            Helper::Copy | Helper::Move => self.write(first, &self.read(third, bytes)?).map(|()| 0)?,
            Helper::Differ => (self.read(first, bytes)? != self.read(third, bytes)?).into(),
            Helper::Terminate => {
                let mut text = self.read(first, bytes)?;
                let length = text.iter().position(|&byte| byte == 0).unwrap_or(size);
                text[length..].fill(0);
                self.write(first, &text).map(|()| 0)?
            }
            Helper::Name => {
                let mut name = self.area.read(offset_of!(Area, name), 15.min(size.saturating_sub(1)));
                name.resize(size, 0);
                self.write(first, &name).map(|()| 0)?
            }
            Helper::CompareStrings => {
                for (index, mine) in self.read(first, bytes)?.into_iter().enumerate() {
                    let difference = u64::from(mine).wrapping_sub(self.load(third + index as u64, Size::Byte)?);
                    if difference != 0 || mine == 0 {
                        return Ok(difference);
                    }
                }
                0
            }
            Helper::Output | Helper::PerfOutput => {
                let record = self.read(if helper == Helper::Output { second } else { fourth }, bytes)?;
                self.surroundings.output(id, &record);
                0
            }
            Helper::Reserve => {
                let record = self.lend(&vec![0; second.min(crate::maps::MAX_RECORD.into()) as usize], true);
                // An empty record must not share its number with the next.
                self.private.push(None);
                self.reserved.push((record, id, second));
                record
            }
            Helper::Submit | Helper::Discard => {
                let index = self.reserved.iter().position(|held| held.0 == first).ok_or("not a reserved record")?;
                let (_, ring, size) = self.reserved.remove(index);
                if helper == Helper::Submit {
                    self.surroundings.output(ring, &self.read(first, size)?);
                }
                self.objects[(first >> OBJECT_SHIFT) as usize - 1].size = 0;
                0
            }
            Helper::Clock => self.surroundings.clock(),
            Helper::PidTid => self.surroundings.pid_tid(),
            Helper::Random => self.next_random(),
            Helper::UidGid => self.area.get(offset_of!(Area, uid_gid)),
            Helper::Image => self.area.get(offset_of!(Area, image)),
            Helper::Cookie => self.cookie.into(),
            Helper::Cpu => self.surroundings.processor(),
            Helper::StackEnd => self.stack_end as u64,
            Helper::Address => self.surroundings.function(),
            Helper::Parent => self.surroundings.parent(),
            Helper::ThreadPointer => self.surroundings.thread_pointer(),
            Helper::Bias => self.area.get(offset_of!(Area, biases) + 8 * (first as usize % crate::maps::FILES)),
            Helper::Vector | Helper::Hit => 0,
            Helper::Stopped => self.region.change(offset_of!(Region, stopped), |old| old | first) | first,
        })
    }

    /// Gives the helper's result too: for a string, its length with the zero.
    pub(super) fn read_target(&mut self, address: u64, size: usize, is_string: bool) -> (Vec<u8>, u64) {
        let mut bytes = vec![0; size];
        let read = self.surroundings.read(address, &mut bytes);
        let zero = bytes[..read].iter().position(|&byte| byte == 0).filter(|_| is_string);
        match zero.or(size.checked_sub(is_string.into()).filter(|_| read == size && read > 0)) {
            Some(end) => {
                bytes[end..].fill(0);
                (bytes, if is_string { end as u64 + 1 } else { 0 })
            }
            None => (vec![0; size], EFAULT as u64),
        }
    }

    /// Says whether the callback asks to stop.
    fn call_back(&mut self, function: u64, arguments: &[u64]) -> Checked<bool> {
        self.program.functions.get(function as usize).ok_or("not a function")?;
        self.spend(cost::CALL + cost::WALK)?;
        let arguments: Vec<_> = arguments.iter().copied().map(Some).collect();
        Ok(self.call(FunctionId(function as usize), &arguments)?.ok_or("a callback gave no result")? != 0)
    }

    fn keyed(&mut self, helper: Helper, id: MapId, [_, key, value, mode, _]: [u64; 5]) -> Checked<u64> {
        let (map, table) = (&self.program.maps[id.0], self.table(id));
        let key = self.read(key, map.key_size.into())?;
        if map.shape == Shape::Ring || (map.read_only && helper != Helper::Lookup) {
            return Err("the wrong kind of map".into());
        }
        let status = match helper {
            Helper::Lookup => return Ok(table.lookup(&key).map_or(0, |value| self.value_address(id, value))),
            Helper::Entry => return Ok(table.entry(&key, &[]).map_or(0, |(value, _)| self.value_address(id, value))),
            Helper::Delete if map.shape == Shape::Array => EINVAL,
            Helper::Delete => {
                if table.delete(&key) {
                    0
                } else {
                    ENOENT
                }
            }
            _ => {
                let value = self.read(value, map.value_size.into())?;
                let only_old = mode == ONLY_OLD as u64;
                match if only_old { table.lookup(&key).map(|at| (at, false)) } else { table.entry(&key, &value) } {
                    None if only_old => ENOENT,
                    None => FULL,
                    Some((_, true)) => 0,
                    Some(_) if mode == ONLY_NEW as u64 => EEXIST,
                    Some((at, false)) => {
                        self.memory(map.home).write(at, &value);
                        0
                    }
                }
            }
        };
        Ok(status as u64)
    }
}
