//! bpftrace's `profile` probe.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, assert_near, build};

pub fn trials() -> Vec<Trial> {
    crate::trials![it_fires_by_cpu_time_with_the_threads_stack, it_reads_the_thread_but_not_its_private_data]
}

fn figure(output: &str, key: &str) -> f64 {
    let line = output.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    line.unwrap_or_else(|| panic!("no {key} in {output}")).parse().unwrap()
}

fn it_fires_by_cpu_time_with_the_threads_stack(scratch: &Scratch) {
    build(scratch, "-O2");
    let script =
        "profile:hz:500 /pid == cpid/ { @[comm] = count(); @in[func] = count(); @stacks[ustack(2)] = count(); }
                  profile:ms:10 { @slow = count(); } uprobe:./service:hog { @calls = count(); }";
    let output = scratch.succeed(&format!("informer probe -e '{script}' -- ./service wait"));
    assert_near(2.0 * figure(&output, "@[keeper]"), 300.0);
    assert_near(2.0 * figure(&output, "@in[hog]"), 300.0);
    assert_near(10.0 * figure(&output, "@slow"), 300.0);
    assert_eq!(figure(&output, "@calls"), 1.0);
    assert_holds(&output, "holder+");
    assert_holds(&scratch.run("informer probe -e 'profile:hz:9 { }'").err, "no command is given");
}

fn it_reads_the_thread_but_not_its_private_data(scratch: &Scratch) {
    let program = r#"char motto[] = "steady";
        int main(void) { for (volatile long step = 0; step < 100000000; step++) {} }"#;
    scratch.write("motto.c", program);
    scratch.write("policy", "private = [\"motto\"]\n");
    scratch.build("gcc -g -no-pie motto.c -o motto");
    let address = scratch.succeed("nm motto | grep ' motto$' | cut -d' ' -f1");
    let script = format!("profile:hz:999 {{ @[str(0x{})] = count(); }}", address.trim());
    assert_holds(&scratch.succeed(&format!("informer probe -e '{script}' -- ./motto")), "@[steady]");
    let hidden = scratch.succeed(&format!("informer probe --policy policy -e '{script}' -- ./motto"));
    assert!(hidden.contains("@[]") && !hidden.contains("steady"), "{hidden}");
}
