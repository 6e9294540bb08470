//! `trace --args`, beside gdb.

use libtest_mimic::Trial;

use crate::support::{Scratch, trial};
use crate::{assert_holds, compile, flat, function};

const BUILDS: [&str; 4] = ["gcc -O0", "gcc -O2", "clang -O0", "clang -O2"];

pub fn trials() -> Vec<Trial> {
    let each_build = BUILDS.into_iter().flat_map(|build| {
        let cpp = build.replace("gcc", "g++").replace("clang", "clang++");
        [
            crate::support::ignored_if(
                cfg!(target_arch = "aarch64") && build == "clang -O0",
                "gdb 13 fails on a result in memory",
                trial(format!("arguments::values_equal_gdb_s [{build}]"), move |it| values_equal_gdb_s(it, build)),
            ),
            trial(format!("arguments::objects_are_found [{cpp}]"), move |it| objects_are_found(it, &cpp)),
            trial(format!("arguments::the_body_changes_no_argument [{build}]"), move |it| {
                the_body_changes_no_argument(it, build)
            }),
        ]
    });
    let others = crate::trials![
        what_is_optimised_out_says_so_and_tail_calls_have_results,
        a_bad_pointer_never_faults_and_long_text_is_cut,
        a_prototype_stands_in_for_dwarf,
        hooked_functions_have_values_too,
        rust_has_its_own_convention,
        rust_s_results_and_texts_are_shown,
        a_cpp_declaration_only_chooses_the_function,
        a_prototype_is_never_shifted_by_this,
        only_calls_with_equal_values_fold,
    ];
    each_build.chain(others).collect()
}

/// Words and marks, with numbers as the `float` that they round to unless they are whole.
fn tokens(text: &str) -> Vec<String> {
    let text = text.replace("<error: Cannot access memory at address ", "<unreadable ").replace(r" '\375'", "");
    let spaced = text
        .replace("<optimized out>", "<lost>")
        .replace("<optimised out>", "<lost>")
        .replace(['=', ',', '{', '}', '(', ')'], " ");
    let words: Vec<_> = spaced.split_whitespace().collect();
    let is_address_of_text = |place: usize| {
        words[place].starts_with("0x")
            && words[place] != "0x1234"
            && words.get(place + 1).is_some_and(|next| next.starts_with(['"', '<']))
    };
    let number = |word: &str| match (word.parse::<i128>(), word.parse::<f64>()) {
        (Err(_), Ok(real)) => format!("{real:.6e}"),
        _ => word.to_owned(),
    };
    (0..words.len()).filter(|&place| !is_address_of_text(place)).map(|place| number(words[place])).collect()
}

fn values_equal_gdb_s(scratch: &Scratch, build: &str) {
    compile(scratch, &format!("{build} -g"), "typed.c");
    scratch.observe("trace --args 'take_*'", "./program");
    let ours = flat(scratch, "-F 'take_*' -D 1");
    // The arguments are read at the return, by which time each is in its place whatever the compiler did first.
    let source = scratch.read("typed.c");
    let returns = (1..).zip(source.lines()).filter(|(_, line)| line.starts_with("    KEEP"));
    let stops: String = returns.map(|(number, _)| format!("tbreak typed.c:{}\n", number + 1)).collect();
    let steps = "frame\nfinish\ncontinue\n".repeat(stops.lines().count());
    let settings = "set print frame-arguments all\nset print entry-values no\nset print symbol off\nset width 0";
    scratch.write("commands", format!("{settings}\n{stops}run\n{steps}"));
    let printed = scratch.succeed("gdb -batch -nx -x commands ./program");
    let frames = printed.lines().filter_map(|line| line.strip_prefix("#0  ")?.rsplit_once(" at typed.c"));
    let results =
        printed.lines().filter_map(|line| Some(line.strip_prefix("Value returned is ")?.split_once(" = ")?.1));
    let theirs: Vec<_> = frames.zip(results).map(|((call, _), result)| tokens(&format!("{call} = {result}"))).collect();
    assert_eq!((ours.lines().count(), theirs.len()), (10, 10), "{ours}\n{printed}");
    for (ours, theirs) in ours.lines().zip(theirs) {
        // clang for aarch64 describes arguments on the stack only from the second instruction on.
        let may_lose = cfg!(target_arch = "aarch64") && build == "clang -O2" && ours.starts_with("take_floats");
        // gdb has lost a few by then, which the other builds check.
        let agrees = tokens(ours)
            .iter()
            .zip(&theirs)
            .all(|(ours, theirs)| ours == theirs || theirs == "<lost>" || (ours == "<lost>" && may_lose));
        assert!(agrees && tokens(ours).len() == theirs.len(), "{ours}\n{theirs:?}");
    }
    assert_holds(
        &ours,
        r#"take_strings(text="a \"b\"\t\\c\n", empty="", null=0x0, bad=<unreadable 0x10>, pointer=0x1234)"#,
    );
    assert_holds(&ours, "take_enums(colour=BLUE, odd=17, access=(READ | RUN), flag=true, letter=113 'q') = BLUE\n");
}

fn objects_are_found(scratch: &Scratch, build: &str) {
    compile(scratch, &format!("{build} -g -std=c++17"), "objects.cpp");
    scratch.observe("trace --args 'geo::*'", "./program");
    let tree = flat(scratch, "-F 'geo::*' -D 1");
    assert_holds(&tree, "geo::owned(owner={id=7}, after=2) = 9\n");
    assert_holds(&tree, "geo::made(id=1)");
    assert_holds(&tree, "geo::made = {id=2}\n");
    assert_holds(&tree, "geo::referred(plain={x=3}, count=4, ");
    assert_holds(&tree, ", unit=Mile) = 207\n");
    assert_holds(&tree, "geo::derived(both={{x=1}, y=2}) = 3\n");
    assert_holds(&tree, r#"geo::joined(left="left, and too long to be kept inside", right="right", end="end")"#);
    assert_holds(&tree, r#" = "left, and too long to be kept insiderightend""#);
    let summed = tree.lines().find(|line| line.starts_with("geo::summed<int, double>(")).unwrap();
    assert!(summed.ends_with("0.5) = 1.5") && summed.contains("1, "), "{summed}");
}

fn what_is_optimised_out_says_so_and_tail_calls_have_results(scratch: &Scratch) {
    for compiler in ["gcc", "clang"] {
        compile(scratch, &format!("{compiler} -O2 -g"), "reshaped.c");
        scratch.observe(
            "trace --args '{dropped,ignored,kept,opened}' --args outer --args rooted --args parsed",
            "./program 1234",
        );
        let tree = flat(scratch, "");
        assert_holds(&tree, "dropped(unused=<optimised out>, fixed=7, used=3) = 22\n");
        assert_holds(&tree, "dropped(unused=<optimised out>, fixed=7, used=2) = 15\n");
        assert_holds(&tree, "ignored(number=4) = <optimised out>\n");
        assert_holds(&tree, "outer(text=\"1234\") {\ninner()\n} outer = \"34\"\n");
        assert_holds(&tree, ") = 10\nharmless()\n");
        assert_holds(&tree, "zoom=2) = 8\n");
        assert!(compiler == "clang" || tree.contains("opened(path=\"berlin.bin\", count=0x"), "{tree}");
        assert_holds(&tree, "rooted(number=8) = 2\n");
        assert_holds(&tree, "parsed(text=\"1234\") = 1234\n");
    }
}

fn a_bad_pointer_never_faults_and_long_text_is_cut(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -g", "pointers.c");
    assert_eq!(scratch.observe("trace --args look", "./program").out, "1\n");
    let wanted = [
        r#""across""#,
        r#""end""#,
        r#""open"..."#,
        "<unreadable 0x70002000>",
        "<unreadable 0x70001ffc>",
        "<unreadable 0xffffffffffffffff>",
        r#""\x1b[2J\xff</script>é""#,
        &format!("\"{}\"", "x".repeat(200)),
        &format!("\"{}\"...", "y".repeat(200)),
    ];
    assert_eq!(flat(scratch, "-F look"), wanted.map(|text| format!("look(text={text}) = 1\n")).concat());
    scratch.observe("trace --args look --string-length 3", "./program");
    assert_holds(&flat(scratch, "-F look"), "look(text=\"acr\"...) = 1\nlook(text=\"end\") = 1\n");
}

fn a_prototype_stands_in_for_dwarf(scratch: &Scratch) {
    compile(scratch, "gcc -O2", "reshaped.c");
    let ran = scratch.observe("trace --args outer --args prased --args 'double root*(double x)'", "./program 1234");
    assert_holds(&ran.err, "--args outer matches no function whose parameters are in DWARF");
    assert_holds(&ran.err, "--args prased matches no function.\n  Did you mean parsed");
    assert_holds(&flat(scratch, ""), "rooted(x=8) = 2\n");
    let refused = scratch.run("informer trace --args 'int f(struct point p)' -- ./program");
    assert_eq!(refused.status, 125);
    assert_holds(&refused.err, "\"struct point\" is no type that it knows");
}

fn hooked_functions_have_values_too(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -g -finstrument-functions", "reshaped.c");
    scratch.observe("trace --args outer", "./program 1234");
    assert_eq!(flat(scratch, "-F outer"), "outer(text=\"1234\") {\ninner()\n} outer = \"34\"\n");
    assert_eq!(function(&scratch.report(), "outer")["calls"], 1);
}

fn rust_has_its_own_convention(scratch: &Scratch) {
    scratch.fetch("tests/questions/programs/slices.rs");
    for level in [0, 2] {
        scratch.build(&format!("rustc -g -Copt-level={level} slices.rs -o program"));
        scratch.observe("trace --args '*::measure' -F '*::measure' -D 1", "./program");
        assert_eq!(flat(scratch, ""), "slices::measure(name=\"berlin\", zoom=12, scale=1.5, unit=Mile) = -4\n");
    }
}

fn rust_s_results_and_texts_are_shown(scratch: &Scratch) {
    scratch.fetch("tests/questions/programs/results.rs");
    let traced = |level| {
        scratch.build(&format!("rustc -g -Copt-level={level} results.rs -o program"));
        scratch.observe("trace --args 'results::take_*' -F 'results::take_*' -D 1", "./program");
        flat(scratch, "")
    };
    let tree = traced(0);
    assert_holds(&tree, "take_pair(n=1) = {x=2, y=3}\n");
    assert!(
        ["{x=2, y=3}", "<unknown>"].iter().any(|it| tree.contains(&format!("take_packed(n=1) = {it}\n"))),
        "{tree}"
    );
    assert_holds(&tree, "take_flagged(n=1) = {__0=2, __1=true}\n");
    assert_holds(&tree, "take_triple(n=1) = {1, 2, 3}\n");
    assert_holds(&tree, "take_text(text=\"caf\", empty=\"\", letter=233 'é') = \"café\"\n");
    assert_holds(&tree, ", wide={__0=4}, list={5, 6, 7})");
    assert_holds(&traced(2), "take_swapped(a=1, b=2) = 21\n");
}

fn the_body_changes_no_argument(scratch: &Scratch, build: &str) {
    compile(scratch, &format!("{build} -g"), "assigned.c");
    scratch.observe("trace --args '*ed' --args overwritten", "./program");
    let tree = flat(scratch, "");
    for call in
        ["swapped(a=1, b=2)", "rotated(a=1, b=2, c=3)", "widened(a=3, b=1)", "logged(level=1, scale=2, format=\"x%d\""]
    {
        assert_holds(&tree, call);
    }
    // clang's callers need not pass what is never read.
    let unread = |value| if build == "clang -O2" { "<optimised out>" } else { value };
    assert_holds(&tree, &format!("overwritten(level={}, b=2)", unread("1")));
    assert_holds(&tree, &format!("counted(n=1, i={})", unread("7")));
    let probed = scratch.run("informer probe -q -e 'uprobe:./program:overwritten { @ = args.level; }' -- ./program");
    assert!(
        if build == "clang -O2" { probed.err.contains("optimised out") } else { probed.out.trim() == "@: 1" },
        "{probed:?}"
    );
}

const CART: &str = "struct Point { int x, y; };
    struct Cart { int sum = 0; int add(int n) { return sum += n; } int add(double n) { return 0; } };
    namespace geo { int half(int n) { return n / 2; } }
    int area(Point p) { return p.x * p.y; }
    int area(int side) { return side * side; }
    int main() { Cart cart; cart.add(5); cart.add(2.5); area({2, 3}); area(4); geo::half(8); }";

fn a_cpp_declaration_only_chooses_the_function(scratch: &Scratch) {
    scratch.write("cart.cpp", CART);
    scratch.build("g++ -g cart.cpp -o program");
    scratch.observe("trace --args 'int Cart::add(int n)' --args 'int area(Point p)'", "./program");
    assert_holds(&flat(scratch, ""), ", n=5) = 5\nCart::add(double)\narea(Point) (p={x=2, y=3}) = 6\narea(int)\n");
}

fn a_prototype_is_never_shifted_by_this(scratch: &Scratch) {
    scratch.write("cart.cpp", CART);
    scratch.build("g++ cart.cpp -o program");
    let ran = scratch.observe("trace --args 'int Cart::add(int n)' --args 'int area(Point p)'", "./program");
    assert_holds(&ran.err, "add `void *this`");
    assert_holds(&ran.err, "\"Point\" is no type that it knows");
    assert!(!flat(scratch, "").contains('='));
    let choices = ["int Cart::add(void *this, int n)", "int area(int side)", "static int geo::half(int n)"];
    scratch.observe(&format!("trace --args '{}'", choices.join("' --args '")), "./program");
    let wanted = ", n=5) = 5\nCart::add(double)\narea(Point)\narea(int) (side=4) = 16\ngeo::half(n=8) = 4\n";
    assert_holds(&flat(scratch, ""), wanted);
}

fn only_calls_with_equal_values_fold(scratch: &Scratch) {
    scratch.write(
        "fold.c",
        "int calls; int half(int n) { return n / 2; } int next(void) { return calls++ / 2; }
        int main(void) { for (int i = 0; i < 100000; i++) half(i / 50000); for (int i = 0; i < 3; i++) next(); }",
    );
    scratch.build("gcc -g fold.c -o program");
    scratch.observe("trace --args half --args next", "./program");
    assert_holds(&flat(scratch, ""), "half(n=0) = 0 ×50,000\nhalf(n=1) = 0 ×50,000\nnext() = 0 ×2\nnext() = 1\n");
}
