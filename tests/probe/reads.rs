//! A routine reads private memory with plain loads, and none of them ever faults.

use libtest_mimic::Trial;

use crate::probing::assert_holds;
use crate::support::{Scratch, wait_until};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        memory_may_go_at_any_moment,
        only_what_cannot_vanish_is_read_plainly,
        code_that_takes_no_site_leaves_reads_to_the_kernel,
        a_thread_may_unmap_its_own_stack,
        a_text_ends_where_the_memory_does,
        a_read_outlives_informer_and_a_detach,
    ]
}

const SCRIPT: &str = "-q -e 'uprobe:./reads:look { @seen = sum(*(int64 *)arg0); } uprobe:./reads:race { @raced = max(*(int64 *)arg0); }'";
const PLAIN: [&str; 10] = ["grows", "munmap", "mprotect", "over", "mremap", "onto", "syscall", "inline", "brk", "fork"];
const BY_KERNEL: [&str; 2] = ["truncate", "generated"];

fn build(scratch: &Scratch) {
    scratch.fetch("tests/probe/reads.c");
    scratch.build("cc -O2 -pthread reads.c -o reads");
}

fn memory_may_go_at_any_moment(scratch: &Scratch) {
    build(scratch);
    for way in PLAIN.iter().chain(&BY_KERNEL) {
        let out = scratch.succeed(&format!("informer probe {SCRIPT} -- ./reads {way} 2000 2"));
        assert!(out.starts_with("done\n") && out.contains("@seen: 14000\n"), "{way}: {out}");
    }
}

fn only_what_cannot_vanish_is_read_plainly(scratch: &Scratch) {
    build(scratch);
    for (ways, seen) in [(&PLAIN[..], 70), (&BY_KERNEL, 0)] {
        for way in ways {
            let out =
                scratch.succeed(&format!("./reads without-kernel-reads informer probe {SCRIPT} -- ./reads {way} 10"));
            assert!(out.contains(&format!("@seen: {seen}\n")), "{way}: {out}");
        }
    }
}

fn a_text_ends_where_the_memory_does(scratch: &Scratch) {
    scratch.write(
        "texts.c",
        r#"#include <string.h>
        #include <sys/mman.h>
        __attribute__((noipa)) void show(char *text) { __asm__ volatile("" ::: "memory"); }
        int main(void) {
            char *pages = mmap(0, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *end = pages + 8192;
            munmap(end, 4096);
            show(strcpy(pages + 4091, "across two pages"));
            show(strcpy(end - 5, "last"));
            show(memcpy(end - 4, "open", 4));
        }"#,
    );
    scratch.build("cc -O1 texts.c -o texts");
    let out =
        scratch.succeed(r#"informer probe -q -e 'uprobe:./texts:show { printf("[%s]", str(arg0)); }' -- ./texts"#);
    assert_eq!(out.trim(), "[across two pages][last][]");
}

fn a_read_outlives_informer_and_a_detach(scratch: &Scratch) {
    build(scratch);
    let program = scratch.spawn("exec ./reads signals 0 2 > out");
    wait_until("it has its threads", || {
        std::fs::read_dir(format!("/proc/{}/task", program.id())).unwrap().count() == 3
    });
    let attach = format!("informer probe -p {} {SCRIPT}", program.id());
    for _ in 0..4 {
        assert_holds(&scratch.succeed(&format!("{attach} --duration 50ms")), "@seen: ");
        let killer = "interval:ms:30 { printf(\"running\\n\"); }";
        let mut informer = scratch.spawn(&format!("exec {} {killer}' > said", attach.trim_end_matches('\'')));
        wait_until("it has attached", || scratch.read("said").contains("running"));
        informer.kill().and_then(|()| informer.wait()).unwrap();
        scratch.write("said", "");
        scratch.build("chmod a+w said");
    }
    scratch.write("stop", "");
    assert!(program.wait_with_output().unwrap().status.success());
    assert_eq!(scratch.read("out"), "done\n");
}

fn code_that_takes_no_site_leaves_reads_to_the_kernel(scratch: &Scratch) {
    scratch.fetch("tests/probe/reads.c");
    scratch.build("cc -O2 -pthread -DBARE reads.c -o reads");
    assert_holds(&scratch.succeed(&format!("informer probe {SCRIPT} -- ./reads bare 10")), "@seen: 70\n");
}

/// musl's detached threads do, just before they exit.
fn a_thread_may_unmap_its_own_stack(scratch: &Scratch) {
    scratch.write(
        "reads.c",
        r#"#include <pthread.h>
        #include <unistd.h>
        __attribute__((noipa)) void *look(void *word) { return word; }
        __attribute__((noipa)) void race(void) {}
        int main(void) {
            static long seven = 7;
            pthread_t thread;
            pthread_attr_t detached;
            pthread_attr_init(&detached);
            pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
            pthread_create(&thread, &detached, look, &seven);
            pthread_exit(0);
        }"#,
    );
    scratch.build("musl-gcc -O2 -static reads.c -o reads");
    assert_holds(&scratch.succeed(&format!("informer probe {SCRIPT} -- ./reads")), "@seen: 7\n");
}
