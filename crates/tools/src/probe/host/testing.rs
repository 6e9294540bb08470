//! `--test`: runs the `test` probes, and reports on them in the form of Google Test.

use std::time::Instant;

use routine::maps::Memory;
use routine::place::Probe;
use script::output::{Style, quoted};
use text::hex_escape;

use super::{Actor, Host};

impl Host {
    /// Runs one. Says whether it has passed, and what it has printed.
    fn run_test(&mut self, point: usize) -> (bool, String) {
        self.run(point, Actor::Informer);
        let region = Memory(self.region.words());
        let cell = self.prepared.outputs.failure.map(|map| self.prepared.verified.layout().table(map, region).cell());
        let has_passed = cell.is_none_or(|cell| region.change(cell, |_| 0) == 0);
        let mut printed = std::mem::take(&mut self.printer.text);
        // A gap is told in any case.
        let own = self.printer.complaints.extract_if(.., |line| !line.starts_with("informer: "));
        printed.extend(own.map(|line| line + "\n"));
        (has_passed, printed)
    }

    /// Does nothing if there are none. Otherwise the status tells whether all have passed.
    pub(super) fn run_tests(&mut self) {
        let prepared = self.prepared.clone();
        let probes = prepared.points.iter().map(|point| &prepared.requests[point.described.request].probe).enumerate();
        let tests: Vec<_> = probes
            .filter_map(|(point, probe)| if let Probe::Test(name) = probe { Some((point, name)) } else { None })
            .collect();
        if tests.is_empty() {
            return;
        } else if self.is_stopped() {
            self.printer.complaints.push("informer: No test has run, since the script has ended in `begin`.".into());
            self.printer.exit = self.printer.exit.filter(|&status| status != 0).or(Some(1));
            return;
        }
        let (mut text, mut json, mut failed) = (String::new(), String::new(), Vec::new());
        for &(point, name) in &tests {
            let start = Instant::now();
            let ((has_passed, printed), time) = (self.run_test(point), start.elapsed());
            let (duration, output) = (time.as_nanos(), quoted(&printed));
            let result = format!("{{\"duration\": {duration}, \"passed\": {has_passed}, \"output\": {output}}}");
            json += &format!("{{\"type\": \"test_result\", \"data\": {{{}: {result}}}}}\n", quoted(name));
            let (name, (shown, verdict)) =
                (hex_escape(name), if has_passed { ("", "      OK") } else { (&*printed, " FAILED ") });
            text += &format!("[ RUN      ] {name}\n{shown}[ {verdict} ] {name} ({} μs)\n", time.as_micros());
            failed.extend((!has_passed).then(|| format!("[  FAILED  ] {name}\n")));
        }
        let (count, passed) = (tests.len(), tests.len() - failed.len());
        text = format!("[==========] Running {count} tests.\n{text}[==========] {count} tests ran.\n");
        text += &format!("[  PASSED  ] {passed} tests.\n");
        if !failed.is_empty() {
            text += &format!("[  FAILED  ] {} tests, listed below:\n{}", failed.len(), failed.concat());
        }
        self.printer.text = if self.outlet.style == Style::Json { json } else { text };
        self.printer.exit = (!failed.is_empty()).then_some(1);
    }
}
