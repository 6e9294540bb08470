//! Where a function's arguments are at its entry, and its result as it returns.
//!
//! There are two witnesses. The calling convention knows every value, but a compiler that sees all the calls of a
//! function may pass what it likes, and DWARF does not always say which convention is in use. DWARF's locations are
//! mostly true, but have holes. So the conventions that the function may have are held against the locations, and those
//! that fit fill the holes where they all agree. Any other place is unknown.

use std::cell::{LazyCell, OnceCell};
use std::rc::Rc;

use gimli::AttributeValue;
use model::ModuleAddress;
use rustc_hash::FxHashSet;

use super::Variable;
use super::described::{Moment, Site, has_one_location};
use crate::arch::{Architecture, Call, Compiler, Convention, Left, Native, Rules};
use crate::dwarf::Entry;
use crate::location::{Location, Piece, Storage};
use crate::symbolizer::DebugInfo;
use crate::types::{Form, Kind, Type, Types, underlying};

/// In the names of the copies of a function that have other parameters.
const CLONE_MARKS: [&str; 4] = [".isra", ".constprop", ".part", ".specialized"];
/// More are taken for damage.
const MOST_PARAMETERS: usize = 512;
const DW_CC_LLVM_WIN64: gimli::DwCc = gimli::DwCc(0xc1);
const DW_CC_LLVM_SYSV: gimli::DwCc = gimli::DwCc(0xc2);

/// What the rest of a module tells of a function.
pub struct Callee<'a> {
    pub entry: ModuleAddress,
    /// As linked, or empty.
    pub symbol: &'a str,
    /// Whether its symbol is, as link-time optimisation makes most.
    pub is_local: bool,
    /// Whether there may be calls that the compiler did not see, so that it had to keep to the convention.
    pub is_address_taken: bool,
}

pub struct Signature {
    pub parameters: Vec<Variable>,
    pub is_variadic: bool,
    /// `None` for `void`.
    pub result: Option<Variable>,
    /// The compiler saw every call, and need not compute a result that none of them reads.
    pub may_drop_result: bool,
}

struct Parameter<'a> {
    declared: Entry<'a>,
    /// Its entry in this copy of the function.
    concrete: Option<Entry<'a>>,
}

impl Signature {
    /// That of a C function with these types.
    pub fn of_prototype(parameters: Vec<(String, Rc<Type>)>, is_variadic: bool, result: Option<Rc<Type>>) -> Self {
        let kinds: Vec<_> = parameters.iter().map(|parameter| parameter.1.clone()).collect();
        let rules = Rules { convention: Convention::C, compiler: Compiler::Gcc, doubts_mean_memory: false };
        let call = Native::call(rules, &kinds, result.as_deref());
        let variable = |((name, kind), location)| Variable { name, kind, location };
        Self {
            parameters: parameters.into_iter().zip(call.parameters).map(variable).collect(),
            is_variadic,
            result: result.map(|kind| variable(((String::new(), kind), call.result))),
            may_drop_result: false,
        }
    }

    /// `None` if DWARF does not describe the function's parameters.
    pub fn of(callee: &Callee<'_>, debug: &DebugInfo, types: &Types) -> Option<Self> {
        let is_entry =
            |function: &Entry<'_>| function.part_at(callee.entry).is_some() && !callee.symbol.contains(".cold");
        let function = debug.dwarf()?.function_holding(callee.entry).filter(is_entry)?;
        let site = Site { elf: debug.elf(), function, address: callee.entry, moment: Moment::Entry(OnceCell::new()) };
        let (parameters, is_variadic) = parameters(function);
        let result = underlying(function.kind()).map(|_| types.passed(function.kind(), 0));
        let kinds: Vec<_> = parameters.iter().map(|it| types.passed(it.declared.kind(), 0)).collect();
        let (compiler, described) = (compiler(function), Vec::new());
        let is_optimised = compiler != Compiler::Gcc && is_optimised(&site, compiler);
        let mut evidence = Evidence { callee, compiler, is_optimised, site, parameters, kinds, result, described };
        // With only line tables, every function looks like this.
        if evidence.kinds.is_empty() && evidence.result.is_none() && !evidence.has(gimli::DW_AT_prototyped) {
            return None;
        }
        evidence.described = evidence.describe();
        Some(evidence.weigh(is_variadic))
    }
}

/// What is known of one function.
struct Evidence<'a> {
    callee: &'a Callee<'a>,
    compiler: Compiler,
    /// By LLVM.
    is_optimised: bool,
    site: Site<'a>,
    parameters: Vec<Parameter<'a>>,
    kinds: Vec<Rc<Type>>,
    result: Option<Rc<Type>>,
    /// Where DWARF has each parameter at the entry.
    described: Vec<Location>,
}

impl Evidence<'_> {
    fn has(&self, attribute: gimli::DwAt) -> bool {
        self.site.function.lineage().any(|it| it.own(attribute).is_some())
    }

    fn stated_convention(&self) -> gimli::DwCc {
        match self.site.function.lineage().find_map(|it| it.own(gimli::DW_AT_calling_convention)) {
            Some(AttributeValue::CallingConvention(convention)) => convention,
            _ => gimli::DW_CC_normal,
        }
    }

    /// Those that the function may have, in groups. A group is tried only if none before it fits.
    fn conventions(&self) -> &'static [&'static [Convention]] {
        use Convention::*;
        let is_foreign_to_c = || self.kinds.iter().chain(&self.result).any(|kind| is_foreign_to_c(kind));
        match (self.compiler, self.stated_convention()) {
            // Nothing marks an `extern "C"` function, and only its types can rule that out.
            (Compiler::Rustc, _) if self.callee.symbol.starts_with('_') && is_foreign_to_c() => &[&[Rust], &[C]],
            (Compiler::Rustc, _) => &[&[Rust, C]],
            // Nor does gcc mark an `ms_abi` one.
            (Compiler::Gcc, gimli::DW_CC_normal) => &[&[C], &[Microsoft]],
            (_, gimli::DW_CC_normal | gimli::DW_CC_program | gimli::DW_CC_nocall | DW_CC_LLVM_SYSV) => &[&[C]],
            (_, DW_CC_LLVM_WIN64) => &[&[Microsoft]],
            _ => &[&[]],
        }
    }

    fn calls(&self, conventions: &[Convention]) -> Vec<Call> {
        let both = |&convention| {
            [false, true].map(|doubts_mean_memory| Rules { convention, compiler: self.compiler, doubts_mean_memory })
        };
        conventions
            .iter()
            .flat_map(both)
            .map(|rules| Native::call(rules, &self.kinds, self.result.as_deref()))
            .collect()
    }

    fn is_clone(&self) -> bool {
        self.stated_convention() == gimli::DW_CC_nocall
            || CLONE_MARKS.iter().any(|mark| self.callee.symbol.contains(mark))
    }

    /// Whether the compiler cannot have taken out a parameter, since it has not seen every call.
    fn has_every_parameter(&self) -> bool {
        let is_local = self.callee.is_local || !self.has(gimli::DW_AT_external);
        !self.is_clone() && (self.compiler == Compiler::Gcc || self.callee.is_address_taken || !is_local)
    }

    fn describe(&self) -> Vec<Location> {
        let locate = |(parameter, kind): (&Parameter<'_>, &Rc<Type>)| match parameter.concrete {
            _ if kind.size == 0 && kind.has_layout() => Location::Direct(Vec::new()),
            Some(concrete) => self.site.locate(concrete, kind.size.max(1)),
            None => Location::OptimisedOut,
        };
        let mut described: Vec<_> = self.parameters.iter().zip(&self.kinds).map(locate).collect();
        if self.compiler != Compiler::Gcc {
            let is_as_declared = self.has_every_parameter() || !self.is_optimised;
            let calls: Vec<_> = self.conventions().concat().into_iter().map(|it| self.calls(&[it])).collect();
            mend_addresses(&mut described, &self.kinds, &calls, is_as_declared);
        }
        if self.has_every_parameter() {
            described.iter_mut().for_each(forget_constants);
        }
        forget_shared(&mut described);
        described
    }

    fn fits(&self, call: &Call) -> bool {
        let mut all = self.parameters.iter().zip(&self.described).zip(&call.parameters);
        all.all(|((parameter, described), passed)| {
            let is_behind_register = || parameter.concrete.is_some_and(|it| self.site.is_behind_register(it));
            let is_direct = matches!(passed, Location::Direct(it) if !it.is_empty());
            !(described.contradicts(passed) || is_direct && is_behind_register())
        })
    }

    /// The calls that the function may get.
    fn fitting(&mut self) -> Vec<Call> {
        let fitting = |conventions: &&[Convention]| {
            Some(self.calls(conventions).into_iter().filter(|call| self.fits(call)).collect::<Vec<_>>())
                .filter(|it| !it.is_empty())
        };
        let is_clone = self.is_clone();
        match self.conventions().iter().filter(|_| !is_clone).find_map(fitting) {
            Some(fitting) => fitting,
            None if self.is_optimised || (self.compiler == Compiler::Gcc && !is_clone) => self.despite_assignments(),
            None => Vec::new(),
        }
    }

    /// A body that begins by exchanging its parameters needs no instruction for that, so DWARF has them in each other's
    /// registers from the entry on. No optimiser passes them in another order than they are declared in.
    fn despite_assignments(&mut self) -> Vec<Call> {
        let (mut calls, used) = (self.calls(&self.conventions().concat()), registers(&self.described));
        let is_exchanged = calls.iter().any(|call| is_out_of_order(&self.described, call));
        let is_among = |call: &Call| used.is_subset(&registers(&call.parameters));
        if is_exchanged || (self.has_every_parameter() && calls.iter().any(is_among)) {
            let in_registers = self.described.iter_mut().filter(|it| !registers(std::slice::from_ref(it)).is_empty());
            in_registers.for_each(|location| *location = Location::Unknown);
        }
        calls.retain(|call| is_exchanged && !self.is_clone() && used == registers(&call.parameters) && self.fits(call));
        calls
    }

    /// Where the result is, if the function gets one of the `fitting` calls.
    fn returned(&self, fitting: &[Call], read: impl Fn(Storage) -> bool) -> Location {
        // An optimiser that changes the arguments leaves the result where it was, or drops it.
        let others = if fitting.is_empty() { self.calls(self.conventions()[0]) } else { Vec::new() };
        let mut calls: Vec<_> = fitting.iter().chain(&others).collect();
        let (Compiler::Rustc, Some(result)) = (self.compiler, &self.result) else {
            return agreed(calls, |call| &call.result);
        };
        // A register of its own for the result's address shifts no argument, but shows in the code.
        let is_given_place = Native::RESULT_POINTER.is_some_and(|register| read(Storage::General(register)));
        if is_given_place && calls.iter().any(|call| call.result_pointer.is_some()) {
            calls.retain(|call| call.result_pointer.is_some());
        }
        // The arguments do not always tell Rust's convention from C's, which packs two small scalars into one register.
        if calls.iter().any(|call| call.result != calls[0].result)
            && let Some(code) = self.site.function.part_at(self.callee.entry)
        {
            let endings = Native::endings(self.site.elf, code);
            calls.retain(|call| !endings.iter().any(|ending| is_split_otherwise(&call.result, ending)));
        }
        // Some versions of rustc return two words in registers, whatever they hold.
        let is_in_memory = |call: &Call| !fitting.is_empty() && call.result_pointer.is_some_and(&read);
        let may_fit_registers = result.size as usize <= 8 * Native::RESULT_REGISTERS.len();
        match agreed(calls.iter().copied(), |call| &call.result) {
            Location::Indirect(_) if may_fit_registers && !calls.into_iter().all(is_in_memory) => Location::Unknown,
            location => location,
        }
    }

    fn weigh(mut self, is_variadic: bool) -> Signature {
        let (is_clone, fitting) = (self.is_clone(), self.fitting());
        let Self { callee, compiler, is_optimised, ref site, ref described, .. } = self;
        if fitting.is_empty() {
            log::debug!("{:?} follows no known convention, so only DWARF's locations count", callee.symbol);
        }

        // gcc renames a function whose parameters it changes. LLVM need not, and its DWARF may lack a parameter: a
        // Rust closure's first, or an unused class. So there the code must bear a convention out.
        let may_be_reshaped = is_optimised && !callee.is_address_taken;
        let read = LazyCell::new(|| Native::registers_read(site.elf, callee.entry));
        let is_intact = LazyCell::new(|| {
            let is_located = |(it, kind): (&Parameter<'_>, &Rc<Type>)| {
                kind.size == 0 || !is_optimised || it.concrete.is_some_and(|it| it.own(gimli::DW_AT_location).is_some())
            };
            let is_as_declared = compiler != Compiler::Rustc && self.has_every_parameter();
            (is_optimised && !may_be_reshaped && compiler != Compiler::Rustc)
                || ((is_as_declared || self.parameters.iter().zip(&self.kinds).all(is_located))
                    && fitting.iter().all(|call| is_borne_out(call, described, &read)))
        });
        // A function without a prototype gets a `double` for a `float`.
        let is_promoted = |kind: &Type| {
            matches!(kind.kind, Kind::Float)
                && kind.size < 8
                && !self.has(gimli::DW_AT_prototyped)
                && is_c(site.function)
        };
        let locate = |place: usize| match (agreed(&fitting, |call| &call.parameters[place]), &described[place]) {
            _ if is_promoted(&self.kinds[place]) => Location::Unknown,
            (Location::Unknown, described) => described.clone(),
            (passed, _) if compiler == Compiler::Gcc => passed,
            (Location::Indirect(_), described) if may_be_reshaped => described.clone(),
            (passed, described) => really_passed(passed, described, |storage| match storage.is_register() {
                true => *is_intact && read.contains(&storage),
                // Nothing shows that the stack is read, but that DWARF has the parameter somewhere.
                false => *is_intact && (!is_optimised || *described == Location::Unknown),
            }),
        };
        let variable = |(place, parameter): (usize, &Parameter<'_>)| Variable {
            name: parameter.declared.name().unwrap_or_default(),
            kind: self.kinds[place].clone(),
            location: locate(place),
        };
        let parameters = self.parameters.iter().enumerate().map(variable).collect();

        let mut location = self.returned(&fitting, |register| read.contains(&register));
        let is_direct = matches!(location, Location::Direct(_));
        let is_local = !self.has(gimli::DW_AT_external) || (callee.is_local && is_direct);
        let may_drop_result = is_clone || (may_be_reshaped && is_local);
        let is_in_doubt = || match Native::RESULT_POINTER {
            // A function that writes no result has no use for that register.
            Some(register) => !read.contains(&Storage::General(register)),
            // LLVM then writes a result to memory without returning its address.
            None => compiler != Compiler::Gcc,
        };
        if may_drop_result && !is_direct && is_in_doubt() {
            location = Location::Unknown;
        }
        let result = self.result.clone().map(|kind| Variable { name: String::new(), kind, location });
        Signature { parameters, is_variadic, result, may_drop_result }
    }
}

fn agreed<'a>(calls: impl IntoIterator<Item = &'a Call>, location: impl Fn(&Call) -> &Location) -> Location {
    let mut locations = calls.into_iter().map(location);
    locations.next().filter(|&first| locations.all(|it| it == first)).cloned().unwrap_or(Location::Unknown)
}

/// Where an argument's address is passed on the stack, LLVM may say that the argument itself is there.
/// `calls` are by convention. `is_as_declared`: no argument has been taken out, so the slot tells which applies.
fn mend_addresses(described: &mut [Location], kinds: &[Rc<Type>], calls: &[Vec<Call>], is_as_declared: bool) {
    for (place, (location, kind)) in described.iter_mut().zip(kinds).enumerate() {
        if let Location::Direct(pieces) = &location
            && let [Piece { start: 0, size, source }] = pieces[..]
            && source.storage == Storage::Memory(Native::STACK_POINTER)
        {
            let is_there = |call: &Call| call.parameters[place].pieces().first().is_some_and(|it| it.source == source);
            let mut meant: Vec<_> = calls.iter().filter(|calls| is_as_declared && calls.iter().any(is_there)).collect();
            if meant.is_empty() {
                meant.extend(calls);
            }
            let passed: Vec<_> = meant.into_iter().flatten().map(|call| &call.parameters[place]).collect();
            match passed.iter().filter(|passed| matches!(passed, Location::Indirect(_))).count() {
                0 => {}
                count if count == passed.len() && size >= kind.size => *location = Location::Indirect(source),
                _ => *location = Location::Unknown,
            }
        }
    }
}

/// Where callers pass what they like, a constant is what the body assigns before it has read the argument.
fn forget_constants(location: &mut Location) {
    if location.pieces().iter().any(|piece| piece.source.is_constant()) {
        *location = Location::OptimisedOut;
    }
}

/// Whether two parameters are in registers that the call hands out in the other order.
fn is_out_of_order(described: &[Location], call: &Call) -> bool {
    let passed: Vec<_> = call.parameters.iter().map(|it| registers(std::slice::from_ref(it))).collect();
    [false, true].into_iter().any(|is_vector| {
        let pieces = described.iter().flat_map(Location::pieces).map(|piece| piece.source.storage);
        let of_class = pieces.filter(|storage| matches!(storage, Storage::Vector(_)) == is_vector);
        !of_class.filter_map(|storage| passed.iter().position(|it| it.contains(&storage))).is_sorted()
    })
}

/// Whether the function returns less than `result` in one of its registers, and something in another.
fn is_split_otherwise(result: &Location, ending: &[Left]) -> bool {
    let pieces = result.pieces();
    let piece = |left: &Left| pieces.iter().find(|piece| piece.source.storage == left.register);
    ending.iter().any(|left| piece(left).is_some_and(|piece| left.size < piece.size))
        && ending.iter().any(|left| !left.is_read && piece(left).is_none())
}

fn registers(locations: &[Location]) -> FxHashSet<Storage> {
    locations.iter().flat_map(Location::pieces).map(|it| it.source.storage).filter(|it| it.is_register()).collect()
}

/// Two arguments never arrive in one place. If they seem to, the function begins by assigning one to the other.
fn forget_shared(locations: &mut [Location]) {
    let pieces: Vec<_> =
        (0..).zip(&*locations).flat_map(|(place, it)| it.pieces().into_iter().map(move |it| (place, it))).collect();
    let overlap = |one: &Piece, other: &Piece| {
        one.source.storage == other.source.storage
            && !one.source.is_constant()
            && one.source.offset < other.source.advanced(other.size).offset
            && other.source.offset < one.source.advanced(one.size).offset
    };
    for &(place, piece) in pieces.iter().take(MOST_PARAMETERS) {
        if pieces.iter().any(|other| *other != (place, piece) && overlap(&piece, &other.1)) {
            locations[place] = Location::Unknown;
        }
    }
}

/// LLVM has callers leave out what their callee has no use for, even where the convention has a place for it. So a
/// piece counts if DWARF names its storage too, or if `is_used`.
fn really_passed(passed: Location, described: &Location, is_used: impl Fn(Storage) -> bool) -> Location {
    let named = described.pieces();
    let counts = |piece: &Piece| {
        let storage = piece.source.storage;
        named.iter().any(|it| it.source.storage == storage && it.within(piece.start, piece.size).is_some())
            || is_used(storage)
    };
    let mut pieces = passed.pieces();
    let is_padding = pieces.is_empty();
    pieces.retain(counts);
    match passed {
        _ if named.iter().any(|piece| piece.source.is_constant()) || (pieces.is_empty() && !is_padding) => {
            described.clone()
        }
        Location::Direct(_) => Location::Direct(pieces),
        _ => passed,
    }
}

/// Whether the function uses just the registers that the call would fill.
fn is_borne_out(call: &Call, described: &[Location], read: &FxHashSet<Storage>) -> bool {
    let used = registers(described).into_iter().chain(read.iter().copied());
    registers(&call.parameters) == used.filter(|&it| Some(it) != call.result_pointer).collect()
}

fn is_c(function: Entry<'_>) -> bool {
    let origin = function.lineage().last().unwrap_or(function);
    matches!(origin.language(), Some(gimli::DW_LANG_C | gimli::DW_LANG_C89 | gimli::DW_LANG_C99 | gimli::DW_LANG_C11))
}

fn compiler(function: Entry<'_>) -> Compiler {
    let producer = function.producer();
    match producer.split_once("clang version ") {
        _ if function.language() == Some(gimli::DW_LANG_Rust) => Compiler::Rustc,
        Some((_, version)) => {
            Compiler::Clang { version: version.split('.').next().and_then(|it| it.parse().ok()).unwrap_or(u32::MAX) }
        }
        None => Compiler::Gcc,
    }
}

/// For LLVM, which keeps every variable in the frame unless it optimises. Only clang says that it has.
fn is_optimised(site: &Site<'_>, compiler: Compiler) -> bool {
    let says_so = [gimli::DW_AT_call_all_calls, gimli::DW_AT_GNU_all_call_sites];
    let (mut is_optimised, mut has_frame) = (says_so.iter().any(|&it| site.function.own(it).is_some()), false);
    let is_variable = |it: &Entry<'_>| matches!(it.tag(), gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable);
    for variable in site.function.descendants().filter(is_variable) {
        let expression = variable.expression(gimli::DW_AT_location, site.address);
        match expression.and_then(|it| variable.operations(it)).as_deref() {
            _ if is_optimised => break,
            Some([gimli::Operation::Register { .. }, ..]) => is_optimised = true,
            Some([gimli::Operation::FrameOffset { .. } | gimli::Operation::RegisterOffset { .. }, ..]) => {
                has_frame |= has_one_location(variable)
            }
            _ => {}
        }
    }
    is_optimised || (compiler == Compiler::Rustc && !has_frame)
}

/// Tuples, slices and enums with fields.
fn is_foreign_to_c(kind: &Type) -> bool {
    matches!(kind.kind, Kind::Record { form, .. } if form == Form::Variants || kind.name.starts_with(['(', '&', '*']))
}

/// In the order of the declaration, and whether more may follow.
fn parameters<'a>(function: Entry<'a>) -> (Vec<Parameter<'a>>, bool) {
    let list = |function: Entry<'a>| -> Vec<Entry<'a>> {
        let unpack = |it: Entry<'a>| match it.tag() {
            gimli::DW_TAG_GNU_formal_parameter_pack => it.children(),
            _ => vec![it],
        };
        let all =
            function.children().into_iter().flat_map(unpack).filter(|it| it.tag() == gimli::DW_TAG_formal_parameter);
        all.take(MOST_PARAMETERS).collect()
    };
    let origins = std::iter::successors(Some(function), |it| it.follow(gimli::DW_AT_abstract_origin));
    let (origin, own) = (origins.take(4).last().unwrap_or(function), list(function));
    let is_variadic = origin.children().iter().any(|it| it.tag() == gimli::DW_TAG_unspecified_parameters);
    let paired = |declared: Entry<'a>| {
        let concrete = own.iter().find(|it| it.lineage().any(|it| it.key() == declared.key())).copied();
        Parameter { declared, concrete }
    };
    let mut all: Vec<_> = list(origin).into_iter().map(paired).collect();
    // gcc declares constructors and destructors with hidden parameters that most of their copies do not have.
    all.retain(|it| {
        it.concrete.is_some() || !it.declared.name().is_some_and(|it| it == "__in_chrg" || it == "__vtt_parm")
    });
    // gcc may give the members of a pack no origin.
    if all.iter().filter(|it| it.concrete.is_some()).count() < own.len() {
        all = own.into_iter().map(|it| Parameter { declared: it, concrete: Some(it) }).collect();
    }
    (all, is_variadic)
}
