//! Nearly every function of the system's own programs takes its sites. On x86-64, where a jump needs room, the tests of
//! whole programs say how many do.

#![cfg(target_arch = "aarch64")]

use binary::{Elf, Functions};
use patch::arch::{Inspect, Isa, Native};
use patch::{Analysis, Code, Site, Trigger};

#[test]
fn entries_returns_and_system_calls_are_placed() {
    let library = |name| format!("/usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH);
    let programs = ["/bin/bash", "/usr/bin/git", "/usr/bin/sqlite3", "/usr/bin/lua5.4", "/usr/bin/python3"];
    let libraries = ["libc.so.6", "libstdc++.so.6", "libsqlite3.so.0"].map(library);
    for path in programs.map(String::from).into_iter().chain(libraries) {
        let elf = Elf::open(path.as_ref()).or_else(|_| Elf::open(path["/usr".len()..].as_ref())).expect(&path);
        let functions = Functions::find(&elf, None).unwrap();
        let code = Code::of(&elf, &functions);
        let analysis = Analysis::of(&code).unwrap();
        // A case of a `switch` that is missed could hide a return.
        let has_unreached_return = |function: &&patch::Function| {
            let range = function.described_by.map(|place| functions.list[place].range.clone()).unwrap_or_default();
            let mut all = Native::instructions(&elf, range);
            all.any(|at| elf.bytes_from(at).unwrap().starts_with(Native::RETURN) && !function.returns.contains(&at))
        };
        let doubtful: Vec<_> = analysis.functions.iter().filter(has_unreached_return).map(|it| it.entry).collect();
        println!("{path}: a return is not reached in {doubtful:?}");
        assert!(doubtful.len() <= analysis.functions.len() / 1000);

        let site = |trigger| move |address| Site { address, trigger, routine: 0, argument: 0, quick: None };
        let of_function = |function: &patch::Function| -> Vec<_> {
            let returns = function.returns.iter().copied().map(site(Trigger::Always));
            returns.chain([site(Trigger::Entry)(function.entry)]).collect()
        };
        let of_call = |call: &patch::SystemCall| -> Vec<_> {
            call.after
                .map(site(Trigger::FallThrough))
                .into_iter()
                .chain([site(Trigger::Always)(call.address)])
                .collect()
        };
        let groups: Vec<_> =
            analysis.functions.iter().map(of_function).chain(analysis.system_calls.iter().map(of_call)).collect();
        let plan = patch::plan(&analysis, &groups.concat());
        let mut outcomes = &plan.outcomes[..];
        let whole: Vec<_> =
            groups.iter().map(|sites| outcomes.split_off(..sites.len()).unwrap().iter().all(Result::is_ok)).collect();
        let (of_functions, of_calls) = whole.split_at(analysis.functions.len());
        for (what, whole) in [("functions", of_functions), ("system calls", of_calls)] {
            let placed = whole.iter().filter(|&&is_whole| is_whole).count();
            println!("{path}: {placed} of {} {what}", whole.len());
            assert!(placed * 100 >= whole.len() * 99);
        }
        let failures =
            groups.iter().flatten().zip(&plan.outcomes).filter_map(|(site, it)| Some((site.address, it.err()?)));
        println!("{path}: skipped {:?}", failures.take(10).collect::<Vec<_>>());
    }
}
