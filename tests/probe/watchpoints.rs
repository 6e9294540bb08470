//! What watchpoints promise beyond their figures, which `programs/watchpoints.c` has.

use libtest_mimic::Trial;

use crate::probing::assert_holds;
use crate::support::{Scratch, ignored_if, wait_until};

const COUNTS: &str = "w:./ticker:ticks:w { @ = count(); }";
/// A store of a byte at `place` whose address informer cannot work out.
#[cfg(target_arch = "x86_64")]
const UNFORESEEN: &str = r#"#define UNFORESEEN(place) __asm__ volatile("addr32 stosb" : "+D"(place))"#;
#[cfg(target_arch = "aarch64")]
const UNFORESEEN: &str = r#"#define UNFORESEEN(place) __asm__ volatile(".arch armv8-a+sve; ptrue p0.d, vl1; mov z1.d, 0; st1b z0.d, p0, [%0, z1.d]" :: "r"(place))"#;
const READS: &str = "w:./ticker:ticks:w { @ = sum(args.new - args.old); }";

/// `./ticker N` ticks so often. Without N it ticks in two threads until there is a file `stop`.
fn build_ticker(scratch: &Scratch) {
    let source = r#"
        #include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        volatile long ticks, other;
        __attribute__((noipa)) void tick(volatile long *counter) { ++*counter; }
        static void *wait_for_stop(void *counter) {
            while (access("stop", F_OK)) tick(counter), usleep(200);
            return NULL;
        }
        int main(int count, char **words) {
            if (count > 1) {
                for (long left = atol(words[1]); left > 0; left--) tick(&ticks);
                return 0;
            }
            pthread_t thread;
            pthread_create(&thread, NULL, wait_for_stop, (void *)&ticks);
            puts("ready"), fflush(stdout);
            wait_for_stop((void *)&other), pthread_join(thread, NULL);
            puts("done");
        }"#;
    scratch.write("ticker.c", source);
    scratch.build("cc -O2 -g -no-pie -pthread ticker.c -o ticker");
}

/// A wrapper under whose seccomp filter `perf_event_open` fails, as in most containers.
fn build_without_perf(scratch: &Scratch) {
    let source = r"
        #include <errno.h>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int count, char **words) {
            struct sock_filter filter[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) || execvp(words[1], words + 1);
        }";
    scratch.write("without_perf.c", source);
    scratch.build("cc without_perf.c -o without_perf");
}

fn a_busy_variable_loses_no_hit(scratch: &Scratch) {
    build_ticker(scratch);
    for script in [COUNTS, READS] {
        let ran = scratch.probe(&["-q", "-e", script], &["./ticker", "300000"]);
        assert_eq!((ran.out.trim(), &*ran.err), ("@: 300000", ""));
    }
}

fn sites_stand_in_for_the_processor(scratch: &Scratch) {
    build_ticker(scratch);
    build_without_perf(scratch);
    let probe =
        |script| scratch.execute(&["./without_perf", "informer", "probe", "-q", "-e", script, "--", "./ticker", "70"]);
    for script in [COUNTS, READS] {
        let ran = probe(script);
        assert_eq!((ran.out.trim(), &*ran.err), ("@: 70", ""));
    }
    assert_holds(&probe("watchpoint:0x401000:1:x { @ = count(); }").err, "needs a hardware breakpoint");
}

fn the_program_outlives_informer(scratch: &Scratch) {
    build_ticker(scratch);
    for script in [COUNTS, READS] {
        scratch.succeed("rm -f stop said started");
        scratch.with_running("./ticker", |pid| {
            let script = format!("{script} interval:ms:5 {{ if (@ > 0) {{ print(\"hit\"); }} }}");
            let mut informer = scratch.spawn(&format!("exec informer probe -q -p {pid} -e '{script}' >said"));
            wait_until("a hit", || scratch.read("said").contains("hit"));
            informer.kill().and_then(|()| informer.wait()).unwrap();
            scratch.succeed("sleep 0.05; touch stop");
            wait_until("the end", || scratch.read("started").contains("done"));
        });
    }
}

fn a_library_is_watched_while_it_is_loaded(scratch: &Scratch) {
    scratch.write("plugin.c", "static volatile int uses = 10; void use(void) { uses++; }");
    let source = r#"
        #include <dlfcn.h>
        int main(void) {
            for (int round = 1; round <= 2; round++) {
                void *plugin = dlopen("./plugin.so", RTLD_NOW);
                for (int i = 0; i < round; i++) ((void (*)(void))dlsym(plugin, "use"))();
                dlclose(plugin);
            }
        }"#;
    scratch.write("host.c", source);
    scratch.build("cc -O2 -g -shared -fPIC plugin.c -o plugin.so && cc host.c -o host -ldl");
    let printed = |body| scratch.probe(&["-q", "-e", &format!("w:./plugin.so:uses:w {{ {body} }}")], &["./host"]).out;
    assert_eq!(printed("print(args.new)").trim(), "11\n11\n12");
    assert_eq!(printed("@[func] = count()").trim(), "@[use]: 3");
}

fn a_native_routine_gets_both_values(scratch: &Scratch) {
    build_ticker(scratch);
    scratch.write("informer.h", scratch.succeed("informer probe --header"));
    let source = r#"
        #include "informer.h"
        long olds, news;
        SEC("watchpoint/./ticker:ticks:w") int add(struct pt_regs *regs) {
            long old;
            informer_old_value(&old, sizeof old);
            olds += old, news += *(const long *)informer_watched();
            return 0;
        }"#;
    scratch.write("values.c", source);
    scratch.build("cc -O2 -g -c values.c");
    let ran = scratch.probe(&["-q", "values.o"], &["./ticker", "4"]);
    assert_eq!(ran.out.split_whitespace().collect::<Vec<_>>(), ["@news:", "10", "@olds:", "6"], "{}", ran.err);
}

fn code_that_takes_no_site_is_told_once_it_runs(scratch: &Scratch) {
    let source = r#"
        char letter;
        __attribute__((noipa)) void narrow(char *place) { UNFORESEEN(place); }
        int main(int count, char **words) { if (count > 1) narrow(&letter); }"#;
    scratch.write("narrow.c", [UNFORESEEN, source].concat());
    scratch.build("cc -O2 -no-pie narrow.c -o narrow");
    let errors = |command| scratch.probe(&["-q", "-e", "w:./narrow:letter:w { @ = args.new; }"], command).err;
    assert_eq!(errors(&["./narrow"]), "");
    assert_holds(
        &errors(&["./narrow", "now"]),
        "takes no site:\n  narrow in narrow: an address is not known beforehand\n",
    );
}

fn so_is_code_that_was_running_at_the_attach(scratch: &Scratch) {
    let source = r#"
        #include <stdio.h>
        char letter;
        volatile char round;
        int main(void) {
            puts("ready"), fflush(stdout);
            for (;; round++) { char *place = &letter; UNFORESEEN(place); }
        }"#;
    scratch.write("endless.c", [UNFORESEEN, source].concat());
    scratch.build("cc -O2 -w -no-pie endless.c -o endless");
    scratch.with_running("./endless", |pid| {
        let script = "w:./endless:letter:w { @ = args.new; } w:./endless:round:w /@n++ == 2/ { exit(); }";
        assert_holds(&scratch.run(&format!("informer probe -p {pid} -e '{script}'")).err, "main in endless");
    });
}

/// Some loads in the loader's `strcmp` may take no site, so there may be a gap.
fn reads_are_told_from_writes(scratch: &Scratch) {
    scratch.fetch("tests/probe/programs/watchpoints.c");
    scratch.build("cc -O2 -g -pthread watchpoints.c -o watchpoints");
    let printed = |script| scratch.probe(&["-q", "-e", script], &["./watchpoints"]).out;
    assert_eq!(printed("w:./watchpoints:level:r { @[func] = count(); }").trim(), "@[main]: 1\n@[raise_level]: 1");
    assert_eq!(printed("w:./watchpoints:shared:rw { @ = count(); }").trim(), "@: 10000");
    assert_eq!(printed("w:./watchpoints:shared:rw { @ = sum(args.size); }").trim(), "@: 80000");
}

/// Only a hardware breakpoint can do this.
fn the_processor_counts_executions(scratch: &Scratch) {
    build_ticker(scratch);
    let address = scratch.succeed("nm ticker | sed -n 's/ T tick$//p'");
    let ran = scratch
        .probe(&["-q", "-e", &format!("watchpoint:0x{}:1:x {{ @ = count(); }}", address.trim())], &["./ticker", "70"]);
    assert_eq!((ran.out.trim(), &*ran.err), ("@: 70", ""));
}

/// By the kernel's own word, and not by informer's.
fn has_hardware_breakpoints() -> bool {
    let scratch = Scratch::new();
    let source = "#include <linux/hw_breakpoint.h>\n#include <linux/perf_event.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n\
        int main(void) { static long word; struct perf_event_attr it = { .type = PERF_TYPE_BREAKPOINT, .size = sizeof it, \
        .bp_type = HW_BREAKPOINT_W, .bp_addr = (long)&word, .bp_len = 8, .exclude_kernel = 1 }; \
        return syscall(SYS_perf_event_open, &it, 0, -1, -1, 0) < 0; }";
    scratch.write("offered.c", source);
    scratch.build("cc offered.c -o offered");
    scratch.run("./offered").status == 0
}

fn a_write_that_faults_is_not_counted(scratch: &Scratch) {
    let source = r"
        #include <setjmp.h>
        #include <signal.h>
        #include <sys/mman.h>
        __attribute__((aligned(4096))) char page[4096], other[4096];
        sigjmp_buf back;
        void leave(int signal) { siglongjmp(back, 1); }
        __attribute__((noipa)) void store(char *place) { *place = 1; }
        __attribute__((noipa)) void another(char *place) { *place = 2; }
        int main(void) {
            store(page), signal(SIGSEGV, leave), mprotect(page, sizeof page, PROT_READ);
            if (!sigsetjmp(back, 1)) store(page);
            NEXT(other);
        }";
    scratch.write("faults.c", source);
    for next in ["another", "store"] {
        scratch.build(&format!("cc -O2 -DNEXT={next} faults.c -o faults"));
        let ran = scratch.probe(&["-q", "-e", "w:./faults:page:w { @[func] = count(); }"], &["./faults"]);
        assert_eq!(ran.out.trim(), "@[store]: 1");
        assert_holds(&ran.err, "1 hits of watchpoints are not counted");
    }
}

fn a_namesake_in_the_program_is_not_the_variable(scratch: &Scratch) {
    scratch.write("own.c", "int verbose; void set(void) { verbose = 3; }");
    scratch.write("user.c", "int verbose; void set(void); int main(void) { verbose = 70, set(); }");
    let script = "w:./libown.so:verbose:w { print(args.new); }";
    for (binding, printed) in [("-Wl,-Bsymbolic", "3"), ("", "70\n3")] {
        scratch.build(&format!(
            "cc -shared -fPIC {binding} own.c -o libown.so && cc -rdynamic user.c ./libown.so -o user"
        ));
        assert_eq!(scratch.probe(&["-q", "-e", script], &["./user"]).out.trim(), printed);
    }
}

fn can_run_unforeseen() -> bool {
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("sve");
    #[cfg(not(target_arch = "aarch64"))]
    true
}

pub fn trials() -> Vec<Trial> {
    let by_processor = crate::trials![the_processor_counts_executions].into_iter();
    let others = crate::trials![
        a_write_that_faults_is_not_counted,
        a_namesake_in_the_program_is_not_the_variable,
        a_busy_variable_loses_no_hit,
        sites_stand_in_for_the_processor,
        the_program_outlives_informer,
        a_library_is_watched_while_it_is_loaded,
        a_native_routine_gets_both_values,
        reads_are_told_from_writes,
    ];
    let unforeseen =
        crate::trials![code_that_takes_no_site_is_told_once_it_runs, so_is_code_that_was_running_at_the_attach];
    let unforeseen = unforeseen.into_iter().map(|it| ignored_if(!can_run_unforeseen(), "the processor lacks SVE", it));
    by_processor
        .map(|trial| trial.with_ignored_flag(!has_hardware_breakpoints()))
        .chain(others)
        .chain(unforeseen)
        .collect()
}
