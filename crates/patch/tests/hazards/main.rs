//! Bytes that must survive a plan which puts a site wherever it can.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod own;

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use binary::{Elf, Functions};
use model::ModuleAddress;
use patch::{Analysis, Code, Plan, Site, Skip, Trigger};

const MACROS: &str = r"
.macro function name
  .globl \name; .protected \name; .type \name,@function; \name:
.endm
.macro end name
  .size \name, .-\name
.endm
.text
";

/// Labels stay known to the test, and not to the analysis.
struct Module {
    labels: Elf,
    stripped: Elf,
}

impl Module {
    fn build(source: &str, options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.s"), [MACROS, own::MACROS, source, "\n"].concat()).unwrap();
        let line = format!("gcc -nostdlib -Wl,-e0,-E {options} a.s -o a && strip -x a -o b");
        assert!(Command::new("sh").args(["-c", &line]).current_dir(&folder).status().unwrap().success());
        let [labels, stripped] = ["a", "b"].map(|name| Elf::open(&folder.path().join(name)).unwrap());
        Self { labels, stripped }
    }

    fn at(&self, label: &str) -> ModuleAddress {
        self.labels.symbol(label).expect(label).address
    }

    fn analysed<T>(&self, ask: impl FnOnce(&Analysis<'_>) -> T) -> T {
        let functions = Functions::find(&self.stripped, None).unwrap();
        ask(&Analysis::of(&Code::of(&self.stripped, &functions)).unwrap())
    }

    /// A plan for the entries, the returns and `labels`, and the outcomes of those.
    fn plan(&self, labels: &[&str]) -> (Plan, Vec<Result<(), Skip>>) {
        self.analysed(|analysis| self.plan_with(analysis, labels))
    }

    fn plan_with(&self, analysis: &Analysis<'_>, labels: &[&str]) -> (Plan, Vec<Result<(), Skip>>) {
        let ends = analysis.functions.iter().flat_map(|function| function.returns.iter().chain([&function.entry]));
        let addresses = labels.iter().map(|label| self.at(label)).chain(ends.copied());
        let site = |address| Site { address, trigger: Trigger::Always, routine: 0, argument: 0, quick: None };
        let plan = patch::plan(analysis, &addresses.map(site).collect::<Vec<_>>());
        let outcomes = plan.outcomes[..labels.len()].to_vec();
        (plan, outcomes)
    }
}

#[track_caller]
fn assert_untouched(plan: &Plan, range: Range<ModuleAddress>) {
    let overlaps = |edit: &&patch::Edit| edit.address < range.end && range.start < edit.address + edit.length() as u64;
    assert!(plan.edits.iter().find(overlaps).is_none(), "{range:?} is overwritten");
    assert!(!plan.origins.iter().any(|origin| range.contains(&origin.address)), "{range:?} has moved");
}

#[test]
fn an_unwind_table_that_ends_early_is_an_error() {
    let source = ".rept 3; .cfi_startproc; ret; .cfi_endproc; .endr";
    let elf = Module::build(source, "-shared -Wl,--eh-frame-hdr").stripped;
    let start = elf.eh_frame().unwrap().1.as_ptr() as usize - elf.data().as_ptr() as usize;
    let mut bytes = elf.data().to_vec();
    // The first function's entry follows the common one. A length of 0 ends the table.
    let entry = start + 4 + usize::from(bytes[start]);
    bytes[entry..][..4].fill(0);
    let damaged = Elf::parse(Path::new("damaged"), bytes).unwrap();
    assert!(Functions::find(&damaged, None).is_err_and(|error| error.to_string().contains("unwind tables")));
}
