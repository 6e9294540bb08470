//! Debug data wherever distributions and build systems put it, for every tool.

use libtest_mimic::Trial;

use crate::support::{Scratch, trial};
use crate::{assert_holds, flat, function, report};

const SPLIT: &str = "-gsplit-dwarf -c everything.c && cc everything.o -o program";
const TWICE: &str = "everything.c -o program && cp program twin";
/// Leaves the DWARF in `store`, by build id.
const STORE: &str = r#"id=$(readelf -n program | sed -n 's/.*Build ID: \(..\)/\1\//p') && mkdir -p store/.build-id/${id%/*}
    objcopy --only-keep-debug program store/.build-id/$id.debug && strip program"#;

pub fn trials() -> Vec<Trial> {
    let (gcc, clang, types) = ("gcc -g -O1", "clang -g -O1", "-fdebug-types-section");
    let layouts = [
        ("gcc_dwo", format!("{gcc} {SPLIT}")),
        ("gcc_dwo_4_with_type_units", format!("{gcc} -gdwarf-4 {types} {SPLIT}")),
        ("gcc_dwo_5_with_type_units", format!("{gcc} {types} {SPLIT}")),
        ("gcc_dwp_4", format!("{gcc} -gdwarf-4 {types} {SPLIT} && dwp -e program && rm *.dwo")),
        ("clang_dwo", format!("{clang} {SPLIT}")),
        ("clang_dwp_5", format!("{clang} {SPLIT} && llvm-dwp everything.dwo -o program.dwp && rm *.dwo")),
        ("dwo_beside_a_moved_program", format!("{gcc} -fdebug-prefix-map=$PWD=/gone {SPLIT}")),
        ("type_units_4", format!("{gcc} -gdwarf-4 {types} everything.c -o program")),
        ("type_units_5", format!("{gcc} {types} everything.c -o program")),
        ("dwz", format!("{gcc} {TWICE} && mkdir shared && dwz -m shared/common -r program twin")),
        ("debug_sup", format!("{gcc} {TWICE} && dwz --dwarf-5 -m common program twin")),
        ("zlib", format!("{gcc} everything.c -o program && objcopy --compress-debug-sections=zlib-gnu program")),
        ("zstd", format!("{gcc} everything.c -o program && objcopy --compress-debug-sections=zstd program")),
    ];
    let stored = [
        ("dwo", format!("{gcc} {SPLIT} && mkdir -p store/deep && mv *.dwo store/deep")),
        ("dwp", format!("{gcc} -gdwarf-4 {SPLIT} && mkdir store && dwp *.dwo -o store/program.dwp && rm *.dwo")),
        ("dwz", format!("{gcc} {TWICE} && mkdir store && dwz -m store/any -M /gone/common program twin && {STORE}")),
        (
            "dwz_through_a_link",
            format!(
                "{gcc} {TWICE} && mkdir -p real/bin && dwz -m real/common -M ../common program twin && {STORE}
                mv store/.build-id/*/* real/bin/named && ln -s $PWD/real/bin/named store/.build-id/$id.debug"
            ),
        ),
    ];
    let layouts =
        layouts.map(|(name, line)| trial(format!("debug_files::{name}"), move |it| every_tool_reads(it, &line)));
    let stored = stored.map(|(name, line)| {
        trial(format!("debug_files::{name}_in_a_folder"), move |scratch| {
            build(scratch, &line);
            recorders_read(scratch, "--debug-dir store");
        })
    });
    let others = crate::trials![
        a_dwo_from_another_build_is_passed_over,
        rust_s_split_debug_data_is_read,
        embedded_symbols_name_a_stripped_program,
    ];
    layouts.into_iter().chain(stored).chain(others).collect()
}

fn build(scratch: &Scratch, line: &str) {
    scratch.fetch("tests/questions/programs/everything.c");
    scratch.build(&format!("set -e; {line}; chmod -R a+rX ."));
}

fn recorders_read(scratch: &Scratch, options: &str) {
    let crashed = scratch.run(&format!("informer trace {options} --args outer -- ./program crash"));
    assert!(!crashed.err.contains("is not used"), "{}", crashed.err);
    assert_holds(&flat(scratch, ""), "{across=1, down=0, first=3, second=4}, size=42)");
    let traced = report(scratch, "");
    assert_eq!(function(&traced, "outer")["line"], 13);
    let frame =
        |depth: usize| ["name", "line"].map(|key| traced["crashes"][0]["frames"][depth][key].to_string()).join(":");
    assert_eq!([frame(0), frame(1)], ["\"keep\":10", "\"outer\":14"]);
    scratch.observe(&format!("heap {options}"), "./program");
    assert_holds(&scratch.succeed("informer export --to folded -o out && cat out"), "main;outer;keep");
}

fn every_tool_reads(scratch: &Scratch, line: &str) {
    build(scratch, line);
    recorders_read(scratch, "");
    let script = "uprobe:./program:outer { printf(\"%d %d\\n\", args.at.second, args.size); }";
    assert_eq!(scratch.succeed(&format!("informer probe -q -e '{script}' -- ./program")).trim(), "4 41");
    let call = "objdump -d program | sed -n 's/^ *\\(.*\\):.*\\(call\\|bl\\).*<malloc.*/0x\\1/p'";
    let named = scratch.succeed(&format!("{call} | informer symbolize -si --exe program"));
    assert_eq!(named, "keep everything.c:9 (inlined by) outer everything.c:14\n");
}

fn a_dwo_from_another_build_is_passed_over(scratch: &Scratch) {
    build(scratch, &format!("gcc -g -O1 {SPLIT} && gcc -g -O0 -Ddown=up -gsplit-dwarf -c everything.c"));
    let cause = "everything.dwo is not used, so names and lines may be missing: it is from another build";
    for tool in ["trace", "trace --args outer", "heap"] {
        assert_holds(&scratch.observe(tool, "./program").err, cause);
        assert_holds(&report(scratch, "")["gaps"].to_string(), cause);
    }
    let probed = scratch.run("informer probe -e 'uprobe:./program:outer { @ = args.size; }' -- ./program");
    assert_holds(&probed.err, cause);
    let named = scratch.run("nm program | sed -n 's/\\(.*\\) T outer/0x\\1/p' | informer symbolize -s --exe program");
    assert_eq!(named.out, "outer everything.c:13\n");
    assert_holds(&named.err, cause);
}

fn rust_s_split_debug_data_is_read(scratch: &Scratch) {
    scratch.write("area.rs", "fn area(side: u32) -> u32 { side * side }\nfn main() { area(7); }");
    for kind in ["packed", "unpacked"] {
        scratch.build(&format!("rm -f *.dw?; rustc -g -Csplit-debuginfo={kind} area.rs -o program && chmod a+r *"));
        scratch.observe("trace -F area::area --args area::area", "./program");
        assert_eq!(flat(scratch, ""), "area::area(side=7) = 49\n");
    }
}

fn embedded_symbols_name_a_stripped_program(scratch: &Scratch) {
    build(
        scratch,
        "gcc -O1 everything.c -o program && objcopy --only-keep-debug program names && xz names && strip program
        objcopy --add-section .gnu_debugdata=names.xz program",
    );
    assert_holds(&scratch.run("informer trace -- ./program crash").err, " outer");
    assert_eq!(function(&report(scratch, ""), "outer")["calls"], 1);
    assert_eq!(
        scratch.succeed("informer probe -q -e 'uprobe:./program:outer { @ = count(); }' -- ./program").trim(),
        "@: 1"
    );
}
