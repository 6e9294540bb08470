//! Loads an object from the machine's ordinary compiler, and lifts its code to the verifier's instructions.
//!
//! ```text
//! image ──▶ paths ──▶ translate ──▶ prune ──▶ homes, lower
//! sections  follows    a graph of   what is    registers, and
//!           each call  values       needed     instructions
//! ```
//!
//! Nothing here is trusted. What runs is emitted from the lifted form once that is verified, and never the object's own
//! bytes, so a mistake here can give a wrong figure but cannot harm the target.

mod graph;
mod homes;
mod image;
mod imports;
mod lower;
mod paths;
mod prune;
mod remainder;
mod shape;
mod translate;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use object::{Object as _, ObjectKind, ObjectSymbol, SectionIndex, SymbolKind};
use rustc_hash::FxHashMap;

use self::image::Image;
use self::lower::{Links, Referent};
use self::paths::{Followed, Refusal, refuse, undefined};
use self::translate::Rereads;
use crate::arch::{Lifter, Native};
use crate::maps::{Home, Map, Shape};
use crate::meaning::{Address, Base};
use crate::object::{self as loading, Description, Elf, Loaded, Object, data, printk};
use crate::{Diagnostic, Function, FunctionId, MapId, Origin, Source};

/// What `informer probe --header` prints.
pub static HEADER: LazyLock<String> =
    LazyLock::new(|| include_str!("informer.h").replace("/* The registers go here. */\n", Native::HEADER));

/// Gives the line that the instruction at an offset in a section comes from.
pub type Lines<'a> = dyn Fn(usize, u64) -> Option<Source> + 'a;

/// Whether these are the bytes of an ELF file for this machine.
pub fn is_native(bytes: &[u8]) -> bool {
    Elf::parse(bytes).is_ok_and(|elf| elf.architecture() == Native::MACHINE)
}

/// If it fails, `sources` has the lines that the error may point at.
pub fn load(
    bytes: &[u8],
    description: &mut dyn Description,
    lines: &Lines,
    sources: &mut Vec<Source>,
) -> Loaded<Object> {
    const MOST_RETRIES: usize = 8;
    let known = sources.clone();
    let mut attempt = |spared: &BTreeSet<Address>| {
        sources.clone_from(&known);
        let mut rereading = Rereading { spared: spared.clone(), found: BTreeSet::new() };
        (load_with(bytes, description, lines, sources, &mut rereading), rereading.found)
    };
    let passes = |loaded: &Loaded<Object>| loaded.as_ref().is_ok_and(|object| crate::verify(&object.program).is_ok());
    let (faithful, mut spared) = attempt(&BTreeSet::new());
    if spared.is_empty() || passes(&faithful) {
        return faithful;
    }
    // Each function that can do without keeps its reads.
    for entry in spared.clone().into_iter().take(if spared.len() > 1 { MOST_RETRIES } else { 0 }) {
        spared.remove(&entry);
        spared.extend((!passes(&attempt(&spared).0)).then_some(entry));
    }
    attempt(&spared).0
}

/// The entries of the functions that read a word again after a test has bounded it.
struct Rereading {
    /// These take the first value for the second.
    spared: BTreeSet<Address>,
    found: BTreeSet<Address>,
}

fn load_with(
    bytes: &[u8],
    description: &mut dyn Description,
    lines: &Lines,
    sources: &mut Vec<Source>,
    rereading: &mut Rereading,
) -> Loaded<Object> {
    let (elf, mut object) = (loading::parse(bytes)?, Object::default());
    if elf.kind() != ObjectKind::Relocatable || elf.architecture() != Native::MACHINE {
        return loading::refuse(
            "this ELF file is a program or a library, and not an object",
            "compile with -c, or with --emit=obj",
        );
    } else if elf.section_by_name(".gnu.lto_.opts").is_some() && elf.symbol_by_name("__gnu_lto_slim").is_some() {
        return loading::refuse("the object has no machine code", "compile without -flto");
    }
    let data = data::load(&elf, description, &mut object, |it| image::is_constant(it) || image::is_for_others(it))?;
    let image = Image::new(&elf, data, &mut object)?;
    let (origins, quotes, callbacks) = Default::default();
    let mut linker = Linker {
        image: &image,
        object,
        lines,
        sources,
        origins,
        quotes,
        callbacks,
        unlifted: Vec::new(),
        printk: None,
        rereading,
    };
    for (entry, name) in entries(&elf, &image) {
        let (section, origin) = (image.section(entry).map_or("", |it| it.name), linker.quote(entry).0);
        let function = linker.function(entry, None);
        linker.object.add_routine(name, section, function, origin)?;
    }
    while let Some((entry, arguments, id)) = linker.unlifted.pop() {
        linker.object.program.functions[id.0] =
            linker.lift(entry, arguments).map_err(|refusal| linker.diagnostic(refusal))?;
    }
    linker.object.finish(sources)
}

/// The functions in the probes' sections. The assembler's need no type, and a section with no name in it has one.
fn entries<'a>(elf: &Elf<'a>, image: &Image<'a>) -> BTreeMap<Address, &'a str> {
    let mut entries = BTreeMap::new();
    for (&index, section) in image.constants.iter().filter(|(_, it)| it.is_code && loading::holds_routines(it.name)) {
        let at = |offset: u64| Address { base: Base::Section(index), offset: offset as i64 };
        let own = elf.symbols().filter(|symbol| symbol.section_index() == Some(SectionIndex(index)));
        let has_global = elf.symbols().any(|it| it.section_index() == Some(SectionIndex(index)) && it.is_global());
        // The compiler's clones and cold parts of a function stay in its section.
        let is_part = |symbol: &object::Symbol| symbol.is_local() && symbol.name().is_ok_and(|name| name.contains('.'));
        let is_called = |symbol: &object::Symbol| has_global && section.is_named(symbol.address() as i64);
        let functions =
            own.filter(|it| it.is_global() || (it.kind() == SymbolKind::Text && !is_part(it) && !is_called(it)));
        let before = entries.len();
        entries.extend(functions.map(|symbol| (at(symbol.address()), symbol.name().unwrap_or_default())));
        entries.extend((entries.len() == before).then_some((at(0), section.name)));
    }
    entries
}

struct Linker<'a> {
    image: &'a Image<'a>,
    object: Object,
    lines: &'a Lines<'a>,
    sources: &'a mut Vec<Source>,
    origins: FxHashMap<(String, usize), Origin>,
    quotes: FxHashMap<Address, (Origin, Arc<str>)>,
    callbacks: FxHashMap<(Address, Option<usize>), FunctionId>,
    /// Each has a number of arguments if it is a callback.
    unlifted: Vec<(Address, Option<usize>, FunctionId)>,
    printk: Option<FunctionId>,
    rereading: &'a mut Rereading,
}

impl Linker<'_> {
    fn function(&mut self, entry: Address, arguments: Option<usize>) -> FunctionId {
        *self.callbacks.entry((entry, arguments)).or_insert_with(|| {
            let id = self.object.add_function(Function::default());
            self.unlifted.push((entry, arguments, id));
            id
        })
    }

    fn lift(&mut self, entry: Address, arguments: Option<usize>) -> Followed<Function> {
        let paths = paths::follow(entry, self.image)?;
        let mut rereads = if self.rereading.spared.contains(&entry) { Rereads::Spared } else { Rereads::Anew };
        let mut graph = translate::translate(&paths, arguments, &mut rereads);
        self.rereading.found.extend((rereads == Rereads::Made).then_some(entry));
        if rereads == Rereads::Spared {
            self.object.notices.push(format!(
                "In `{}`, a word that has passed a test of its range is not read anew, since it could have left that range.\n  \
                 To have each read made, test and use a local copy.",
                self.image.name(entry).trim_end_matches("+0x0")
            ));
        }
        let stack = if prune::prune(&mut graph) { translate::frame_size(&paths) } else { 0 };
        let (function, sites) = lower::lower(&graph, stack, self)?;
        let (origins, quotes) = sites.into_iter().map(|site| self.quote(site)).unzip();
        let name = self.image.name(entry).trim_end_matches("+0x0").into();
        Ok(Function { name, origins, quotes, ..function })
    }

    /// An instruction's line, and how a message shows the instruction itself.
    fn quote(&mut self, site: Address) -> (Origin, Arc<str>) {
        let quote = || {
            let Some(code) = self.image.code(site) else { return (Origin::UNKNOWN, self.image.name(site).into()) };
            let origin = (self.lines)(code.section, site.offset as u64).map_or(Origin::UNKNOWN, |line| {
                *self.origins.entry((line.name.clone(), line.first_line)).or_insert_with(|| {
                    let (start, end) = (line.text.len() - line.text.trim_start().len(), line.text.trim_end().len());
                    self.sources.push(line);
                    Origin { source: self.sources.len() as u32 - 1, start: start.min(end) as u32, end: end as u32 }
                })
            });
            let operand =
                self.image.symbol_used_at(site).map(|name| format!(", which names `{name}`")).unwrap_or_default();
            (
                origin,
                format!("`{}` at {}{operand}", Native::spelling(code, site.offset as u64), self.image.name(site))
                    .into(),
            )
        };
        self.quotes.entry(site).or_insert_with(quote).clone()
    }

    fn diagnostic(&mut self, Refusal { site, message, help }: Refusal) -> Diagnostic {
        let (origin, quote) = self.quote(site);
        Diagnostic::new(origin, format!("{message}: {quote}"), help)
    }

    /// The table in which the header's `bpf_usdt_arg` looks a site up.
    fn usdt_sites(&mut self) -> MapId {
        let known = self.object.program.maps.iter().position(|map| map.name == data::USDT_SPECIFICATIONS);
        let table = || Map::new(data::USDT_SPECIFICATIONS, Home::Shared, Shape::Array, 4, loading::USDT_SITE_SIZE, 256);
        known.map_or_else(|| data::add(&mut self.object, table()), MapId)
    }
}

impl Links for Linker<'_> {
    fn referent(&mut self, site: Address, address: Address) -> Followed<Referent> {
        let data = || self.image.in_map(address).map(|(map, offset)| Referent::Data(map, offset));
        match (address.base, self.image.defined_map(address).map(Referent::Map).or_else(data)) {
            (_, Some(referent)) => Ok(referent),
            (Base::Import(symbol), _) if self.image.import(symbol) == data::USDT_SPECIFICATIONS => {
                Ok(Referent::Map(self.usdt_sites()))
            }
            (Base::Import(symbol), _) if imports::meaning(self.image.import(symbol), address).is_some() => {
                Ok(Referent::Number(image::import_number(symbol)))
            }
            (Base::Import(symbol), _) => undefined(site, self.image.import(symbol)),
            _ => refuse(
                site,
                "this refers to something that is neither a variable nor a whole map",
                "pass a map's address only to helpers",
            ),
        }
    }

    fn callback(&mut self, site: Address, entry: Option<Address>, arguments: usize) -> Followed<FunctionId> {
        match entry.filter(|&entry| self.image.is_instruction(entry)) {
            Some(entry) => Ok(self.function(entry, Some(arguments))),
            None => {
                refuse(site, "the callback is not one known function of the object", "pass the function by its name")
            }
        }
    }

    fn printk(&mut self) -> FunctionId {
        *self.printk.get_or_insert_with(|| printk::add(&mut self.object)[1])
    }
}
