//! How long a program waits to start, with and without the cache, and how that grows with its size.

use anyhow::Result;

use crate::measure::Bench;
use crate::measure::Target::AtMost;

/// Each of these runs starts with an empty cache of its own.
const FIRST: &str = "XDG_CACHE_HOME=$PWD/empty $INFORMER";
const EMPTY_IT: &str = "rm -rf empty";
const CLANG: &str = "clang --version";

pub fn run(bench: &mut Bench) -> Result<()> {
    let git = "trace -- /usr/bin/git --version";
    bench.shell(&format!("$INFORMER {git} && $INFORMER trace -- {CLANG}"))?;
    let rounds = bench.rounds(
        EMPTY_IT,
        [&format!("{FIRST} {git}"), &format!("$INFORMER {git}"), "objdump -d /usr/bin/git > /dev/null"],
    )?;
    rounds.row("trace git, first time, share of objdump -d", |[first, _, peer]| first / peer, AtMost(1.0 / 12.0));
    rounds.row("trace git, second time, share of objdump -d", |[_, second, peer]| second / peer, AtMost(0.02));
    let rounds =
        bench.rounds(EMPTY_IT, [&format!("{FIRST} trace -- {CLANG}"), &format!("$INFORMER trace -- {CLANG}")])?;
    rounds.row("trace clang, second time over first", |[first, second]| second / first, AtMost(0.125));
    let few = format!("{FIRST} trace -F '*::Driver::PrintVersion' -D 1 -- {CLANG}");
    let rounds = bench.rounds(EMPTY_IT, [&format!("{FIRST} trace -- {CLANG}"), &few])?;
    rounds.row("trace of one function of clang, over that of all", |[all, one]| one / all, AtMost(0.2));

    let probe = |place: &str| format!("probe -e 'uprobe:{place} {{ @ = count(); }}'");
    let in_library = probe("libclang-cpp:\"clang::driver::Driver::PrintVersion\"");
    for (name, tool) in
        [("heap", "heap".into()), ("probe on main", probe("clang:main")), ("probe in libclang-cpp", in_library)]
    {
        let rounds = bench.rounds(EMPTY_IT, [CLANG, &format!("{FIRST} {tool} -- {CLANG}")])?;
        let what = format!("{name}, over 3 plain runs of clang and 0.1 s");
        rounds.row(&what, |[plain, ours]| ours / (3.0 * plain + 0.1), AtMost(1.0));
    }
    Ok(())
}

pub fn scale(bench: &mut Bench) -> Result<()> {
    bench.shell(
        "cc -O2 -g -pthread $WORKLOADS/scale.c -o scale -ldl
        echo 'int plug(void) { return 1; }' | cc -shared -fPIC -xc - -o plug.so
        mkdir lib && for number in $(seq 1000); do cp plug.so lib/$number.so; done
        for count in 100 1000; do seq $count | sed 's|.*|uprobe:./scale:work { @n = sum(&); }|' > $count.bt; done",
    )?;
    for (things, few) in [("libraries", 100), ("threads", 1000)] {
        for tool in ["trace", "heap", "time", "probe -e 'uprobe:./scale:work { @ = count(); }'"] {
            let lines = [few, 10 * few].map(|count| format!("$INFORMER {tool} -- ./scale {things} {count}"));
            let what = format!("{}: ten times {few} {things}", tool.split(' ').next().unwrap_or_default());
            bench.rounds(":", lines.each_ref().map(String::as_str))?.row(&what, |[few, many]| many / few, AtMost(12.0));
        }
    }
    let lines = [100, 1000].map(|count| format!("$INFORMER probe --policy unlimited {count}.bt -- ./scale threads 1"));
    std::fs::write(bench.folder().join("unlimited"), "budget = \"1s\"\n")?;
    let rounds = bench.rounds(":", lines.each_ref().map(String::as_str))?;
    rounds.row("probe: ten times 100 probes on one site", |[few, many]| many / few, AtMost(12.0));
    Ok(())
}
