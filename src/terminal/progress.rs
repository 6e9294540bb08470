//! Shows on a terminal that long work goes on: the reading of recordings, and the analysis of a large module.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Shorter work is over before anyone wonders.
const DELAY: Duration = Duration::from_millis(400);
const TEMPLATE: &str = "informer: reading [{wide_bar}] {percent:>3}%, {eta} left ";
const STEPS_A_FILE: u64 = 1 << 20;

/// It is drawn only on a terminal, and erased when the last file has been read or the bar is dropped.
#[derive(Clone)]
pub struct Progress(ProgressBar);

impl Progress {
    pub fn over(files: usize) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid").progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(Some(files as u64 * STEPS_A_FILE), ProgressDrawTarget::hidden());
        Self(bar.with_style(style).with_finish(ProgressFinish::AndClear))
    }

    /// The next of the files.
    pub fn watch(&self, file: File) -> Watched {
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let first_step = self.0.position().next_multiple_of(STEPS_A_FILE);
        Watched { file, size, offset: 0, bar: self.0.clone(), first_step, is_due: false }
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

pub struct Watched {
    file: File,
    /// 0 for a pipe.
    size: u64,
    offset: u64,
    bar: ProgressBar,
    first_step: u64,
    is_due: bool,
}

impl Watched {
    fn show(&mut self) {
        let share = (self.offset as f64 / self.size as f64).min(1.0);
        let step = self.first_step + (share * STEPS_A_FILE as f64) as u64;
        if self.bar.length().is_some_and(|last| step >= last) {
            return self.bar.finish_and_clear();
        }
        if !self.is_due && self.bar.elapsed() > DELAY {
            self.is_due = true;
            if self.bar.is_hidden() {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
        }
        self.bar.set_position(step);
    }
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.offset += length as u64;
        if self.size > 0 && !self.bar.is_finished() {
            self.show();
        }
        Ok(length)
    }
}

impl Seek for Watched {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.offset = self.file.seek(to)?;
        Ok(self.offset)
    }
}

/// Shows the name of the module that the program waits for, until it is called with `None`.
pub fn analysing(module: Option<&str>) {
    static SHOWN: Mutex<Option<(Sender<()>, JoinHandle<()>)>> = Mutex::new(None);
    let mut shown = SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((end, thread)) = shown.take() {
        drop(end);
        // The line is gone before the program can write again.
        _ = thread.join();
    }
    let Some(module) = module.filter(|_| io::stderr().is_terminal()) else { return };
    let style = ProgressStyle::with_template("informer: analysing {wide_msg} {spinner} {elapsed} ");
    let line = ProgressBar::hidden().with_style(style.expect("the template is valid"));
    let (line, (end, ended)) = (line.with_message(text::escape(module).to_string()), mpsc::channel());
    let draw = move || {
        while ended.recv_timeout(DELAY / 4) == Err(RecvTimeoutError::Timeout) {
            if line.is_hidden() && line.elapsed() >= DELAY {
                line.set_draw_target(ProgressDrawTarget::stderr());
            }
            line.tick();
        }
        line.finish_and_clear();
    };
    *shown = std::thread::Builder::new().spawn(draw).ok().map(|thread| (end, thread));
}
