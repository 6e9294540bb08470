//! `print` and `clear` lose nothing, however the map is kept and wherever they run.

use libtest_mimic::Trial;

use crate::support::Scratch;

const CALLS: i64 = 200_000;

/// The sum of all that is printed of `@m`, with two threads that each make `CALLS` calls.
fn total(scratch: &Scratch, script: &str) -> i64 {
    let ran = scratch.probe(&["-q", "-e", script], &["./calls", &CALLS.to_string(), "2"]);
    assert_eq!(ran.err, "", "{script}");
    let rows = ran.out.lines().filter(|line| line.starts_with("@m"));
    rows.map(|row| row.rsplit_once(' ').unwrap().1.parse::<i64>().unwrap()).sum()
}

fn in_an_interval(scratch: &Scratch) {
    scratch.build_calls();
    let updates = [
        "@m++;",
        "@m[arg0 & 7]++;",
        "@m = count();",
        "@m[arg0 & 7] = sum(1);",
        // These make the map a shared one, and overflow a thread's own table.
        "@m[arg0 & 7] = count(); $seen = has_key(@m, 0);",
        "@m = count(); $seen = (int64)@m;",
        "@m[arg0 & 511, str(0)] = count();",
    ];
    for (update, empty) in updates.iter().flat_map(|update| [(update, "clear"), (update, "zero")]) {
        let script = format!("uprobe:./calls:step {{ {update} }} interval:1ms {{ print(@m); {empty}(@m); }}");
        assert_eq!(total(scratch, &script), 2 * CALLS, "{script}");
    }
}

fn in_the_target(scratch: &Scratch) {
    scratch.build_calls();
    for update in ["@m++;", "@m[arg0 & 7]++;", "@m[arg0 & 7] = count();"] {
        let when = "if (@first == 0) { @first = tid; } if (tid == @first && ++@n % 1000 == 0)";
        let script = format!("uprobe:./calls:step {{ {update} {when} {{ print(@m); clear(@m); }} }}");
        assert_eq!(total(scratch, &script), 2 * CALLS, "{script}");
    }
}

fn what_comes_after_the_print_is_cleared_too(scratch: &Scratch) {
    let script = "begin { @a[1] = 5; @b = 5; @c[1] = max(5); print(@a); print(@b); print(@c); \
                  @a[2] = 6; @b++; @c[1] = max(9); clear(@a); clear(@b); clear(@c); print(len(@a) + len(@c)); }";
    assert_eq!(scratch.succeed(&format!("informer probe -q -e '{script}'")).trim(), "@a[1]: 5\n@b: 5\n@c[1]: 5\n0");
}

pub fn trials() -> Vec<Trial> {
    crate::trials![in_an_interval, in_the_target, what_comes_after_the_print_is_cleared_too]
}
