//! Of a large module, only the functions that get sites are decoded. That changes no count, and harms no program.

use libtest_mimic::Trial;

use crate::probing::assert_holds;
use crate::support::{Scratch, ignored_if, trial};

pub fn trials() -> Vec<Trial> {
    let builds = ["gcc -O2", "gcc -O2 -no-pie -fno-pie", "clang -O2"];
    let ways = builds.map(|build| {
        trial(format!("large::each_way_in_is_found [{build}]"), move |it| each_way_in_is_found(it, build))
    });
    let of_register = crate::trials![a_use_of_the_block_register_is_found].into_iter();
    let of_register =
        of_register.map(|it| ignored_if(cfg!(target_arch = "aarch64"), "no register holds the block", it));
    ways.into_iter().chain(of_register).collect()
}

fn each_way_in_is_found(scratch: &Scratch, build: &str) {
    scratch.fetch("tests/probe/large.c");
    // The asm statements must keep their order.
    let order = if build.starts_with("gcc") { "-fno-toplevel-reorder" } else { "" };
    scratch.build(&format!("{build} {order} large.c -o large"));
    let alone = scratch.succeed("./large");
    let mut partial = 0;
    for (probe, hits) in [
        ("uprobe:./large:jumped_into", 6),
        ("uprobe:./large:branched_into", 6),
        ("uprobe:./large:pointed_into", 6),
        ("uprobe:./large:switched_into", 6),
        ("uprobe:./large:hopped_into", 6),
        ("uretprobe:./large:jumped_into", 6),
        ("uretprobe:./large:jumps", 6),
        ("uprobe:./large:tiny", 6),
        ("uretprobe:./large:choose", 6),
        ("uretprobe:./large:forward", 6),
        ("tracepoint:syscalls:sys_enter_getpid", 6),
    ] {
        let ran = scratch.run(&format!(
            "INFORMER_LOG=engine::modules=debug informer probe -q -e '{probe} {{ @ = count(); }}' -- ./large"
        ));
        assert_eq!(
            ran.out.split_once("\n\n").map(|(own, maps)| (format!("{own}\n"), maps.trim())),
            Some((alone.clone(), &*format!("@: {hits}"))),
            "{probe}: {}",
            ran.err
        );
        partial += usize::from(ran.err.contains("functions analysed in part"));
    }
    assert!(partial >= 5, "only {partial} runs decoded less than all");
    let ran = scratch.run("informer probe -e 'uprobe:./large:read_as_data { }' -- ./large");
    assert_holds(&ran.err, "read as data");
}

/// With a base of 0 this works alone. No tool wants a site in the program, so it is only searched.
fn a_use_of_the_block_register_is_found(scratch: &Scratch) {
    scratch.write("segment.c", "int word = 7; int main(void) { return *(volatile int __seg_gs *)(long)&word; }");
    scratch.build("cc -O1 segment.c -o segment");
    assert_holds(&scratch.observe("heap", "./segment").err, "GS register");
}
