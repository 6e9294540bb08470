//! Where the routines' text goes, and how soon.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use engine::session::Run;
use tools::probe::Sink;

/// The file of `-o`, which stays as it was until the run has begun.
pub struct OutputFile(output::Stream);

impl OutputFile {
    pub fn open<'a>(path: &Path, inputs: impl Iterator<Item = &'a Path>, run: Option<&Run>) -> anyhow::Result<Self> {
        let mut inputs = output::Inputs::default().files("an input of the routines", inputs);
        if let Some(run) = run {
            inputs = crate::aim::inputs_of(&run.subject, inputs);
        }
        output::reserve(path, output::Kind::Text, &inputs)?;
        output::Stream::open(path).map(Self).with_context(|| format!("cannot write {path:?}"))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Sink for OutputFile {
    fn start(&mut self) -> io::Result<()> {
        self.0.begin()
    }
}

/// `-B full`: text is written when a block of it has gathered, and at the end.
pub struct Blocks(BufWriter<Box<dyn Sink>>);

impl Blocks {
    pub fn new(to: Box<dyn Sink>) -> Self {
        Self(BufWriter::with_capacity(64 << 10, to))
    }
}

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Sink for Blocks {
    fn start(&mut self) -> io::Result<()> {
        self.0.get_mut().start()
    }

    fn is_prompt(&self) -> bool {
        false
    }
}
