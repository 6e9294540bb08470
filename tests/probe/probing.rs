//! What these tests add to a scratch folder.

use crate::support::{Ran, Scratch, is_emulated, wait_until};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const COMPILE_OBJECT: &str = "clang -O2 -g -Wall -Wextra -Werror -Wno-unused-parameter -target bpf -D__$(uname -m)__ \
                                  -D__TARGET_ARCH_$(uname -m | sed 's/x86_64/x86/; s/aarch64/arm64/') \
                                  -idirafter $(cc -print-sysroot)/usr/include/$(cc -dumpmachine) -c";

fn quoted(words: &[&str]) -> String {
    words.iter().map(|word| format!("'{}' ", word.replace('\'', r"'\''"))).collect()
}

impl Scratch {
    /// `./calls N [THREADS]` calls `step` N times on each thread.
    pub fn build_calls(&self) {
        self.fetch("benches/workloads/calls.c");
        self.build("cc -O2 -g -pthread calls.c -o calls");
    }

    pub fn execute(&self, words: &[&str]) -> Ran {
        self.run(&format!("unset LD_LIBRARY_PATH; LC_ALL=C TZ=UTC exec {}", quoted(words)))
    }

    /// Gives `test` the id of a command once that has printed `ready`, and then ends the command.
    pub fn with_running(&self, command: &str, test: impl FnOnce(u32)) {
        let mut child = self.spawn(&format!("exec {command} >started"));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wait_until("the start", || self.read("started").contains("ready"));
            test(child.id());
        }));
        _ = (child.kill(), child.wait());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    /// Runs a command under `informer probe`, where it must behave as it does alone. The output is the routines'.
    pub fn probe(&self, options: &[&str], command: &[&str]) -> Ran {
        let alone = self.execute(command);
        let probed = self.execute(&[&["informer", "probe", "-o", "printed"], options, &["--"], command].concat());
        assert_eq!((probed.status, &probed.out), (alone.status, &alone.out), "{}", probed.err);
        let err = probed.err.replacen(&alone.err, "", 1);
        let is_of_slowness = |line: &str| is_emulated() && line.contains("The program waited for informer");
        let err = err.split_inclusive('\n').filter(|line| !is_of_slowness(line)).collect();
        Ran { out: self.read("printed"), err, ..probed }
    }
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
