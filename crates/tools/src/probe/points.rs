//! Finds the places in a file that a probe stands for.

use std::collections::BTreeMap;

use binary::SymbolKind;
use debuginfo::InlinedFunction;
use engine::ModuleFile;
use model::ModuleAddress;
use patch::{Analysis, Trigger};
use routine::arch::{Backend, Native};
use routine::place::{Code, Probe, Watched};
use text::{FunctionName, FunctionPattern, Wildcard, split_parameters};

use super::files::ProbedFile;
use super::variables::Namesakes;
use crate::inlined::{self, Host};

pub(super) struct Point {
    pub described: script::Point,
    /// `None` if it is in no file, or in one that is not at hand.
    pub place: Option<Place>,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub address: ModuleAddress,
    /// For a function that starts there, it leaves out a jump back to that first instruction.
    pub trigger: Trigger,
    /// The inlined call that starts there, and whether each start of it is sure to count once.
    pub inlined: Option<(debuginfo::Key, bool)>,
    pub semaphore: Option<ModuleAddress>,
}

/// Why a probe has no place.
pub(super) enum Miss {
    /// Something that another build may have.
    Absent(String, &'static str),
    Unsafe(String, &'static str),
}

const LIST: &str = "`informer probe -l 'uprobe:FILE:*'` lists the functions; a stripped one has no name, and an inlined one needs -g and may have left no trace";

pub(super) fn is_pattern(name: &str) -> bool {
    FunctionPattern::new(name, Wildcard::new).is_glob()
}

/// Every name of the function at `entry`, as linked and as written.
pub(super) fn names_at(module: &ModuleFile, sorted: &[&binary::Symbol], entry: ModuleAddress) -> Vec<String> {
    let here = sorted[sorted.partition_point(|symbol| symbol.address < entry)..]
        .iter()
        .take_while(|symbol| symbol.address == entry);
    [module.function_name(entry)]
        .into_iter()
        .chain(here.flat_map(|symbol| [symbol.name.clone(), module.debug.name(&symbol.name)]))
        .collect()
}

pub(super) fn sorted_symbols(module: &ModuleFile) -> Vec<&binary::Symbol> {
    let mut symbols: Vec<_> = module.symbols().filter(|symbol| symbol.kind != SymbolKind::Data).collect();
    symbols.sort_by_key(|symbol| symbol.address);
    symbols
}

/// The symbols that match as linked or as written, each with the name that did.
pub(super) fn matching<'a>(module: &'a ModuleFile, pattern: &str) -> Vec<(&'a binary::Symbol, String)> {
    let (written, linked) = (FunctionPattern::new(pattern, Wildcard::new), Wildcard::new(pattern));
    let has_list = !split_parameters(pattern).1.is_empty();
    let is_written = |symbol: &str| {
        written.matches(&debuginfo::demangle(symbol))
            && (!has_list
                || written.matches(FunctionName::new(&module.debug.name(symbol), &module.debug.parameters(symbol))))
    };
    let name = |symbol: &'a binary::Symbol| match &symbol.name {
        name if name.is_empty() || !written.may_match(name) => None,
        name if linked.matches(name) => Some((symbol, name.clone())),
        name => is_written(name).then(|| (symbol, module.debug.name(name))),
    };
    let found: Vec<_> = module.symbols().filter_map(name).collect();
    // As in gdb, a method's `const` may be left out.
    if found.is_empty() && has_list && pattern.ends_with(')') {
        matching(module, &format!("{pattern} const"))
    } else {
        found
    }
}

/// Of several names for one function, users know the public and short one.
pub(super) fn best_first(mut symbols: Vec<(&binary::Symbol, String)>) -> Vec<(&binary::Symbol, String)> {
    symbols.sort_by_key(|(symbol, name)| (!symbol.exported, name.starts_with('_'), name.len()));
    symbols
}

/// The functions that an IFUNC's resolver may choose.
pub(super) fn choices(analysis: &Analysis, resolver: usize) -> impl Iterator<Item = ModuleAddress> {
    analysis.addresses_taken(&analysis.functions[resolver]).filter(|&choice| analysis.function_at(choice).is_some())
}

/// The address and name of each function that matches, once. An IFUNC stands for the functions that it may choose.
fn functions(
    file: &ProbedFile,
    analysis: &Analysis,
    pattern: &str,
    path: &str,
) -> Result<Vec<(ModuleAddress, String)>, Miss> {
    let (symbols, mut found) = (best_first(matching(&file.module, pattern)), Vec::new());
    for (symbol, name) in &symbols {
        match (symbol.kind, analysis.function_at(symbol.address)) {
            (SymbolKind::Resolver, Some(resolver)) => {
                found.extend(choices(analysis, resolver).map(|choice| (choice, name.clone())))
            }
            (SymbolKind::Data, _) => {}
            (_, function) if function.is_some() || symbol.name == pattern => found.push((symbol.address, name.clone())),
            _ => {}
        }
    }
    found.sort_by_key(|(address, _)| *address);
    found.dedup_by_key(|(address, _)| *address);
    match (found.is_empty(), symbols.iter().any(|(symbol, _)| symbol.kind == SymbolKind::Data) && !is_pattern(pattern))
    {
        (false, _) => Ok(found),
        (true, true) => Err(Miss::Unsafe(
            format!("`{pattern}` is data, and a probe goes only into code"),
            "probe a function that uses it, and read it with uaddr()",
        )),
        (true, false) => Err(Miss::Absent(format!("{path} has no function `{pattern}`"), LIST)),
    }
}

pub(super) fn inlined_functions(module: &ModuleFile, pattern: &str) -> Vec<InlinedFunction> {
    let code = matching(module, pattern).into_iter().filter(|(symbol, _)| symbol.kind != SymbolKind::Data);
    let code: Vec<_> = code.map(|(symbol, _)| symbol).collect();
    inlined::functions(module, &FunctionPattern::new(pattern, Wildcard::new), &code)
}

/// The start of each inlined call, with its function's name.
fn inlined_starts(
    module: &ModuleFile,
    analysis: &Analysis,
    functions: impl Iterator<Item = InlinedFunction>,
) -> Vec<(Place, String)> {
    let (mut hosts, mut starts) = (BTreeMap::new(), Vec::new());
    for function in functions {
        for call in function.calls {
            let host = analysis.function_holding(call.entries[0]);
            let host = host.map(|place| &*hosts.entry(place).or_insert_with(|| Host::new(module, analysis, place)));
            let call = host.map_or(call.clone(), |host| host.with_start_found(call));
            starts.extend(call.entries.iter().map(|&address| {
                let (trigger, is_certain) = host.map_or((Trigger::Always, false), |host| host.trigger(&call, address));
                (
                    Place { address, trigger, inlined: Some((call.key, is_certain)), semaphore: None },
                    function.name.clone(),
                )
            }));
        }
    }
    starts
}

/// The address and name of each variable that matches, once.
fn variables(module: &ModuleFile, pattern: &str, path: &str) -> Result<Vec<(ModuleAddress, String)>, Miss> {
    let symbols = best_first(matching_data(module, pattern));
    let data = symbols.iter().filter(|(symbol, _)| symbol.kind == SymbolKind::Data && symbol.size != 0);
    let found: BTreeMap<_, _> =
        data.rev().map(|(symbol, _)| (symbol.address, module.debug.name(&symbol.name))).collect();
    match found.is_empty() {
        false => Ok(found.into_iter().collect()),
        true if super::thread_locals::named(module, pattern).is_some() => Err(Miss::Unsafe(
            format!("each thread has its own `{pattern}`"),
            "watch one thread's by its address, or read it in a uprobe",
        )),
        true if symbols.iter().any(|(symbol, _)| symbol.kind != SymbolKind::Data) && !is_pattern(pattern) => {
            Err(Miss::Unsafe(format!("`{pattern}` is a function"), "use a uprobe, or the mode x"))
        }
        true => Err(Miss::Absent(
            format!("{path} has no variable `{pattern}`"),
            "`informer probe -l 'watchpoint:FILE:*:w'` lists the variables; a stripped one has no name",
        )),
    }
}

/// The symbols of this name, or else a function's static variables, which have a suffix or a prefix.
fn matching_data<'a>(module: &'a ModuleFile, pattern: &str) -> Vec<(&'a binary::Symbol, String)> {
    let mut all = spellings_of_variable(pattern).into_iter().map(|pattern| matching(module, &pattern));
    all.find(|symbols| !symbols.is_empty()).unwrap_or_default()
}

pub(super) fn spellings_of_variable(pattern: &str) -> [String; 4] {
    [pattern.into(), format!("{pattern}.*"), format!("*.{pattern}"), format!("*::{pattern}")]
}

/// Where these probes may go in a module, if that is known without its analysis.
pub(super) fn focus<'a>(module: &ModuleFile, probes: impl Iterator<Item = &'a Probe>) -> Option<Vec<ModuleAddress>> {
    let places = |probe: &Probe| match probe {
        Probe::Code { place: Code::Function(pattern) | Code::Offset(pattern, 0), .. } => {
            let symbols = matching(module, pattern).into_iter().filter(|(symbol, _)| symbol.kind != SymbolKind::Data);
            let calls = inlined_functions(module, pattern).into_iter().flat_map(|function| function.calls);
            Some(symbols.map(|(symbol, _)| symbol.address).chain(calls.flat_map(|call| call.entries)).collect())
        }
        Probe::Code { place: Code::Line(source, line), .. } => {
            module.debug.dwarf()?.addresses_of_line(source, *line).ok()
        }
        Probe::Code { place: Code::Address(address), .. } => Some(vec![ModuleAddress(*address)]),
        Probe::Usdt { .. } => Some(module.elf.usdt_probes()?.iter().map(|note| note.address).collect()),
        _ => None,
    };
    // An IFUNC may choose a probed function, which only its code shows.
    let has_choices = module.symbols().any(|symbol| symbol.kind == SymbolKind::Resolver);
    Some(probes.map(places).collect::<Option<Vec<_>>>().filter(|_| !has_choices)?.concat()).filter(|it| !it.is_empty())
}

/// `index` is that of the file, and `path` is how the probe's name spells it.
pub(super) fn find(
    request: usize,
    probe: &Probe,
    (index, path): (usize, &str),
    file: &ProbedFile,
    analysis: &Analysis,
) -> Result<Vec<Point>, Miss> {
    let point = |name: String, address, is_function, function: Option<&str>| {
        let holder = || {
            analysis
                .function_holding(address)
                .map(|function| file.module.function_name(analysis.functions[function].entry))
        };
        let function = function.map(|name| file.module.debug.name(name)).or_else(holder).unwrap_or_default();
        let described =
            script::Point { request, name, function, file: Some(index), operands: Vec::new(), is_inlined: false };
        let trigger = if is_function { Trigger::Entry } else { Trigger::Always };
        Point { described, place: Some(Place { address, trigger, inlined: None, semaphore: None }) }
    };
    let (code, on_return) = match probe {
        Probe::Code { place, on_return, .. } => (place, *on_return),
        Probe::Usdt { provider, name, .. } => {
            let mut points = Vec::new();
            let (provider, name) = (Wildcard::new(provider), Wildcard::new(name));
            let is_named = |note: &&binary::Usdt| provider.matches(&note.provider) && name.matches(&note.name);
            let damaged = || Miss::Unsafe(format!("the USDT notes of {path} are damaged"), "build or install it again");
            for note in file.module.elf.usdt_probes().ok_or_else(damaged)?.iter().filter(is_named) {
                let mut point =
                    point(format!("usdt:{path}:{}:{}", note.provider, note.name), note.address, false, None);
                let address_of = |name: &str| {
                    let namesakes =
                        Namesakes::new(name, file, file.module.symbols().filter(|symbol| symbol.name == name));
                    namesakes.meant_at(note.address, analysis).map(|symbol| symbol.address.0)
                };
                point.described.operands = Native::usdt_arguments(&note.arguments, &address_of);
                point.place = point.place.map(|place| Place { semaphore: note.semaphore, ..place });
                points.push(point);
            }
            let absent = Miss::Absent(
                format!("{path} has no USDT probe `{provider}:{name}`"),
                "`informer probe -l 'usdt:FILE:*'` lists them",
            );
            return if points.is_empty() { Err(absent) } else { Ok(points) };
        }
        Probe::Watch { watched: Watched::Variable { name, .. }, mode } => {
            let point = |(address, name)| point(format!("watchpoint:{path}:{name}:{mode}"), address, false, None);
            return Ok(variables(&file.module, name, path)?.into_iter().map(point).collect());
        }
        _ => return Ok(Vec::new()),
    };
    let prefix = format!("{}:{path}", if on_return { "uretprobe" } else { "uprobe" });
    let mut points = Vec::new();
    match code {
        Code::Function(pattern) => {
            let inlined = inlined_functions(&file.module, pattern);
            let functions = match functions(file, analysis, pattern, path) {
                Err(Miss::Absent(..)) if !inlined.is_empty() && on_return => {
                    let message = format!("`{pattern}` is inlined everywhere in {path}, so it never returns");
                    return Err(Miss::Absent(
                        message,
                        "time it with `informer trace -F`, or build it with -fno-inline",
                    ));
                }
                Err(Miss::Absent(..)) if !inlined.is_empty() => Vec::new(),
                found => found?,
            };
            for (place, name) in inlined_starts(&file.module, analysis, inlined.into_iter().filter(|_| !on_return)) {
                let described = point(format!("{prefix}:{name}"), place.address, false, Some(&name)).described;
                points.push(Point { described: script::Point { is_inlined: true, ..described }, place: Some(place) });
            }
            points.extend(functions.iter().map(|(entry, name)| {
                point(format!("{prefix}:{name}"), *entry, analysis.function_at(*entry).is_some(), Some(name))
            }));
        }
        Code::Offset(pattern, offset) => {
            for (entry, name) in functions(file, analysis, pattern, path)? {
                let size = file
                    .module
                    .symbols()
                    .filter(|symbol| symbol.address == entry)
                    .map(|symbol| symbol.size)
                    .max()
                    .unwrap_or(0);
                if *offset >= size && analysis.function_holding(entry + *offset) != analysis.function_holding(entry) {
                    return Err(Miss::Unsafe(
                        format!("`{name}` ends before offset {offset}"),
                        "`informer probe -l 'uprobe:FILE:FUNCTION+*'` lists its instructions",
                    ));
                }
                points.push(point(format!("{prefix}:{name}+{offset}"), entry + *offset, false, Some(&name)));
            }
        }
        Code::EveryInstruction(pattern) => {
            for (entry, name) in functions(file, analysis, pattern, path)? {
                let instructions = analysis
                    .function_holding(entry)
                    .into_iter()
                    .flat_map(|function| analysis.instructions(&analysis.functions[function]));
                points.extend(instructions.map(|address| {
                    point(format!("{prefix}:{name}{:+}", (address - entry) as i64), address, false, Some(&name))
                }));
            }
        }
        Code::Address(address) => {
            points.push(point(format!("{prefix}:{address:#x}"), ModuleAddress(*address), on_return, None))
        }
        Code::Line(source, line) => {
            let debug = file.debug().ok_or_else(|| {
                Miss::Absent(format!("{path} has no line numbers"), "build it with -g, or install its debug package")
            })?;
            let addresses = debug
                .dwarf()
                .addresses_of_line(source, *line)
                .map_err(|why| Miss::Absent(why, "choose a line that holds a statement"))?;
            let addresses = addresses.into_iter().filter(|&address| analysis.function_holding(address).is_some());
            points.extend(addresses.map(|address| point(format!("{prefix}:{source}:{line}"), address, false, None)));
        }
    }
    if on_return
        && points.iter().filter_map(|point| point.place).any(|place| analysis.function_at(place.address).is_none())
    {
        return Err(Miss::Unsafe("a return probe takes the start of a function".into(), LIST));
    }
    Ok(points)
}
