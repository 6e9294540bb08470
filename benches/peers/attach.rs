//! What `--max-overhead` leaves of the cost, and what attaching does to redis-server.

use anyhow::{Context, Result};

use crate::measure::Bench;
use crate::measure::Target::{AtLeast, AtMost};

const LIMITED: &str = "--max-overhead 10%";
const ATTACHES: usize = 21;
const PROBE: &str = "$INFORMER probe -p $(cat pid) -e 'uprobe:redis-server:setCommand { @n = count(); }'";
const LOAD: &str = "redis-benchmark -s socket -q -c 4 -P 16 -t set";

pub fn run(bench: &mut Bench) -> Result<()> {
    overhead(bench)?;
    bench.shell(
        "redis-server --port 0 --unixsocket socket --save '' --daemonize yes --pidfile $PWD/pid
        for try in $(seq 100); do redis-cli -s socket ping && exit; sleep 0.1; done; exit 1",
    )?;
    let measured = redis(bench);
    bench.shell("kill $(cat pid)").and(measured)
}

fn overhead(bench: &Bench) -> Result<()> {
    bench.shell(
        "cc -O2 -g -pthread $WORKLOADS/calls.c -o calls
        cc -O2 -g -I/usr/include/lua5.4 $WORKLOADS/lua_host.c -l:liblua5.4.a -lm -ldl -o lua_host
        sed s/300000/4000000/ $WORKLOADS/words.lua > long.lua",
    )?;
    let workloads = [("calls.c", "./calls", "1200000000", "step"), ("words.lua", "./lua_host", "long.lua", "lua*")];
    for (name, program, argument, functions) in workloads {
        let script = format!("-e 'uprobe:{program}:{functions} {{ @[func] = count(); }}'");
        let tools =
            [String::new(), format!("$INFORMER trace {LIMITED} --"), format!("$INFORMER probe {LIMITED} {script} --")];
        let lines = tools.map(|tool| format!("{tool} {program} {argument}"));
        let rounds = bench.rounds(":", lines.each_ref().map(String::as_str))?;
        for (tool, place) in [("trace", 1), ("probe", 2)] {
            rounds.row(
                &format!("{tool} {LIMITED} on {name}, over plain"),
                |times| times[place] / times[0],
                AtMost(1.15),
            );
        }
    }
    Ok(())
}

fn redis(bench: &Bench) -> Result<()> {
    // A second server that is never attached to takes the place of "before", so that the runs can alternate.
    bench.shell("redis-server --port 0 --unixsocket other --save '' --daemonize yes --pidfile $PWD/other.pid")?;
    let attaches = format!(
        "{LOAD} -n 1000000000 >/dev/null & load=$!
        for round in $(seq {ATTACHES}); do {PROBE} --duration 20ms 2>&1; done; kill $load"
    );
    let said = bench.shell(&attaches);
    let lines = [format!("{LOAD} -n 100000"), format!("{LOAD} -n 100000").replace("socket", "other")];
    let times = bench.many_rounds(lines.each_ref().map(String::as_str));
    bench.shell("kill $(cat other.pid)")?;

    let mut stops: Vec<f64> = said?.lines().filter_map(milliseconds_to_attach).collect();
    stops.sort_by(f64::total_cmp);
    let median = *stops.get(ATTACHES / 2).context("informer did not say how long it stopped the server")?;
    let detail = format!("median of {ATTACHES} under load; {:.1} to {:.1}", stops[0], stops[stops.len() - 1]);
    bench.row("redis-server's stop for one probe, in ms", median, AtMost(5.0), &detail);
    times?.row("its throughput afterwards, over an untouched one's", |[ours, other]| other / ours, AtLeast(0.97));

    bench.shell(&format!(
        "{LOAD} -n 1000000000 >/dev/null & load=$!
        $INFORMER trace -p $(cat pid) -F '*Command' --duration 2s; status=$?; kill $load; exit $status"
    ))?;
    let report: serde_json::Value = serde_json::from_str(&bench.shell("$INFORMER report --json")?)?;
    let lost = report["lost_events"].as_f64().context("the report has no count of lost events")?;
    bench.row("events that trace -F '*Command' drops in 2 s, in millions", lost / 1e6, AtMost(0.0), "");
    Ok(())
}

fn milliseconds_to_attach(line: &str) -> Option<f64> {
    let mut words = line.split_once("stopped for ")?.1.split(' ');
    let number: f64 = words.next()?.parse().ok()?;
    [("µs", 1e-3), ("ms", 1.0), ("s", 1e3)]
        .into_iter()
        .find(|&(unit, _)| words.clone().next() == Some(unit))
        .map(|(_, size)| number * size)
}
