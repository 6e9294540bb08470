//! `informer symbolize`, beside addr2line.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, compile};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        every_instruction_agrees_with_addr2line,
        a_pie_s_own_hooks_get_names,
        a_backtrace_s_frames_go_to_their_modules_and_calls,
        each_format_s_addresses_are_of_its_own_kind,
        only_one_module_is_taken_for_the_given_file,
        a_symbol_without_a_size_ends_at_the_next_function,
        every_other_byte_passes_through,
        what_cannot_be_used_says_why,
    ]
}

fn every_instruction_agrees_with_addr2line(scratch: &Scratch) {
    scratch.fetch("tests/questions/programs/firmware.c");
    let clang = |target| format!("clang -fuse-ld=lld -gdwarf-4 --target={target}");
    for (compiler, tools, thumb_bit) in [
        ("gcc".to_owned(), "", 0),
        (clang("armv7-linux-gnueabihf -mthumb"), "arm-linux-gnueabihf-", 1),
        (clang("armv7-linux-gnueabihf -marm"), "arm-linux-gnueabihf-", 0),
        (clang("aarch64-linux-gnu"), "", 0),
        (clang("powerpc-linux-gnu"), "", 0),
    ] {
        for level in ["-O0", "-O1"] {
            scratch.build(&format!("{compiler} {level} -g -nostdlib -static firmware.c -o firmware"));
            let functions = scratch.succeed(&format!("{tools}nm -S firmware | grep -i ' t [_a-z]*$'"));
            let addresses = functions.lines().flat_map(|line| {
                let mut numbers = line.split(' ').map(|word| u64::from_str_radix(word, 16));
                let (start, size) = (numbers.next().unwrap().unwrap() & !1, numbers.next().unwrap().unwrap());
                (start..start + size).step_by(2).map(|address| format!("{:#x}\n", address | thumb_bit))
            });
            scratch.write("log", addresses.collect::<String>());
            let theirs = scratch
                .succeed(&format!("{tools}addr2line -f -e firmware < log | sed 's/ (disc.*//' | paste -d' ' - -"));
            assert!(theirs.contains("scaled ") && theirs.contains("wide "), "{theirs}");
            assert_eq!(scratch.succeed("informer symbolize --exe firmware log"), theirs, "{compiler} {level}");
        }
    }
    assert_holds(
        &scratch.succeed("informer symbolize --exe firmware -si log"),
        "scaled firmware.c:5 (inlined by) sum firmware.c:19\n",
    );
}

fn a_pie_s_own_hooks_get_names(scratch: &Scratch) {
    scratch.write(
        "hooks.cpp",
        r#"#include <cstdio>
        extern "C" char __ehdr_start;
        extern "C" __attribute__((no_instrument_function)) void __cyg_profile_func_enter(void *function, void *) {
            printf("--Entering E%p\n", function); }
        namespace geo { static int area(int side) { return side * side; } }
        int main() { fprintf(stderr, "%p", &__ehdr_start); return geo::area(0); }"#,
    );
    scratch.build("g++ -g -fPIE -pie -finstrument-functions hooks.cpp -o program");
    let base = scratch.run("./program > log").err;
    let named = scratch.succeed(&format!("informer symbolize --exe program -s --load-address {base} < log"));
    assert_eq!(named, "--Entering Emain hooks.cpp:6\n--Entering Egeo::area hooks.cpp:5\n");
    let unplaced = scratch.run("informer symbolize --exe program log");
    assert_eq!(unplaced.out, scratch.read("log"));
    assert_holds(&unplaced.err, "--load-address");
}

fn build_backtrace(scratch: &Scratch, options: &str) {
    scratch.fetch("tests/questions/programs/backtrace.c");
    scratch.build(&format!(
        "gcc -g -O1 -shared -fPIC -DLIBRARY backtrace.c -o libown.so
        gcc -g -O1 {options} -Wl,--build-id=0xabcdef01 backtrace.c ./libown.so -o program"
    ));
}

fn a_backtrace_s_frames_go_to_their_modules_and_calls(scratch: &Scratch) {
    for options in ["-pie", "-pie -rdynamic", "-no-pie", "-no-pie -rdynamic"] {
        build_backtrace(scratch, options);
        scratch.succeed("./program > log");
        for given in ["program", "libown.so"] {
            let named = scratch.succeed(&format!("informer symbolize -s --exe {given} log"));
            let own = named.lines().filter_map(|line| line.split_once(" backtrace.c")?.0.rsplit(['+', '[']).next());
            let wanted = ["handle", "fault", "validate", "through_library", "main"];
            assert_eq!(own.collect::<Vec<_>>(), wanted, "{options}, {given}:\n{named}");
        }
    }
}

fn each_format_s_addresses_are_of_its_own_kind(scratch: &Scratch) {
    build_backtrace(scratch, "-no-pie");
    let after_call = scratch.succeed("nm program | sed -n 's/ T bystander//p'");
    // `LONG` and `SHORT` are the address after the call in `validate`, with leading zeros and without.
    for (line, wanted) in [
        ("pc=0xSHORT", Some("bystander")),
        ("[0xSHORT]", Some("validate")),
        ("12:00 /opt/renamed() [0xSHORT]", Some("validate")),
        ("/gone/libc.so.6(+0xSHORT)[0x7f0000001000]", None),
        ("/gone/libc.so.6(abort+0xSHORT)[0x7f0000001000]", None),
        ("#0  0xLONG in ?? ()", Some("bystander")),
        ("#1  0xLONG in ?? ()", Some("validate")),
        ("#1  <signal handler called>\n#2  0xLONG in ?? ()", Some("bystander")),
        ("#1  0xLONG in ?? () from /gone/libc.so.6", None),
        ("    #1  0x00007f0000001000 n/a (program + 0xSHORT)", Some("validate")),
        ("    #1 0x7f0000001000  (/gone/program+0xSHORT)", Some("bystander")),
        ("    #1 0x7f0000001000  (/gone/program+0xSHORT) (BuildId: 12345678)", None),
        ("    #1 <null> <null> (libc.so.6+0xSHORT)", None),
        ("  #01 pc LONG  /data/libany.so (BuildId: abcdef01)", Some("bystander")),
        ("  #01 pc LONG  /system/lib64/libc.so (offset 0xSHORT)", None),
        ("==1==    by 0xSHORT: ??? (in /gone/program)", Some("bystander")),
        ("==1==    by 0xSHORT: ??? (in /gone/libc.so.6)", None),
    ] {
        let line = line.replace("LONG", after_call.trim()).replace("SHORT", after_call.trim().trim_start_matches('0'));
        scratch.write("log", &line);
        let named = scratch.succeed("informer symbolize -s --exe program log");
        assert!(
            wanted.map_or(named == line, |name| named.contains(&format!("{name} backtrace.c:"))),
            "{line}\n{named}"
        );
    }
}

fn only_one_module_is_taken_for_the_given_file(scratch: &Scratch) {
    build_backtrace(scratch, "-pie");
    let offset = scratch.succeed("nm program | sed -n 's/^0*\\(.*\\) T bystander/\\1/p'");
    for (modules, wanted, is_guessed) in [
        (["program", "helper", "addon.node"], [true, false, false], false),
        (["addon.node", "program", "helper"], [false, true, false], false),
        (["renamed", "helper", "renamed"], [true, false, true], true),
    ] {
        scratch.write("log", modules.map(|name| format!("/gone/{name}(+0x{})[0x7f00]\n", offset.trim())).concat());
        let ran = scratch.run("informer symbolize -s --exe program log");
        assert_eq!(ran.out.lines().map(|line| line.contains("backtrace.c")).collect::<Vec<_>>(), wanted, "{ran:?}");
        assert_eq!(ran.err.contains("is taken for it"), is_guessed, "{ran:?}");
    }
}

fn a_symbol_without_a_size_ends_at_the_next_function(scratch: &Scratch) {
    scratch.write(
        "sizeless.c",
        r#"__asm__(".text; .globl sizeless; .type sizeless, @function; sizeless: nop; ret");
        static void hidden(void) { *(volatile int *)0 = 0; }
        int main(void) { hidden(); }"#,
    );
    scratch.build("gcc -no-pie sizeless.c -o whole && strip -N hidden whole -o program");
    let log = "nm -n whole | sed -n 's/\\(.*\\) . \\(sizeless\\|hidden\\)$/0x\\1/p'";
    let named = scratch.succeed(&format!("{log} | informer symbolize --exe program"));
    assert!(named.starts_with("sizeless ??:?\n0x"), "{named}");
    let crashed = scratch.run("informer trace -- ./program");
    assert!(crashed.err.contains("program+0x") && !crashed.err.contains("sizeless"), "{crashed:?}");
}

fn every_other_byte_passes_through(scratch: &Scratch) {
    compile(scratch, "gcc -g -nostdlib -static", "firmware.c");
    let wide = u64::from_str_radix(scratch.succeed("nm program | sed -n 's/ T wide//p'").trim(), 16).unwrap();
    let sink = scratch.succeed("nm program | sed -n 's/ B sink//p'");
    let kept = format!("\u{feff}\0\x1b[1m 0x{} 0x 0xg 192{wide:#x} {wide:#x}z 0x1{wide:016x} 0\r\n", sink.trim());
    // The line's length is odd, so the edges of the blocks that are read fall on each of its bytes.
    let line = |a: &str, b: &str| [format!("{kept}[{a}],{b}").as_bytes(), b"\xff"].concat();
    let mut given = line(&format!("{wide:#x}"), &format!("0X{wide:016X}"));
    let mut wanted = line("wide firmware.c:12", "wide firmware.c:12");
    if given.len() % 2 == 0 {
        given.push(b' ');
        wanted.push(b' ');
    }
    scratch.write("log", [given.repeat(1 << 16), format!("{wide:#x}").into()].concat());
    scratch.write("wanted", [wanted.repeat(1 << 16), "wide firmware.c:12".into()].concat());
    scratch.succeed("informer symbolize -s --exe program log | cmp - wanted");
}

fn what_cannot_be_used_says_why(scratch: &Scratch) {
    compile(scratch, "gcc -nostdlib -static", "firmware.c");
    scratch.build("gcc -c firmware.c && head -c 300 program > cut && strip program -o bare");
    scratch.succeed("nm program | sed -n 's/ T wide//p' | sed s/^/0x/ > log && iconv -t UTF-16 log > wide.log");
    for (arguments, status, message) in [
        ("firmware.c log", 1, "it is not an ELF file"),
        ("firmware.o log", 1, "it is not linked"),
        ("cut log", 1, "damaged"),
        ("program missing", 1, "cannot open \"missing\""),
        ("bare log", 0, "has no name for 1 code address"),
    ] {
        let ran = scratch.run(&format!("informer symbolize --exe {arguments}"));
        assert!(ran.status == status && ran.err.contains(message), "{arguments}: {ran:?}");
    }
    assert_eq!(scratch.succeed("informer symbolize --exe program log"), "wide ??:?\n");
    assert_holds(&scratch.succeed("informer symbolize --exe program wide.log"), "wide ??:?\n");
}
