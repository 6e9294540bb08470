//! Carries out events and prints maps.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Arc;

use super::histogram::Histogram;
use super::succession::{self, Version};
use super::value::{Decoder, Value, harmless, joined, part, quoted, until_zero, word};
use super::{Channel, Conversion, Event, Format, Outputs, Storage, Summary, View, World};
use crate::maps::{Home, Memory, Region, Shape};
use crate::object::printk;
use crate::{MapId, Verified};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Text,
    Json,
}

pub struct Printer {
    verified: Arc<Verified>,
    outputs: Arc<Outputs>,
    style: Style,
    /// What has been printed, and warnings for the user. The caller takes them.
    pub text: String,
    pub complaints: Vec<String>,
    /// The status that was given to `exit`.
    pub exit: Option<u8>,
    /// For each view, whether `zero` has left it entries with no updates.
    zeroed: Vec<bool>,
    /// For each view of a map that every thread has, the sum over the threads that have ended.
    retired: Vec<BTreeMap<Value, Value>>,
    lost_in_threads: Vec<u64>,
    /// The views that a later version has taken over.
    bequeathed: Vec<usize>,
    reported_events: u64,
}

/// A map's entry, ready to print.
enum Shown {
    Value(Value),
    Statistics([i128; 3]),
    Histogram(Histogram),
}

fn event_of<'a>(outputs: &'a Outputs, ring: MapId, record: &[u8]) -> Option<&'a Event> {
    match outputs.channels.iter().find(|(map, _)| *map == ring) {
        Some((_, Channel::Events(events))) => events.get(word(record, 0) as usize),
        _ => None,
    }
}

impl Printer {
    pub fn new(verified: Arc<Verified>, outputs: Arc<Outputs>, style: Style) -> Self {
        let views = outputs.views.len();
        let (zeroed, retired, lost_in_threads) = (vec![false; views], vec![BTreeMap::new(); views], vec![0; views]);
        let (text, complaints) = (String::new(), Vec::new());
        Self {
            verified,
            outputs,
            style,
            text,
            complaints,
            exit: None,
            zeroed,
            retired,
            lost_in_threads,
            bequeathed: Vec::new(),
            reported_events: 0,
        }
    }

    /// `outputs` is a second handle on its own, so that the printer can change while the decoder lives.
    fn decoder<'a>(&self, outputs: &'a Outputs, world: &'a dyn World) -> Decoder<'a> {
        Decoder { outputs, world, json: self.style == Style::Json }
    }

    /// Takes over each map of an earlier version that has kept its name and shape. Gives the names of the others.
    pub fn inherit(&mut self, region: Memory, earlier: &mut Self, earlier_region: Memory) -> Vec<String> {
        let old = Version { verified: &earlier.verified, outputs: &earlier.outputs, region: earlier_region };
        let (new, mut left) = (Version { verified: &self.verified, outputs: &self.outputs, region }, Vec::new());
        for (index, view) in earlier.outputs.views.iter().enumerate() {
            let heir = self.outputs.views.iter().position(|heir| heir.name == view.name);
            match heir.filter(|&heir| succession::carry(view, old, &self.outputs.views[heir], new)) {
                Some(heir) => {
                    self.retired[heir] = std::mem::take(&mut earlier.retired[index]);
                    self.zeroed[heir] = earlier.zeroed[index];
                    earlier.bequeathed.push(index);
                }
                None => left.push(harmless(view.name.as_bytes()).to_string()),
            }
        }
        left
    }

    fn emit(&mut self, kind: &str, text: impl FnOnce() -> String, json: impl FnOnce() -> String) {
        match self.style {
            Style::Text => self.text += &text(),
            Style::Json => self.text += &format!("{{\"type\": \"{kind}\", \"data\": {}}}\n", json()),
        }
    }

    fn message(&mut self, kind: &str, text: &str) {
        self.emit(kind, || text.into(), || quoted(text));
    }

    fn count(&mut self, kind: &str, noun: &str, count: u64, text: String) {
        self.text += &match self.style {
            Style::Text => text,
            Style::Json => format!("{{\"type\": \"{kind}\", \"count\": {count}, \"data\": {{\"{noun}\": {count}}}}}\n"),
        };
    }

    pub fn attached(&mut self, count: usize) {
        let text = format!("Attached {count} probe{}\n", if count == 1 { "" } else { "s" });
        self.count("attached_probes", "probes", count as u64, text);
    }

    /// Says how many records the ring has had no room for since the last call.
    pub fn lost_events(&mut self, region: Memory) {
        let lost = region.get(offset_of!(Region, ring_lost)) - self.reported_events;
        if lost != 0 {
            self.reported_events += lost;
            self.count("lost_events", "events", lost, format!("Lost {lost} events\n"));
        }
    }

    /// Whether the threads' tallies must be collected before this record. That is so before a map is printed, and
    /// before one is emptied unless it was just printed, so that no update falls between the two.
    pub fn needs_tallies(&self, ring: MapId, record: &[u8], printed: &mut Vec<usize>) -> bool {
        match event_of(&self.outputs, ring, record) {
            Some(Event::PrintMap(view)) => {
                printed.push(*view);
                self.outputs.views[*view].cache.is_some()
            }
            Some(Event::Clear(view) | Event::Zero(view)) => {
                self.outputs.views[*view].cache.is_some() && printed.extract_if(.., |other| other == view).count() == 0
            }
            _ => false,
        }
    }

    pub fn record(&mut self, ring: MapId, record: &[u8], region: Memory, world: &dyn World) {
        let outputs = self.outputs.clone();
        let decoder = self.decoder(&outputs, world);
        match outputs.channels.iter().find(|(map, _)| *map == ring).map(|(_, channel)| channel) {
            Some(Channel::Structs(name, kinds)) => {
                let kind = kinds.iter().find(|kind| self.outputs.records.size(kind) as usize == record.len());
                let value = kind.map_or_else(|| Value::Buffer(record.into()), |kind| decoder.value(kind, record));
                self.emit("map", || format!("{name}: {value}\n"), || format!("{{{}: {}}}", quoted(name), value.json()));
            }
            Some(Channel::Printk) => {
                let text = |start: usize, size| decoder.text(until_zero(part(record, start, size)), false);
                let written = text(printk::FORMAT, printk::FORMAT_SIZE);
                let argument = |(index, conversion)| match conversion {
                    Conversion::Text => {
                        Value::Text(text(printk::STRINGS + index * printk::STRING_SIZE, printk::STRING_SIZE))
                    }
                    _ => Value::Number(word(record, index).into()),
                };
                let line = Format::parse(&written).map_or(written.clone(), |format| {
                    format.apply(
                        &format.conversions().enumerate().take(printk::ARGUMENTS).map(argument).collect::<Vec<_>>(),
                    )
                });
                self.message("printf", &format!("{}\n", line.strip_suffix('\n').unwrap_or(&line)));
            }
            _ => event_of(&outputs, ring, record)
                .into_iter()
                .for_each(|event| self.carry_out(event, part(record, 8, usize::MAX), region, world)),
        }
    }

    fn carry_out(&mut self, event: &Event, data: &[u8], region: Memory, world: &dyn World) {
        let outputs = self.outputs.clone();
        let decoder = self.decoder(&outputs, world);
        match event {
            Event::Printf(format, kinds) => self.message("printf", &format.apply(&decoder.values(kinds, data))),
            Event::Complain(level, origin, format, kinds) => {
                let place = origin.locate(&self.verified.program().sources);
                let place = place.map_or(String::new(), |(file, line, column)| format!("{file}:{line}:{column}: "));
                self.complaints
                    .push(format!("{place}{level}: {}", format.apply(&decoder.values(kinds, data)).trim_end()));
            }
            Event::Cat(format, kinds) => match world.file(&format.apply(&decoder.values(kinds, data))) {
                Ok(bytes) => self.message("cat", &decoder.text(&bytes, false)),
                Err(error) => self.complaints.push(error),
            },
            Event::Print(kind) => {
                let value = decoder.value(kind, data);
                self.emit("value", || format!("{value}\n"), || value.json());
            }
            Event::PrintMap(view) => self.map(*view, word(data, 0) as usize, word(data, 1).max(1), region, world),
            Event::PrintCell(view) => {
                let view = &outputs.views[*view];
                if let Summary::Plain(kind) = &view.summary {
                    self.rows(view, &[(0, Value::Tuple(Vec::new()), Shown::Value(decoder.value(kind, data)))]);
                }
            }
            Event::Clear(index) | Event::Zero(index) => self.empty(*index, matches!(event, Event::Zero(_)), region),
            Event::Time(format) => self.message("time", &world.time(format, None)),
            Event::Join(separator, kind) => {
                let room = self.outputs.records.room(kind) as usize;
                let parts = (0..word(data, 0).min(64) as usize)
                    .map(|index| decoder.value(kind, part(data, 8 + index * room, room)));
                let line = joined(parts, separator, |part| part.to_string());
                self.emit("join", || format!("{line}\n"), || quoted(&line));
            }
            Event::Exit => self.exit = self.exit.or(Some(word(data, 0) as u8)),
        }
    }

    fn empty(&mut self, index: usize, keep_keys: bool, region: Memory) {
        let view = &self.outputs.views[index];
        let (table, size) =
            (self.verified.layout().table(view.map, region), view.summary.size(&self.outputs.records) as usize);
        let present = !self.entries(index, region).is_empty();
        self.zeroed[index] = keep_keys && present;
        match (&view.storage, &view.summary) {
            (Storage::Keyed(_), _) if keep_keys => {
                table.entries().into_iter().for_each(|(_, value)| region.zero(value, size))
            }
            (Storage::Keyed(_), _) => table.entries().into_iter().for_each(|(key, _)| _ = table.delete(&key)),
            (_, Summary::Plain(_)) if keep_keys => region.zero(table.cell() + 8, size),
            (_, Summary::Plain(_)) => region.zero(table.cell(), size + 8),
            _ => region.zero(table.cell(), size),
        }
    }

    /// The bytes of each key and value.
    fn entries(&self, index: usize, memory: Memory) -> Vec<(Vec<u8>, Vec<u8>)> {
        let View { map, storage, summary, .. } = &self.outputs.views[index];
        let (table, map) = (self.verified.layout().table(*map, memory), &self.verified.program().maps[map.0]);
        let whole = |value| memory.read(value, map.value_size as usize);
        let mut entries = match (storage, summary) {
            (Storage::Keyed(_), _) => table.entries().into_iter().map(|(key, value)| (key, whole(value))).collect(),
            (Storage::Global(offset), _) => {
                let size = summary.size(&self.outputs.records).min(map.value_size.saturating_sub(*offset));
                vec![(Vec::new(), memory.read(table.cell() + (*offset).min(map.value_size) as usize, size as usize))]
            }
            (Storage::Cell, Summary::Plain(_)) if memory.get(table.cell()) == 0 => Vec::new(),
            (Storage::Cell, Summary::Plain(_)) => vec![(Vec::new(), whole(table.cell()).split_off(8))],
            (Storage::Cell, _) => vec![(Vec::new(), whole(table.cell()))],
        };
        match (storage, summary) {
            (Storage::Keyed(_), _) if map.shape == Shape::Array => {
                entries.retain(|(_, value)| value.iter().any(|&byte| byte != 0))
            }
            (_, Summary::Plain(_)) => {}
            _ => entries.retain(|(_, value)| word(value, 0) != 0 || self.zeroed[index]),
        }
        entries
    }

    /// Keeps what a thread that has ended holds in maps of its own.
    pub fn retire(&mut self, area: Memory, world: &dyn World) {
        let decoder = self.decoder(&self.outputs, world);
        for (index, view) in self.outputs.views.iter().enumerate() {
            let map = &self.verified.program().maps[view.map.0];
            let (Storage::Keyed(key_kind), Summary::Plain(kind), Home::Thread) =
                (&view.storage, &view.summary, map.home)
            else {
                continue;
            };
            for (key, value) in self.entries(index, area) {
                let value = decoder.value(kind, &value);
                self.retired[index]
                    .entry(decoder.value(key_kind, &key))
                    .and_modify(|sum| sum.absorb(value.clone()))
                    .or_insert(value);
            }
            if map.shape != Shape::Array {
                self.lost_in_threads[index] += area.get(self.verified.layout().table(view.map, area).lost());
            }
        }
    }

    /// Prints the last `top` entries, or all if that is zero.
    fn map(&mut self, index: usize, top: usize, divisor: u64, region: Memory, world: &dyn World) {
        let outputs = self.outputs.clone();
        let (view, decoder) = (&outputs.views[index], self.decoder(&outputs, world));
        let divided = |value: Value| {
            if let Value::Number(number) = value { Value::Number(number / i128::from(divisor)) } else { value }
        };
        let plain = |key, value: Value| (value.number().unwrap_or(0), key, Shown::Value(divided(value)));
        let row = |(key, bytes): (Vec<u8>, Vec<u8>)| {
            let key = if let Storage::Keyed(kind) = &view.storage {
                decoder.value(kind, &key)
            } else {
                Value::Tuple(Vec::new())
            };
            let figure = view.summary.figure(&bytes);
            let shown = match &view.summary {
                Summary::Plain(kind) => return plain(key, decoder.value(kind, &bytes)),
                Summary::Statistics { signed } => {
                    let total = Summary::Sum { signed: *signed }.figure(&bytes);
                    Shown::Statistics([word(&bytes, 0).into(), figure / i128::from(divisor), total])
                }
                Summary::Histogram { .. } | Summary::Linear { .. } => {
                    let counts: Vec<u64> =
                        (1..=view.summary.buckets() as usize).map(|index| word(&bytes, index)).collect();
                    Shown::Histogram(Histogram::new(&view.summary, &counts, divisor))
                }
                _ => Shown::Value(divided(Value::Number(figure))),
            };
            (figure, key, shown)
        };
        let mut rows: Vec<_> = match self.verified.program().maps[view.map.0].home {
            Home::Shared => self.entries(index, region).into_iter().map(row).collect(),
            Home::Thread => self.retired[index].clone().into_iter().map(|(key, value)| plain(key, value)).collect(),
        };
        rows.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        let rows = &rows[if top == 0 { 0 } else { rows.len().saturating_sub(top) }..];
        if !rows.is_empty() {
            self.rows(view, rows);
        }
    }

    fn rows(&mut self, view: &View, rows: &[(i128, Value, Shown)]) {
        let (name, keyed) = (harmless(view.name.as_bytes()), matches!(view.storage, Storage::Keyed(_)));
        let text = |(_, key, shown): &(i128, Value, Shown)| {
            let head = if keyed { format!("{name}[{}]:", key.as_key(", ")) } else { format!("{name}:") };
            match shown {
                Shown::Value(value) => format!("{head} {value}\n"),
                Shown::Statistics([count, average, total]) => {
                    format!("{head} count {count}, average {average}, total {total}\n")
                }
                Shown::Histogram(histogram) => {
                    format!("{head}\n{}\n", histogram.text(matches!(view.summary, Summary::Linear { .. })))
                }
            }
        };
        let json = |(_, key, shown): &(i128, Value, Shown)| {
            let value = match shown {
                Shown::Value(value) => value.json(),
                Shown::Statistics([count, average, total]) => {
                    format!("{{\"count\": {count}, \"average\": {average}, \"total\": {total}}}")
                }
                Shown::Histogram(histogram) => histogram.json(),
            };
            if keyed { format!("{}: {value}", quoted(&key.as_key(","))) } else { value }
        };
        let kind = match view.summary {
            Summary::Average { .. } | Summary::Statistics { .. } => "stats",
            Summary::Histogram { .. } | Summary::Linear { .. } => "hist",
            _ => "map",
        };
        let (open, close) = if keyed { ("{", "}") } else { ("", "") };
        self.emit(
            kind,
            || joined(rows, "", text),
            || format!("{{{}: {open}{}{close}}}", quoted(&name), joined(rows, ", ", json)),
        );
    }

    /// Prints every map, and says what was lost.
    pub fn finish(&mut self, region: Memory, world: &dyn World) {
        self.lost_events(region);
        if self.style == Style::Text {
            self.text += "\n\n";
        }
        let (outputs, verified) = (self.outputs.clone(), self.verified.clone());
        for (index, view) in outputs.views.iter().enumerate() {
            if !self.outputs.skips_maps_at_end && !self.bequeathed.contains(&index) {
                self.map(index, 0, 1, region, world);
            }
            let map = &verified.program().maps[view.map.0];
            let lost = match (map.shape, map.home) {
                (Shape::Hash { .. }, Home::Shared) => region.get(self.verified.layout().table(view.map, region).lost()),
                _ => self.lost_in_threads[index],
            };
            let remedy = match self.outputs.channels.first() {
                Some((_, Channel::Events(_))) => {
                    format!("Declare it larger: `let {} = hash({});`.", view.name, u64::from(map.capacity) * 16)
                }
                _ => "Raise its max_entries.".into(),
            };
            self.shortfall(
                lost,
                &format!("updates of {} were lost: the map is full at {} keys", view.name, map.capacity),
                &remedy,
            );
        }
        let contended =
            self.outputs.contended.map_or(0, |cell| region.get(self.verified.layout().table(cell, region).cell()));
        self.shortfall(contended, "updates of a min or a max were lost to other threads", "Add tid to the map's key.");
        let remedy = "Print less, or raise perf_rb_pages (in an object, the ring's max_entries).";
        self.shortfall(self.reported_events, "events were lost: the output ring was full", remedy);
        for (offset, what, remedy) in [
            (offset_of!(Region, private_reads), "reads failed: the policy keeps that data private", "They gave zeros."),
            (
                offset_of!(Region, filtered_reads),
                "reads failed: a seccomp filter may not allow them",
                "They gave zeros.",
            ),
            (
                offset_of!(Region, lost_returns),
                "calls of functions that make tail calls were not seen to return",
                "An exception, a longjmp, an exit or a change of stack left them, or they ended in code that could not be patched.",
            ),
        ] {
            self.shortfall(region.get(offset), what, remedy);
        }
    }

    fn shortfall(&mut self, count: u64, what: &str, remedy: &str) {
        if count != 0 {
            self.complaints.push(format!("informer: {count} {what}\n  {remedy}"));
        }
    }
}
