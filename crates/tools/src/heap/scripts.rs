//! Weaves the Python frames that threads tell of into their native stacks.

use std::ops::Range;
use std::rc::Rc;

use abi::heap::{CUT_SHORT, Tail, record};
use engine::{ModuleFile, Sink};
use model::{Bias, Gap, GapKind, TargetAddress};
use recording::{Stack, StackTable};
use rustc_hash::FxHashMap;
use supervise::Pid;
use text::os_text;

use super::stacks::{EMPTY, StackId, Stacks, UNKNOWN_PLACE};
use crate::interpreters::python::{Code, Python};
use crate::interpreters::{Functions, align};

/// In words. The runtime copies no more than this.
const LARGEST_COPY: usize = 1 << 22;
/// In a link of a chain: a call of the loop begins with this frame. The place is above it.
const STARTS_GROUP: u32 = 1;
/// For a frame that is not shown.
const NO_PLACE: u32 = UNKNOWN_PLACE;
/// A link that stands for the outer frames of a script that is too deep.
const LEFT_OUT: u32 = u32::MAX;

/// The interpreter of one space.
#[derive(Clone)]
pub(super) struct Interpreter {
    pub python: Rc<Python>,
    pub bias: Bias,
    pub extent: Range<TargetAddress>,
}

#[derive(Default)]
pub(super) struct Scripts {
    /// By the ids of modules.
    interpreters: FxHashMap<usize, Option<Rc<Python>>>,
    functions: Functions,
    /// A script's frames are a *chain*. Those are numbered as stacks are.
    chains: StackTable,
    /// By a native stack and a chain.
    woven: FxHashMap<(StackId, u32), StackId>,
}

/// What one thread has told.
#[derive(Default)]
pub(super) struct Script {
    /// The present chain and each of its callers', outermost first.
    chains: Vec<u32>,
    pub has_been_cut: bool,
    copy: Vec<[u8; 8]>,
    /// By address, each with the places of the offsets that have been seen.
    code: FxHashMap<u64, (Code, FxHashMap<i64, u32>)>,
}

impl Scripts {
    pub fn may_be_in(module: &ModuleFile) -> bool {
        Python::of(&module.elf, |_| Vec::new()).is_some_and(|python| python.is_ok())
    }

    pub fn recognise(&mut self, module: &ModuleFile, out: &mut dyn Sink) -> Option<Rc<Python>> {
        let parts_of = |entry| module.functions().parts_of(entry).map(|part| part.range.clone()).collect();
        let gap = |reason: &String| out.gap(Gap::new(GapKind::Detail, reason).in_module(os_text(&module.elf.path)));
        let find = || Python::of(&module.elf, parts_of)?.inspect_err(gap).ok().map(Rc::new);
        self.interpreters.entry(module.id).or_insert_with(find).clone()
    }

    #[inline(always)]
    pub fn weave(&mut self, native: StackId, script: &Script, stacks: &mut Stacks) -> StackId {
        let Some(&chain) = script.chains.last() else { return native };
        match self.woven.get(&(native, chain)) {
            Some(&woven) => woven,
            None => self.weave_anew(native, chain, stacks),
        }
    }

    #[inline(never)]
    fn weave_anew(&mut self, native: StackId, chain: u32, stacks: &mut Stacks) -> StackId {
        let (mut groups, mut group, mut link, mut is_cut) = (Vec::new(), Vec::new(), chain, false);
        while link != 0 {
            let Stack(caller, frame) = self.chains[link as usize];
            if frame == LEFT_OUT {
                groups.push(group);
                is_cut = true;
                break;
            }
            group.extend(Some(frame >> 1).filter(|&place| place != NO_PLACE));
            groups.extend((frame & STARTS_GROUP != 0 || caller == 0).then(|| std::mem::take(&mut group)));
            link = caller;
        }
        let mut places: Vec<_> = stacks.places_of(native).collect();
        if is_cut {
            let last_loop =
                (0..places.len()).filter(|&at| stacks.is_loop(places[at])).nth(groups.len().saturating_sub(1));
            places.truncate(last_loop.map_or(places.len(), |at| at + 1));
            places.extend((places.last() != Some(&UNKNOWN_PLACE)).then_some(UNKNOWN_PLACE));
        }
        let loops = places.iter().filter(|place| stacks.is_loop(**place)).count();
        let mut woven = native;
        if loops > 0 {
            align(&mut groups, loops, places.last() != Some(&UNKNOWN_PLACE));
            woven = EMPTY;
            for place in places.into_iter().rev() {
                let is_loop = stacks.is_loop(place);
                if !(is_loop && stacks.folds_interpreters) {
                    woven = stacks.extend(woven, place);
                }
                let frames = is_loop.then(|| groups.pop()).flatten().unwrap_or_default();
                woven = frames.into_iter().rev().fold(woven, |caller, place| stacks.extend(caller, place));
            }
        }
        *self.woven.entry((native, chain)).or_insert(woven)
    }
}

/// One of the records for which `record::has_no_time`.
pub(super) struct News<'a> {
    pub kind: u32,
    pub address: u64,
    pub word: u64,
    pub tail: Tail,
    pub more: &'a [[u8; 8]],
}

impl Script {
    #[inline(never)]
    pub fn learn(&mut self, news: News<'_>, tid: Pid, python: &Python, scripts: &mut Scripts, stacks: &mut Stacks) {
        match news.kind {
            record::SCRIPT_FRAMES => {
                self.chains.truncate(news.tail.kept());
                for &[code, place] in news.more.as_chunks().0 {
                    let (code, place) = (u64::from_ne_bytes(code), i64::from_ne_bytes(place));
                    let frame = match code {
                        CUT_SHORT => LEFT_OUT,
                        _ => self.place_of(code, place >> 1, stacks) << 1 | (place & 1) as u32,
                    };
                    self.has_been_cut |= frame == LEFT_OUT;
                    self.chains.push(scripts.chains.extend(self.chains.last().copied().unwrap_or(0), frame));
                }
            }
            record::SCRIPT_BYTES => {
                self.copy.resize((news.address as usize).min(LARGEST_COPY), [0; 8]);
                self.copy.extend(news.more);
            }
            _ => _ = self.add_code(&news, tid, python, &mut scripts.functions),
        }
    }

    fn place_of(&mut self, code: u64, offset: i64, stacks: &mut Stacks) -> u32 {
        let Some((code, places)) = self.code.get_mut(&code) else { return NO_PLACE };
        let find =
            || code.frame_at(offset).map_or(NO_PLACE, |(function, line)| stacks.place_in_script(&function, line));
        *places.entry(offset).or_insert_with(find)
    }

    fn add_code(&mut self, news: &News<'_>, tid: Pid, python: &Python, functions: &mut Functions) -> Option<()> {
        let (copy, mut start) = (std::mem::take(&mut self.copy), 0);
        let mut parts = news.more.as_chunks().0.iter().map(|&[length, width]| {
            let length = u64::from_ne_bytes(length) as usize;
            let bytes = copy.as_flattened().get(start..)?.get(..length)?;
            start += length.next_multiple_of(8);
            Some((bytes, u64::from_ne_bytes(width)))
        });
        let (texts, lines) = ([parts.next()??, parts.next()??], parts.next()??.0.to_vec());
        let code = Code::new(python.layout.minor, texts, lines, news.word as u32, tid, functions);
        self.code.insert(news.address, (code, FxHashMap::default()));
        Some(())
    }
}
