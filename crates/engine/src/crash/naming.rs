//! Gives the frames of crashes their names and lines, on a thread of its own.

use std::io;
use std::sync::mpsc;

use model::{Crash, Place};
use text::os_text;

use crate::outside::Frame;

/// A crash whose places are yet to be filled in from its frames.
pub(super) struct Unnamed {
    pub crash: Crash,
    pub frames: Vec<Frame>,
    pub is_whole: bool,
}

#[derive(Default)]
pub(super) struct Namer {
    /// Most runs have no crash, and never start the thread.
    thread: Option<(mpsc::Sender<Unnamed>, mpsc::Receiver<Crash>)>,
    unanswered: usize,
}

impl Namer {
    pub fn ask(&mut self, unnamed: Unnamed) -> io::Result<()> {
        let (questions, _) = match &mut self.thread {
            Some(thread) => thread,
            none => {
                let ((questions, asked), (answer, answers)) = (mpsc::channel::<Unnamed>(), mpsc::channel());
                std::thread::Builder::new()
                    .name("crashes".into())
                    .spawn(move || asked.into_iter().try_for_each(|unnamed| answer.send(name(unnamed)).ok()))?;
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

fn name(Unnamed { crash, frames, is_whole }: Unnamed) -> Crash {
    // An empty place stands for the callers that could not be found.
    let places = frames.iter().map(place).chain((!is_whole).then(Place::default));
    Crash { places: places.collect(), ..crash }
}

fn place(frame: &Frame) -> Place {
    let Some((file, address)) = frame.in_file() else {
        let address = frame.positions[0].0;
        return Place { module: None, address: address.0, frames: vec![model::Frame::named(address.to_string())] };
    };
    let frames = match frame.is_signal {
        true => vec![model::Frame::named(Frame::SIGNAL)],
        false => file.frames(address, || address.shown()),
    };
    Place { module: Some(os_text(&file.elf.path)), address: address.shown().0, frames }
}
