//! Growth and resident memory, where a simple count would mislead.

use libtest_mimic::Trial;
use serde_json::Value;

use crate::services::{record_attached, send, serve};
use crate::support::{Scratch, wait_until};
use crate::{assert_in_order, heap_of, row};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        processes_that_have_come_and_gone_are_no_growth,
        a_grower_beside_small_old_blocks_replaces_nothing,
        a_grower_that_loses_its_blocks_has_no_holder,
        untouched_and_inherited_blocks_are_not_free_space,
        a_sampled_run_survives_the_request_for_a_scan,
    ]
}

fn build(scratch: &Scratch) {
    scratch.fetch("tests/heap/programs/keeper.c");
    scratch.build("cc -g -O2 -fno-builtin -Wall -Werror keeper.c -o keeper");
}

fn processes_that_have_come_and_gone_are_no_growth(scratch: &Scratch) {
    build(scratch);
    let outlived = "sh -c 'sleep 3 >/dev/null 2>&1 & exec ./keeper'";
    for command in ["./keeper", "./keeper executes", outlived, "sh -c 'for i in 1 2 3 4 5 6; do ./keeper; done; true'"]
    {
        scratch.observe("heap", command);
        for filter in ["", "-F filled", "--time 0s.."] {
            assert_eq!(row(&heap_of(scratch, filter), "functions", "filled")["growth_bytes"], 1_000_000, "{command}");
        }
    }
    assert_in_order(&scratch.run("informer report --time 90s..").err, &["--time has nothing in it"]);
}

fn a_grower_beside_small_old_blocks_replaces_nothing(scratch: &Scratch) {
    build(scratch);
    record_attached(scratch, "./keeper serve", |_| {});
    assert_eq!(row(&heap_of(scratch, ""), "growth", "remember")["trend"], "steady");
}

fn a_grower_that_loses_its_blocks_has_no_holder(scratch: &Scratch) {
    build(scratch);
    let mut informer = scratch.spawn("exec informer heap -- ./keeper lose 2>messages");
    serve(scratch, 10);
    scratch.write("stop", "");
    assert!(informer.wait().unwrap().success());
    let growth = scratch.succeed("informer report --show growth");
    let title = growth.lines().nth(1).unwrap();
    assert!(title.ends_with("MB lost") && !title.contains("held"), "{growth}");
}

fn largest_resident(scratch: &Scratch, keys: [&str; 3]) -> Option<[f64; 3]> {
    let report: Value = serde_json::from_str(&scratch.run("informer report --json").out).ok()?;
    let most = report["heap"]["resident"].as_array()?.iter().max_by_key(|it| it["resident_bytes"].as_u64())?;
    Some(keys.map(|key| most[key].as_f64().unwrap() / 1e6))
}

fn untouched_and_inherited_blocks_are_not_free_space(scratch: &Scratch) {
    build(scratch);
    scratch.observe("heap", "./keeper holes");
    let [free, untouched, mapped] =
        largest_resident(scratch, ["free_bytes", "not_resident_bytes", "mapped_bytes"]).unwrap();
    // Huge pages make all of it resident.
    assert!((29.0..35.0).contains(&free) && untouched < 50.1 && mapped == 0.0, "{free} {untouched} {mapped}");

    scratch.succeed("rm informer.data");
    let mut informer = scratch.spawn("exec informer heap -- ./keeper forks 2>messages");
    let both = || {
        largest_resident(scratch, ["resident_bytes", "heap_bytes", "free_bytes"])
            .filter(|it| it[0] > 40.0 && it[1] > 39.0)
    };
    wait_until("both processes are measured", || both().is_some());
    assert!(both().unwrap()[2] < 5.0, "{:?}", both());
    scratch.write("stop", "");
    assert!(informer.wait().unwrap().success());
}

fn a_sampled_run_survives_the_request_for_a_scan(scratch: &Scratch) {
    build(scratch);
    let mut informer = scratch.spawn("exec informer heap --sample 64K -- ./keeper serve 2>messages");
    serve(scratch, 1);
    send(&informer, libc::SIGUSR1);
    wait_until("it has answered", || scratch.read("messages").contains("Record without --sample"));
    serve(scratch, 1);
    scratch.write("stop", "");
    assert!(informer.wait().unwrap().success());
}
