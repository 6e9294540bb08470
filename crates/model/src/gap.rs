//! What informer did not see. Whatever gives up on something makes a [`Gap`], and every verdict on a run's figures
//! derives from the list of them.

use serde::{Deserialize, Serialize};

/// What is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapKind {
    /// Everything, for a time: the recording was cut or stopped early, or informer itself was stopped.
    Interval,
    /// A process, or a part of its life. `module` is its executable.
    Process,
    Thread,
    /// A file of code that the tool was to cover.
    Module,
    /// One function: all of its calls, or those from `start_ns` on.
    Function,
    /// Single events, so that counts are too low and the times around them are not exact.
    Events,
    /// What a descendant did after the run had ended. Only `--wait` asks for that.
    Outlived,
    /// Which of a process's leaks are lost, and which still reachable. `module` is its executable.
    LeakScan,
    /// The outer frames of some stacks.
    Stack,
    /// Something beside the counts and times: arguments, lines of output, or a figure of a process.
    Detail,
    /// Nothing, but the program waited for informer, and its times include that.
    Wait,
    /// Nothing, but the program did not run quite as it does alone.
    Disturbance,
}

/// A field that is `None` does not narrow the gap. Times are nanoseconds from the start of the run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    pub kind: GapKind,
    /// Whole sentences for the user, with the remedy if there is one. Gaps with one cause have the same words, and are
    /// told once.
    pub reason: String,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    /// A path.
    pub module: Option<String>,
    pub function: Option<String>,
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    /// How many events are known to be missing.
    pub events: Option<u64>,
    /// How long the program waited for informer.
    pub waited_ns: Option<u64>,
    /// The user has asked for this to be left out, with `--duration`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_asked_for: bool,
}

impl Gap {
    pub fn new(kind: GapKind, reason: impl Into<String>) -> Self {
        Self {
            kind,
            reason: reason.into(),
            pid: None,
            tid: None,
            module: None,
            function: None,
            start_ns: None,
            end_ns: None,
            events: None,
            waited_ns: None,
            is_asked_for: false,
        }
    }

    pub fn in_process(self, pid: i32) -> Self {
        Self { pid: Some(pid), ..self }
    }

    pub fn in_thread(self, pid: i32, tid: i32) -> Self {
        Self { pid: Some(pid), tid: Some(tid), ..self }
    }

    pub fn in_module(self, path: impl Into<String>) -> Self {
        Self { module: Some(path.into()), ..self }
    }

    pub fn in_function(self, name: impl Into<String>) -> Self {
        Self { function: Some(name.into()), ..self }
    }

    pub fn since(self, start_ns: u64) -> Self {
        Self { start_ns: Some(start_ns), ..self }
    }

    pub fn until(self, end_ns: u64) -> Self {
        Self { end_ns: Some(end_ns), ..self }
    }

    pub fn of_events(self, events: u64) -> Self {
        Self { events: Some(events), ..self }
    }

    pub fn waiting(self, waited_ns: u64) -> Self {
        Self { waited_ns: Some(waited_ns), ..self }
    }

    /// Whether it hides a process, a module or an interval that was asked for. A run without such a gap is complete.
    pub fn hides_part_of_run(&self) -> bool {
        use GapKind::*;
        match self.kind {
            Interval | Process | Thread | Module | Events => true,
            // A function that never had a site is in no figure. One that lost its sites is in them in part.
            Function => self.start_ns.is_some(),
            Outlived | LeakScan | Stack | Detail | Wait | Disturbance => false,
        }
    }

    /// Whether calls of this function, in the module with this path, may be missing.
    pub fn may_hide_calls_of(&self, module: &str, function: &str) -> bool {
        let is_its_module = self.module.as_deref().is_none_or(|path| path == module);
        match self.kind {
            GapKind::Function => is_its_module && self.function.as_deref().is_none_or(|name| name == function),
            GapKind::Module => is_its_module,
            _ => self.hides_part_of_run(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_hides_only_what_is_in_its_scope() {
        let function = Gap::new(GapKind::Function, "").in_module("/a").in_function("f");
        assert!(function.may_hide_calls_of("/a", "f") && !function.hides_part_of_run());
        assert!(!function.may_hide_calls_of("/a", "g") && !function.may_hide_calls_of("/b", "f"));
        assert!(function.since(5).hides_part_of_run());

        let module = Gap::new(GapKind::Module, "").in_module("/a");
        assert!(module.may_hide_calls_of("/a", "g") && !module.may_hide_calls_of("/b", "g"));
        // The libraries of a process go unseen with it.
        assert!(Gap::new(GapKind::Process, "").in_module("/a").may_hide_calls_of("/b", "g"));
        assert!(!Gap::new(GapKind::Wait, "").may_hide_calls_of("/a", "f"));
    }
}
