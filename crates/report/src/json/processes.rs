//! One of `processes[]`.

use model::{Exit, Image, Process};
use serde::Serialize;

#[derive(Serialize)]
struct ProcessRow<'a> {
    pid: i32,
    parent_pid: Option<i32>,
    start_ns: u64,
    end_ns: Option<u64>,
    user_ns: Option<u64>,
    system_ns: Option<u64>,
    peak_rss_bytes: Option<u64>,
    read_bytes: Option<u64>,
    written_bytes: Option<u64>,
    /// As a shell gives it.
    exit: Option<i32>,
    signal: Option<i32>,
    still_running: bool,
    let_go: Option<&'a str>,
    images: Vec<ImageRow<'a>>,
}

#[derive(Serialize)]
struct ImageRow<'a> {
    #[serde(flatten)]
    image: &'a Image,
    cpu_ns: Option<u64>,
}

pub(super) fn row(process: &Process) -> impl Serialize {
    let (exit, signal) = match process.exit {
        Some(Exit::Code(code)) => (Some(code), None),
        Some(Exit::Signal(signal)) => (Some(signal.saturating_add(128)), Some(signal)),
        None => (None, None),
    };
    let cpu_ns = |image: &Image| Some(image.user_ns?.saturating_add(image.system_ns?));
    let Process {
        pid,
        parent_pid,
        start_ns,
        end_ns,
        user_ns,
        system_ns,
        peak_rss_bytes,
        read_bytes,
        written_bytes,
        still_running,
        ..
    } = *process;
    ProcessRow {
        pid,
        parent_pid,
        start_ns,
        end_ns,
        user_ns,
        system_ns,
        peak_rss_bytes,
        read_bytes,
        written_bytes,
        exit,
        signal,
        still_running,
        let_go: process.let_go.as_deref(),
        images: process.images.iter().map(|image| ImageRow { image, cpu_ns: cpu_ns(image) }).collect(),
    }
}
