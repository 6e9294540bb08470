//! Carries out events and prints maps.

mod commands;
mod gaps;

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{Gap, GapKind};
use routine::maps::{Home, Memory, Shape};
use routine::object::printk;
use routine::types::Type;
use routine::{MapId, Origin, Verified};
use text::{hex_escape, hex_escape_buffer};

pub use self::gaps::gap_as_json;
use super::emptying::{Emptying, Entries, Subject};
use super::histogram::Histogram;
use super::namesakes;
use super::series::Plot;
use super::succession::{self, Version};
use super::value::{Decoder, Value, joined, part, quoted, until_zero, word};
use super::warnings::{Warnings, excerpt, place_of};
use super::{Channel, Conversion, Event, Format, Outputs, Storage, Summary, View, World};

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
    views: Vec<ViewState>,
    warnings: Warnings,
    reported_events: u64,
}

#[derive(Default)]
struct ViewState {
    /// `zero` has left it entries with no updates.
    is_zeroed: bool,
    /// What was last printed of it, if it has not been emptied since.
    printed: Entries,
    emptying: Emptying,
    /// For a map that every thread has, the sum over the threads that have ended.
    retired: BTreeMap<Value, Value>,
    lost_in_threads: u64,
    reported_losses: u64,
    /// A later version has taken it over.
    is_bequeathed: bool,
}

/// A map's entry, ready to print.
enum Shown {
    Value(Value),
    Histogram(Histogram),
    Series(Plot),
}

fn statistics(figures: [i128; 3]) -> Value {
    Value::Record(["count", "average", "total"].map(String::from).into_iter().zip(figures.map(Value::Number)).collect())
}

fn event_of<'a>(outputs: &'a Outputs, ring: MapId, record: &[u8]) -> Option<&'a Event> {
    match outputs.channels.iter().find(|(map, _)| *map == ring) {
        Some((_, Channel::Events(events))) => events.get(word(record, 0) as usize),
        _ => None,
    }
}

fn subject<'a>(verified: &'a Verified, view: &'a View, region: Memory<'a>) -> Subject<'a> {
    Subject {
        view,
        map: &verified.program().maps[view.map.0],
        table: verified.layout().table(view.map, region),
        region,
    }
}

impl Printer {
    pub fn new(verified: Arc<Verified>, outputs: Arc<Outputs>, style: Style) -> Self {
        let (text, complaints, views, warnings) = Default::default();
        let mut printer = Self {
            verified: verified.clone(),
            outputs: Arc::default(),
            style,
            text,
            complaints,
            exit: None,
            views,
            warnings,
            reported_events: 0,
        };
        printer.join(verified, outputs);
        printer
    }

    /// Prints for one more program, whose maps, views and events start with those that are known.
    pub fn join(&mut self, verified: Arc<Verified>, outputs: Arc<Outputs>) {
        self.views.resize_with(outputs.views.len(), ViewState::default);
        self.warnings.watch(&verified, &outputs);
        let told = self.outputs.caution_lines(&self.verified.program().sources);
        self.complaints
            .extend(outputs.caution_lines(&verified.program().sources).into_iter().filter(|it| !told.contains(it)));
        (self.verified, self.outputs) = (verified, outputs);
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
                    self.views[heir].retired = std::mem::take(&mut earlier.views[index].retired);
                    self.views[heir].is_zeroed = earlier.views[index].is_zeroed;
                    earlier.views[index].is_bequeathed = true;
                }
                None => left.push(hex_escape(&view.name)),
            }
        }
        left.sort();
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

    /// Whether the threads' tallies must be collected before this record.
    pub fn needs_tallies(&self, ring: MapId, record: &[u8]) -> bool {
        match event_of(&self.outputs, ring, record) {
            Some(Event::PrintMap(view) | Event::Clear(view) | Event::Zero(view)) => {
                self.outputs.views[*view].cache.is_some()
            }
            _ => false,
        }
    }

    /// Brings back the updates that came just as their keys were cleared. `areas` are those of all threads.
    pub fn settle<'a>(&mut self, region: Memory, areas: impl Iterator<Item = (i32, Memory<'a>)>) {
        if self.views.iter().all(|state| state.emptying.is_settled()) {
            return;
        }
        let flag = self.outputs.updating.map(|cell| self.verified.layout().first_value(cell));
        let updating: Vec<i32> =
            areas.filter(|(_, area)| flag.is_some_and(|flag| area.get(flag) != 0)).map(|(thread, _)| thread).collect();
        for (view, state) in self.outputs.views.iter().zip(&mut self.views) {
            state.emptying.settle(subject(&self.verified, view, region), &updating);
        }
    }

    pub fn record(&mut self, ring: MapId, record: &[u8], region: Memory, world: &dyn World) {
        let outputs = self.outputs.clone();
        let decoder = self.decoder(&outputs, world);
        match outputs.channels.iter().find(|(map, _)| *map == ring).map(|(_, channel)| channel) {
            Some(Channel::Structs(name, kinds)) => {
                let kind = kinds.iter().find(|kind| self.outputs.records.size(kind) as usize == record.len());
                let value =
                    kind.map_or_else(|| Value::Text(hex_escape_buffer(record)), |kind| decoder.value(kind, record));
                self.emit(
                    "map",
                    || format!("{}: {value}\n", hex_escape(name)),
                    || format!("{{{}: {}}}", quoted(name), value.json()),
                );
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
            Event::Complain("WARNING", ..) if outputs.wanted_warnings == crate::Warnings::None => {}
            Event::Complain(level, origins, format, kinds) => {
                // It goes to the terminal as text, whatever the style of the output.
                let [message, text] =
                    [decoder.json, false].map(|json| format.apply(&Decoder { json, ..decoder }.values(kinds, data)));
                let sources = &self.verified.program().sources;
                let head = |origin: &Origin| format!("{}{level}:", place_of(*origin, sources).unwrap_or_default());
                let mut lines = format!("{} {}", head(&origins[0]), text.trim_end());
                lines.extend(
                    origins[1..]
                        .iter()
                        .map(|call| format!("\n{} expanded from{}", head(call), excerpt(*call, sources))),
                );
                self.complain(if *level == "ERROR" { "errorf" } else { "warnf" }, origins[0], &message, lines);
            }
            Event::Cat(format, kinds) => self.cat(&format.apply(&decoder.values(kinds, data)), &decoder),
            Event::System(format, kinds, constants) => self.system(format, kinds, constants, data, &decoder),
            Event::Print(kind) => {
                let value = decoder.value(kind, data);
                self.emit("value", || format!("{value}\n"), || value.json());
            }
            Event::PrintMap(view) => {
                if !self.map(*view, word(data, 0) as usize, word(data, 1).max(1), region, world) {
                    self.unset_cell(&outputs.views[*view]);
                }
                self.tell_lost_updates(*view, region);
            }
            Event::PrintCell(index) => {
                let view = &outputs.views[*index];
                if let Summary::Plain(kind) = &view.summary {
                    self.rows(view, &[(0, Value::Tuple(Vec::new()), Shown::Value(decoder.value(kind, data)))]);
                    self.views[*index].printed = vec![(Vec::new(), data.into())];
                }
            }
            Event::Clear(index) | Event::Zero(index) => {
                self.empty(*index, matches!(event, Event::Zero(_)), word(data, 0) != 0, region)
            }
            Event::Time(format) => self.message("time", &world.time(format, None)),
            Event::Join(separator, kind) => {
                let room = self.outputs.records.room(kind) as usize;
                let parts = (0..word(data, 0).min(64) as usize)
                    .map(|index| decoder.value(kind, part(data, 8 + index * room, room)));
                let line = joined(parts, separator, |part| part.to_string());
                self.emit("join", || format!("{line}\n"), || quoted(&line));
            }
            Event::Sample(index) => {
                let view = &outputs.views[*index];
                let Subject { table, map, .. } = subject(&self.verified, view, region);
                let key = matches!(view.storage, Storage::Keyed(_)).then(|| part(data, 16, map.key_size as usize));
                if let Summary::Series(series) = view.summary {
                    series.add(table, region, key, series.sample(word(data, 0), word(data, 1)));
                }
            }
            Event::Exit => self.exit = self.exit.or(Some(word(data, 0) as u8)),
        }
    }

    fn cat(&mut self, path: &str, decoder: &Decoder) {
        let shortfall = match decoder.world.file(path) {
            Ok((bytes, cut)) => {
                self.message("cat", &decoder.text(&bytes, false));
                cut.map(|cut| format!("cat() has cut {path:?} {cut}"))
            }
            Err(cause) => {
                let cause = cause.split(" (os error").next().unwrap_or_default();
                let reason = hex_escape(&format!("failed to open file '{path}' ({cause})"));
                self.keep_gap(&Gap::new(GapKind::Detail, reason.clone()));
                return self.complaints.push(format!("ERROR: {reason}"));
            }
        };
        shortfall.into_iter().for_each(|reason| self.gap(Gap::new(GapKind::Detail, hex_escape(&reason))));
    }

    fn empty(&mut self, index: usize, keep_keys: bool, only_printed: bool, region: Memory) {
        let (present, state) = (self.entries(index, region), &mut self.views[index]);
        let printed = std::mem::take(&mut state.printed);
        state.is_zeroed = keep_keys && !present.is_empty();
        let subject = subject(&self.verified, &self.outputs.views[index], region);
        state.emptying.take(subject, if only_printed { &printed } else { &present }, keep_keys);
    }

    fn entries(&self, index: usize, memory: Memory) -> Entries {
        let View { map, storage, summary, .. } = &self.outputs.views[index];
        let (table, map) = (self.verified.layout().table(*map, memory), &self.verified.program().maps[map.0]);
        let whole = |value| memory.read(value, map.value_size as usize);
        let mut entries = match (storage, summary) {
            (Storage::Keyed(_), _) => table.entries().into_iter().map(|(key, value)| (key, whole(value))).collect(),
            (Storage::Global(offset), _) => {
                let size = summary.size(&self.outputs.records).min(map.value_size.saturating_sub(*offset));
                vec![(Vec::new(), memory.read(table.cell() + (*offset).min(map.value_size) as usize, size as usize))]
            }
            (Storage::Cell, Summary::Plain(_)) if memory.get(table.cell()) | memory.get(table.cell() + 8) == 0 => {
                Vec::new()
            }
            (Storage::Cell, Summary::Plain(_)) => vec![(Vec::new(), whole(table.cell()).split_off(8))],
            (Storage::Cell, _) => vec![(Vec::new(), whole(table.cell()))],
        };
        match (storage, summary) {
            (Storage::Keyed(_), _) if map.shape == Shape::Array => {
                entries.retain(|(_, value)| value.iter().any(|&byte| byte != 0))
            }
            (_, Summary::Plain(_)) => entries.retain(|(key, value)| !self.views[index].emptying.is_gone(key, value)),
            _ => entries.retain(|(_, value)| self.views[index].is_zeroed || value.iter().any(|&byte| byte != 0)),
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
                self.views[index]
                    .retired
                    .entry(decoder.value(key_kind, &key))
                    .and_modify(|sum| sum.absorb(value.clone()))
                    .or_insert(value);
            }
            if map.shape != Shape::Array {
                self.views[index].lost_in_threads += area.get(self.verified.layout().table(view.map, area).lost());
            }
        }
    }

    /// A number without keys reads as zero until it is set, and is printed so too.
    fn unset_cell(&mut self, view: &View) {
        let value = match view.summary {
            _ if !matches!(view.storage, Storage::Cell) => return,
            Summary::Plain(_) | Summary::Histogram { .. } | Summary::Linear { .. } | Summary::Series(_) => return,
            Summary::Statistics { .. } => statistics([0; 3]),
            _ => Value::Number(0),
        };
        self.rows(view, &[(0, Value::Tuple(Vec::new()), Shown::Value(value))]);
    }

    /// Prints the last `top` entries, or all if that is zero. Says whether there were any.
    fn map(&mut self, index: usize, top: usize, divisor: u64, region: Memory, world: &dyn World) -> bool {
        let outputs = self.outputs.clone();
        let (view, decoder) = (&outputs.views[index], self.decoder(&outputs, world));
        let divided = |value: Value| {
            if let Value::Number(number) = value { Value::Number(number / i128::from(divisor)) } else { value }
        };
        let plain = |key, value: Value| (value.number().unwrap_or(0), key, Shown::Value(divided(value)));
        let is_shared = self.verified.program().maps[view.map.0].home == Home::Shared;
        let entries = if is_shared { self.entries(index, region) } else { Vec::new() };
        // All keys of a time series are drawn up to the same interval.
        let latest = entries.iter().map(|(_, bytes)| view.summary.figure(bytes)).max().unwrap_or(0);
        let keyed = match &view.storage {
            Storage::Keyed(kind) => {
                let decoded = entries.iter().map(|(key, bytes)| (decoder.value(kind, key), bytes.clone()));
                namesakes::added_up(decoded.collect(), kind, &view.summary)
            }
            _ => entries.iter().map(|(_, bytes)| (Value::Tuple(Vec::new()), bytes.clone())).collect(),
        };
        let row = |(key, bytes): (Value, Vec<u8>)| {
            let bytes = &bytes[..];
            let figure = view.summary.figure(bytes);
            let shown = match &view.summary {
                Summary::Plain(kind) => return plain(key, decoder.value(kind, bytes)),
                Summary::Statistics { signed } => {
                    let total = Summary::Sum { signed: *signed }.figure(bytes);
                    Shown::Value(statistics([word(bytes, 0).into(), figure / i128::from(divisor), total]))
                }
                Summary::Series(series) => Shown::Series(series.plot(bytes, latest as u64, world)),
                Summary::Histogram { .. } | Summary::Linear { .. } => {
                    let counts: Vec<u64> =
                        (1..=view.summary.buckets() as usize).map(|index| word(bytes, index)).collect();
                    Shown::Histogram(Histogram::new(&view.summary, &counts, divisor))
                }
                _ => Shown::Value(divided(Value::Number(figure))),
            };
            (figure, key, shown)
        };
        let retired = self.views[index].retired.iter().map(|(key, value)| plain(key.clone(), value.clone()));
        let mut rows: Vec<_> = keyed.into_iter().map(row).chain(retired).collect();
        self.views[index].printed = entries;
        rows.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        let rows = &rows[if top == 0 { 0 } else { rows.len().saturating_sub(top) }..];
        if !rows.is_empty() {
            self.rows(view, rows);
        }
        !rows.is_empty()
    }

    fn rows(&mut self, view: &View, rows: &[(i128, Value, Shown)]) {
        let (name, keyed) = (hex_escape(&view.name), matches!(view.storage, Storage::Keyed(_)));
        let text = |(_, key, shown): &(i128, Value, Shown)| {
            let head =
                if keyed { format!("{name}[{}]:", key.as_key(", ", Value::to_string)) } else { format!("{name}:") };
            match shown {
                Shown::Value(value) => format!("{head} {value}\n"),
                Shown::Series(plot) => format!("{head}\n{}\n", plot.text()),
                Shown::Histogram(histogram) => {
                    format!("{head}\n{}\n", histogram.text(matches!(view.summary, Summary::Linear { .. })))
                }
            }
        };
        let json = |(_, key, shown): &(i128, Value, Shown)| {
            let value = match shown {
                Shown::Value(value) => value.json(),
                Shown::Series(plot) => plot.json(),
                Shown::Histogram(histogram) => histogram.json(),
            };
            let key = match (key, &view.storage) {
                (Value::Record(_), Storage::Keyed(Type::Tuple(_))) => key.without_spaces(),
                _ => key.as_key(",", Value::without_spaces),
            };
            if keyed { format!("{}: {value}", quoted(&key)) } else { value }
        };
        let kind = match view.summary {
            Summary::Average { .. } | Summary::Statistics { .. } => "stats",
            Summary::Histogram { .. } | Summary::Linear { .. } => "hist",
            Summary::Series(_) => "tseries",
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
        self.tell_news(region);
        if self.style == Style::Text {
            self.text += "\n\n";
        }
        let mut order: Vec<usize> = (0..self.views.len()).collect();
        order.sort_by_key(|&index| &self.outputs.views[index].name);
        for index in order {
            if !self.outputs.skips_maps_at_end && !self.views[index].is_bequeathed {
                self.map(index, 0, 1, region, world);
            }
            self.tell_lost_updates(index, region);
        }
        self.tell_totals(region);
    }
}
