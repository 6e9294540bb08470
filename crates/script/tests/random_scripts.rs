//! Seeded scripts, sound and broken. None may cause a panic, and what compiles must be safe.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use routine::interpreter::{Interpreter, Surroundings};
use routine::maps::Memory;
use routine::types::{Records, Type};
use routine::{MapId, Source};
use script::{Inputs, Parameter, Point, Script, Target};

const PREAMBLE: &str = "config = { max_strlen = 20; max_map_keys = 4; perf_rb_pages = 1 }
#define TWICE(x) ((x) * 2)
struct s { int a : 3; char name[5]; short list[3]; struct s *next; }
macro bump($v, @m, e) { $v++; @m[1] = e; $v }
uprobe:f:g /arg1 != 9/ { $n = arg0; $t = \"text\"; $p = (struct s *)arg1; $pair = (1, comm); @k[2] = 3;\n";

struct Nothing;

impl Target for Nothing {
    fn parameters(&self, _: usize, _: &mut Records) -> Result<Vec<Parameter>, String> {
        Err("there is no file".into())
    }

    fn named_types(&self, _: Option<usize>, _: &str, _: &mut Records) -> Vec<Type> {
        Vec::new()
    }

    fn symbol(&self, _: &[usize], _: &str) -> Result<Vec<(u64, u64)>, String> {
        Err("there is no file".into())
    }
}

impl Surroundings for Nothing {
    fn clock(&mut self) -> u64 {
        1
    }

    fn pid_tid(&mut self) -> u64 {
        1
    }

    fn output(&mut self, _: MapId, _: &[u8]) {}
}

/// Fills each `#` in a template with one of the parts.
fn fill((template, parts): (&str, Vec<String>)) -> String {
    template
        .split('#')
        .zip(parts.into_iter().map(Some).chain([None]).cycle())
        .enumerate()
        .map(|(index, (text, part))| {
            if index < template.matches('#').count() {
                format!("{text}{}", part.unwrap_or("1".into()))
            } else {
                text.into()
            }
        })
        .collect()
}

fn number() -> BoxedStrategy<String> {
    #[rustfmt::skip]
    const LEAVES: &[&str] = &[
        "0", "7", "-1", "0xffffffffffffffff", "$n", "arg2", "pid", "nsecs", "@k[$n]", "$p->a", "(*$p).list[1]", "$pair.0",
        "len(@k)", "$n++", "--@k[1]", "strlen($t)", "$p->next->a", "(str(arg0) == $t)", "has_key(@k, 1)",
        "*&$n", "errno", "ppid", "(int16)farg1", "nsecs(tai)", "memcmp($pair, $t, 9)", "globmatch($t, \"*[e-x]t\")",
    ];
    #[rustfmt::skip]
    const FORMS: &[&str] = &[
        "(# + #)", "(# / (# | 1))", "(# << #)", "(# < #)", "(# && #)", "(# || !#)", "(# ? # : #)", "(int8)#", "TWICE(#)", "$t[#]",
        "{ let $x = #; $x - # }", "(*$p).list[# + $n]", "bump($n, @k, #)", "(#, #).1", "strncmp($t, comm, #)", "*(uint16 *)#", "bswap(#)",
        "(b = #, a = #).a", "(# ?: #)", "(# % (# + $n))", "((int8 *)&$t)[#]", "strlen(str((int8 *)&$t, # & 15))",
    ];
    let leaves = select(LEAVES).prop_map(String::from);
    leaves.prop_recursive(3, 12, 3, |inner| (select(FORMS), prop::collection::vec(inner, 3)).prop_map(fill)).boxed()
}

fn statements() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const SIMPLE: &[&str] = &[
        "$n = #;", "@k[#] = #;", "@k[#] += #;", "@c[#, $t] = count();", "@h = hist(#, 2);", "@l[#] = lhist(#, -5, 20, 3);",
        "@m = max(#); $n = @m;", "@a[comm] = avg(#);", "$t = str(#, # & 31);", "$t = # ? $p->name : \"longer than before\";", "delete(@k, #);",
        "printf(\"%d %s %r\", #, $t, buf(arg0, # & 63));", "print((#, $pair, *$p, ustack(2)));", "@v[$pair] = (#, $t);", "if (#) { return; }",
        "$pair = (#, $t);", "if (#) { exit(); }", "@s[#] = tseries(#, 1ms, 3, \"min\");", "@r = (x = #, y = $t);",
        "$t = strerror(#);", "print(str_concat($t, comm));", "print(buf(&$n, # & 63));",
    ];
    #[rustfmt::skip]
    const COMPOUND: &[&str] = &[
        "if ($n > 3) { # } else { # }", "for ($i : 0..($n & 3)) { # if ($i == $n) { break; } }", "# #", "unroll(2) { # }",
        "for ($e : @k) { if ($e.1 == 0) { continue; } # }", "{ let $w = 0; while ($w < 2) { $w++; # } }",
    ];
    let simple = (select(SIMPLE), prop::collection::vec(number(), 3)).prop_map(fill);
    simple.prop_recursive(3, 8, 2, |inner| (select(COMPOUND), prop::collection::vec(inner, 2)).prop_map(fill))
}

/// Says whether the script compiled. If it did and the verifier refuses it, the error is the reason.
fn try_script(text: String) -> Result<bool, String> {
    let mut sources = vec![Source { name: "test".into(), text, first_line: 1 }];
    let compiled = Script::parse(&mut sources, Inputs::default(), None).and_then(|script| {
        let point = |request| Point {
            request,
            name: "probe".into(),
            function: "g".into(),
            file: None,
            operands: Vec::new(),
            is_inlined: false,
        };
        script.compile(&(0..script.requests.len()).map(point).collect::<Vec<_>>(), &Nothing)
    });
    let Ok(compiled) = compiled.map_err(|error| error.render(&sources, false)) else { return Ok(false) };
    let verified = routine::verify(&compiled.program).map_err(|error| error.render(&sources, false))?;
    let layout = verified.layout();
    let [region, area] =
        [layout.region_size, layout.area_size].map(|size| (0..size / 8).map(|_| AtomicU64::new(0)).collect::<Vec<_>>());
    layout.initialise(&compiled.program.maps, Memory(&region));
    for register in [0, 5, u64::MAX] {
        let mut surroundings = Nothing;
        let interpreter =
            Interpreter::new(&compiled.program, layout, Memory(&region), Memory(&area), &mut surroundings);
        interpreter.run(0, 0, &[register; 21], verified.worst_time(0)).unwrap();
    }
    Ok(true)
}

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })
}

#[test]
fn what_compiles_is_accepted_and_runs_within_its_bound() {
    let compiled = Cell::new(0);
    let outcome = runner(600).run(&statements(), |body| {
        compiled
            .set(compiled.get() + u32::from(try_script(format!("{PREAMBLE}{body} }}")).map_err(TestCaseError::fail)?));
        Ok(())
    });
    outcome.unwrap();
    assert!(compiled.get() > 500, "only {} compiled", compiled.get());
}

#[test]
fn damaged_scripts_cause_no_panic() {
    let scraps = select(
        &["", "\"", "\\", "(", ")", "{", "}", "[", "é", "\r\n", "#", "/*", "@", "$", ":", "*", ",", "0", "struct", "."]
            [..],
    );
    let outcome = runner(1000).run(
        &(statements(), prop::collection::vec((any::<Index>(), 0..9usize, scraps), 1..4)),
        |(body, edits)| {
            let mut text = format!("{PREAMBLE}{body} }}");
            for (place, length, scrap) in edits {
                let start = text.floor_char_boundary(place.index(text.len()));
                text.replace_range(start..text.floor_char_boundary(start + length), scrap);
            }
            // A refusal is a right answer here.
            _ = try_script(text);
            Ok(())
        },
    );
    outcome.unwrap();
}
