//! Gives the frames of crashes their names and lines, on a thread of its own.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use binary::Elf;
use debuginfo::{DebugInfo, Store};
use model::{Crash, InstructionPointer, Place, ReturnAddress};

use super::Unnamed;
use super::stack::{Frame, Kind};
use crate::os_text::text;

const SIGNAL_FRAME: &str = "<signal handler called>";

pub(super) struct Namer {
    debug_folders: Vec<PathBuf>,
    /// Most runs have no crash, and never start the thread.
    thread: Option<(mpsc::Sender<Unnamed>, mpsc::Receiver<Crash>)>,
    unanswered: usize,
}

impl Namer {
    pub fn new(debug_folders: Vec<PathBuf>) -> Self {
        Self { debug_folders, thread: None, unanswered: 0 }
    }

    pub fn ask(&mut self, unnamed: Unnamed) -> io::Result<()> {
        let (questions, _) = match &mut self.thread {
            Some(thread) => thread,
            none => {
                let ((questions, asked), (answer, answers)) = (mpsc::channel::<Unnamed>(), mpsc::channel());
                let debug_folders = self.debug_folders.clone();
                std::thread::Builder::new().name("crashes".into()).spawn(move || {
                    let mut names = Names { store: Store::new(debug_folders), symbolizers: Vec::new() };
                    asked.into_iter().try_for_each(|unnamed| answer.send(names.name(unnamed)).ok())
                })?;
                none.insert((questions, answers))
            }
        };
        questions.send(unnamed).map_err(|_| io::Error::other("the thread that reads names has ended"))?;
        self.unanswered += 1;
        Ok(())
    }

    pub fn answers(&mut self, wait: bool) -> Vec<Crash> {
        let Some((_, answers)) = &self.thread else { return Vec::new() };
        let next = |_| if wait { answers.recv().ok() } else { answers.try_recv().ok() };
        let named: Vec<_> = (0..self.unanswered).map_while(next).collect();
        self.unanswered -= named.len();
        named
    }
}

struct Names {
    store: Store,
    symbolizers: Vec<(Arc<Elf>, DebugInfo)>,
}

impl Names {
    fn name(&mut self, Unnamed { crash, frames }: Unnamed) -> Crash {
        // A file that only its entry here holds cannot be asked about again.
        self.symbolizers.retain(|(elf, _)| Arc::strong_count(elf) > 2);
        Crash { places: frames.iter().map(|frame| self.place(frame)).collect(), ..crash }
    }

    fn place(&mut self, frame: &Frame) -> Place {
        let (module, address) = match &frame.code {
            Some((elf, address)) => (Some(text(&elf.path)), address.0),
            None => (None, frame.position.0.0),
        };
        let only = |name: String| vec![model::Frame { name, ..model::Frame::default() }];
        let frames = match (frame.kind, &frame.code) {
            (Kind::Cut, _) => Vec::new(),
            (Kind::Signal, _) => only(SIGNAL_FRAME.into()),
            (_, None) => only(format!("{address:#x}")),
            (kind, Some((elf, instruction))) => {
                let inside = if kind == Kind::Calling {
                    ReturnAddress(*instruction).into()
                } else {
                    InstructionPointer(*instruction).into()
                };
                let named = |debuginfo::Frame { name, file, line, .. }| model::Frame {
                    name: name.unwrap_or_else(|| format!("{}+{instruction}", elf.name())),
                    file,
                    line,
                };
                self.symbolizer(elf).frames(inside).into_iter().map(named).collect()
            }
        };
        Place { module, address, frames }
    }

    fn symbolizer(&mut self, elf: &Arc<Elf>) -> &DebugInfo {
        let place = self.symbolizers.iter().position(|(known, _)| Arc::ptr_eq(known, elf)).unwrap_or_else(|| {
            self.symbolizers.push((elf.clone(), DebugInfo::find(elf.clone(), &self.store)));
            self.symbolizers.len() - 1
        });
        &self.symbolizers[place].1
    }
}
