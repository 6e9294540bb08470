//! A recording for each rank of a job, and their merging.

use libtest_mimic::Trial;
use serde_json::json;

use crate::readers;
use crate::samples::{assert_has, build, column, items, json, named, sum};
use crate::support::Scratch;

/// On this machine alone, through shared memory.
const MPIRUN: &str = "UCX_TLS=self,posix mpirun.mpich -launcher fork -hosts localhost -iface lo";

pub fn trials() -> Vec<Trial> {
    crate::trials![mpi_job, names_tell_ranks_apart, figures_are_sums, says_what_is_missing]
}

fn mpi_job(scratch: &Scratch) {
    scratch.fetch("tests/export/programs/solver.c");
    scratch.build("mpicc.mpich -O2 -g solver.c -o solver");
    let job = format!("{MPIRUN} -n 4 informer trace -o run.%r.data -- ./solver");
    assert_eq!(scratch.succeed(&job), "6\n");
    let report = json(scratch, "informer report --json run.3.data run.[012].data");
    assert_eq!(items(&report["ranks"]).map(|rank| rank["rank"].clone()).collect::<Vec<_>>(), [0, 1, 2, 3]);
    assert_eq!(report["slowest_rank"], 2);
    let step = named(&report["functions"], "step");
    assert_eq!(step["calls"], 100);
    assert_eq!(
        step["across_ranks"]["calls"],
        json!({ "least": 10, "mean": 25.0, "most": 40, "most_rank": 3, "most_recording": 3 })
    );
    assert_eq!(named(&report["functions"], "write_checkpoint")["across_ranks"]["total_ns"]["least"], 0);

    let shown = scratch
        .succeed("informer report --sort calls run.*.data")
        .split(' ')
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    assert_has(&shown, "./solver: 4 ranks on 1 host\n The slowest is rank 2, with ");
    assert_has(&shown, "\n 100 10 25 40 rank 3 step solver.c:");
    assert_eq!(readers::pprof(scratch, "run.*.data", "ns").total["step"], step["total_ns"]);
    let graph = scratch.succeed("informer export --to dot -m calls -F step run.*.data");
    assert_has(&graph, r"\n100 calls\n10 / 25 / 40");
    assert_has(&readers::perfetto(scratch, "-F step run.*.data")["processes"].to_string(), "rank 3: solver");

    // UCX rewrites libc's `mmap` before `main`, and the rest of libc must keep its sites.
    assert_has(&scratch.succeed("informer replay -F main run.0.data"), "stdout: 6\n");
    assert_eq!(scratch.succeed(&format!("{MPIRUN} -n 1 informer heap -o heap.%r.data -- ./solver")), "0\n");
    let heap = json(scratch, "informer report --json heap.0.data")["heap"].take();
    assert_eq!(named(&heap["functions"], "step")["bytes"], 10_000);
}

fn names_tell_ranks_apart(scratch: &Scratch) {
    let host = scratch.succeed("uname -n");
    for (variables, rank) in [
        ("OMPI_COMM_WORLD_RANK=7 SLURM_PROCID=1", 7),
        ("PMI_RANK=8 SLURM_PROCID=1", 8),
        ("PMIX_RANK=9", 9),
        ("SLURM_PROCID=10", 10),
    ] {
        let pid = scratch.succeed(&format!("echo $$; {variables} exec informer time -o %r.%h.%p.%%r.%x -- true"));
        assert!(scratch.path(&format!("{rank}.{}.{}.%r.%x", host.trim(), pid.trim())).exists());
    }
    let outside = scratch.run("informer trace -o run.%r -- touch ran");
    assert_eq!((outside.status, scratch.path("ran").exists()), (125, false));
    assert_has(&outside.err, "Start informer under mpirun or srun, or use %p.");
    assert_has(&scratch.run("PMI_RANK=1 informer time -- true").err, "Every rank may be writing to \"informer.data\"");
    assert!(!scratch.run("PMI_RANK=1 informer time -o run.%r -- true").err.contains("Every rank"));
}

fn record_ranks(scratch: &Scratch, tool: &str, ranks: &str) {
    let record = format!("SLURM_PROCID=$rank informer {tool} -o {tool}.%r -- ./sample $((rank * 10))");
    scratch.succeed(&format!("for rank in {ranks}; do {record}; done"));
}

fn figures_are_sums(scratch: &Scratch) {
    build(scratch);
    let reports = |tool: &str| {
        record_ranks(scratch, tool, "0 1");
        ["0", "1", "*"].map(|ranks| json(scratch, &format!("informer report --json {tool}.{ranks}")))
    };
    let [one, other, both] = reports("trace");
    for key in ["calls", "total_ns", "self_ns"] {
        assert_eq!(
            column(items(&both["functions"]), key),
            column(items(&one["functions"]).chain(items(&other["functions"])), key)
        );
    }
    assert_eq!(sum(&both["edges"], "calls"), sum(&one["edges"], "calls") + sum(&other["edges"], "calls"));
    assert_eq!(
        [&both["coverage"]["traced"], &both["processes"][3]["pid"]],
        [&one["coverage"]["traced"], &other["processes"][1]["pid"]]
    );

    let [one, other, both] = reports("heap").map(|mut report| report["heap"].take());
    for key in ["allocations", "bytes", "peak_bytes", "leaked_bytes", "lost_bytes", "mapped_bytes"] {
        assert_eq!(both[key], one[key].as_u64().unwrap() + other[key].as_u64().unwrap());
        assert_eq!(
            column(items(&both["functions"]), key),
            column(items(&one["functions"]).chain(items(&other["functions"])), key)
        );
    }

    let [.., both] = reports("time");
    assert_eq!(named(&both["programs"], "sample")["user_ns"], sum(&both["processes"], "user_ns"));
    assert_has(&scratch.succeed("informer report --processes heap.0 time.1"), "Across the ranks: CPU time");
}

fn says_what_is_missing(scratch: &Scratch) {
    build(scratch);
    record_ranks(scratch, "trace", "0 2 3");
    let ran = scratch.run("truncate -s -5 trace.2 && informer report --json trace.*");
    assert_eq!(ran.status, 0);
    assert_has(&ran.err, "These are 3 of at least 4 ranks: rank 1 is missing.");
    assert_has(&ran.err, "rank 2: The recording ends early");
    assert_has(&ran.out, "\"complete\": false");
    let ran = scratch.run("informer report --call-tree trace.*");
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "one recording");
}
