//! `INFORMER_LOG`: informer's own log on standard error, for bug reports.

use std::io::Write;
use std::time::Instant;

use log::LevelFilter;

const VARIABLE: &str = "INFORMER_LOG";
/// They log whole requests, with the credentials that `DEBUGINFOD_HEADERS_FILE` may hold.
const SILENT_LIBRARIES: [&str; 2] = ["ureq", "rustls"];

pub fn start() {
    let Ok(filters) = std::env::var(VARIABLE) else { return };
    let (mut logger, start) = (env_logger::Builder::new(), Instant::now());
    logger.parse_filters(&filters);
    SILENT_LIBRARIES.into_iter().for_each(|library| _ = logger.filter_module(library, LevelFilter::Off));
    logger.format(move |out, record| {
        let (seconds, message) = (start.elapsed().as_secs_f64(), record.args().to_string());
        writeln!(out, "[{seconds:.6} {} {}] {}", record.level(), record.target(), text::escape(&message))
    });
    logger.init();
}
