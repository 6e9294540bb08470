//! C++ names: as users spell them, and as informer tells overloads apart.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, calls, compile, flat, report, rows};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_probe_takes_any_spelling,
        a_filter_takes_any_spelling,
        overloads_are_told_apart,
        a_list_chooses_among_the_overloads_of_all_modules,
        inlined_overloads_are_told_apart,
        a_type_of_the_global_namespace_is_not_its_namesake,
        a_policy_forbids_a_function_in_any_spelling,
    ]
}

/// With the calls of the functions that each stands for.
const SPELLINGS: [(&str, u64); 19] = [
    ("scale", 7),
    ("scale(int)", 1),
    ("scale(char const*)", 2),
    ("int scale(const char *text)", 2),
    ("scale(const std::vector<size_t> &, unsigned)", 4),
    ("tally", 3),
    ("(anonymous namespace)::tally(int)", 3),
    ("greeting", 5),
    ("greeting[abi:cxx11](const std::string &)", 5),
    ("larger", 13),
    ("int larger<int>(int, int)", 6),
    ("larger<const char *>", 7),
    ("geo::Shape::area()", 8),
    ("geo::Shape::area() const", 9),
    ("geo::Shape::side(int)", 10),
    ("geo::Shape::operator*", 11),
    ("geo::Shape::operator +(const Shape &) const", 12),
    ("geo::Shape::operator()", 14),
    ("main::{lambda(int)#1}::operator()(int) const", 15),
];

fn a_probe_takes_any_spelling(scratch: &Scratch) {
    compile(scratch, "g++", "overloads.cpp");
    let probes = SPELLINGS
        .iter()
        .zip(10..)
        .map(|((name, _), id)| format!("uprobe:./program:\"{name}\" {{ @n{id} = count(); }}\n"));
    scratch.write("count.bt", probes.collect::<String>());
    let printed = scratch.succeed("informer probe -q count.bt -- ./program");
    for ((name, count), id) in SPELLINGS.iter().zip(10..) {
        assert!(printed.contains(&format!("@n{id}: {count}\n")), "{name} is @n{id} in:\n{printed}");
    }
    let wrong = scratch.run("informer probe -e 'uprobe:./program:\"tally(double)\" {}' -- ./program");
    assert_holds(&wrong.err, "has no function `tally(double)`");
}

fn a_filter_takes_any_spelling(scratch: &Scratch) {
    compile(scratch, "g++ -g", "overloads.cpp");
    scratch.observe("trace", "./program");
    for (name, count) in SPELLINGS {
        let kept = calls(&report(scratch, &format!("-F '{name}' -D 1")), |_| true);
        assert_eq!(kept.values().sum::<u64>(), count, "{name}: {kept:?}");
    }
    scratch.observe("trace -F 'scale(const char *)' --args 'scale(const char *)'", "./program");
    assert_eq!(flat(scratch, ""), "scale(char const*) (text=\"k\") = 107 ×2\n");
}

fn overloads_are_told_apart(scratch: &Scratch) {
    compile(scratch, "g++ -g", "overloads.cpp");
    scratch.observe("trace", "./program");
    let counted = calls(&report(scratch, ""), |_| true);
    let names =
        ["scale(int)", "scale(char const*)", "geo::Shape::area()", "geo::Shape::area() const", "geo::Shape::side"];
    assert_eq!(names.map(|name| counted.get(name).copied()), [1, 2, 8, 9, 10].map(Some), "{counted:?}");
    let replay = flat(scratch, "-F main -D 2");
    assert_holds(&replay, "main::{lambda(int)#1}::operator()(");
    assert!(!replay.contains("const("), "{replay}");

    scratch.observe("heap", "./program");
    let heap = report(scratch, "");
    let bytes = |name| rows(&heap, "/heap/functions").iter().find(|row| row["name"] == name).map(|row| &row["bytes"]);
    assert_eq!(
        ["take(unsigned long)", "take(unsigned long, int)"].map(|name| bytes(name)?.as_u64()),
        [Some(10), Some(20)]
    );
}

fn a_list_chooses_among_the_overloads_of_all_modules(scratch: &Scratch) {
    scratch.write("own.cpp", "void scale(double by) {}");
    scratch.write(
        "main.cpp",
        "void scale(double); void scale(int by) {} int main() { scale(1); scale(2.5); scale(2.5); }",
    );
    scratch.build("g++ -g -shared -fPIC own.cpp -o libown.so && g++ -g main.cpp ./libown.so -o program");
    let trace = "trace --module program --module libown.so";
    scratch.observe(&format!("{trace} --args 'scale(int)'"), "./program");
    assert_eq!(flat(scratch, "-F scale"), "scale(by=1)\nscale() ×2\n");
    assert_eq!(flat(scratch, "-F 'scale(int)'"), "scale(by=1)\n");
    assert_eq!(rows(&report(scratch, "--callers 'scale(double)'"), "/neighbours").len(), 1);
    let missed = scratch.run("informer replay -F 'scale(long)'");
    assert_holds(&missed.err, "matches no function.\n  Did you mean scale(");
    scratch.observe(&format!("{trace} -F 'scale(double)'"), "./program");
    assert_eq!(flat(scratch, ""), "scale() ×2\n");
}

fn inlined_overloads_are_told_apart(scratch: &Scratch) {
    scratch.write(
        "inlined.cpp",
        "#include <cstdlib>
        #define INLINE inline __attribute__((always_inline))
        void *volatile kept;
        namespace ns {
        struct Pool { INLINE void get(int n) { kept = malloc(n); } INLINE void get(double n) { kept = malloc(n); } };
        static INLINE void grab(int n) { kept = malloc(n); }
        static INLINE void grab(const Pool &, const char *) { kept = malloc(2); }
        static INLINE void only(int n) { kept = malloc(n); }
        }
        int main() { ns::Pool pool; ns::grab(1); ns::grab(pool, 0); pool.get(3); pool.get(4.0); ns::only(5); }",
    );
    for compiler in ["g++", "clang++"] {
        scratch.build(&format!("{compiler} -g -O1 inlined.cpp -o program"));
        scratch.observe("heap", "./program");
        let heap = report(scratch, "");
        let row = |name| rows(&heap, "/heap/functions").iter().find(|row| row["name"] == name);
        let names = [
            "ns::grab(int)",
            "ns::grab(ns::Pool const&, char const*)",
            "ns::Pool::get(int)",
            "ns::Pool::get(double)",
            "ns::only",
        ];
        assert_eq!(names.map(|name| row(name)?["bytes"].as_u64()), [1, 2, 3, 4, 5].map(Some), "{heap}");
    }
}

fn a_type_of_the_global_namespace_is_not_its_namesake(scratch: &Scratch) {
    scratch.write(
        "scopes.cpp",
        "struct B {}; namespace q { struct B {}; void take(B) {} void take(::B) {} }
        int main() { q::take(q::B()); q::take(B()); q::take(B()); }",
    );
    scratch.build("g++ scopes.cpp -o program");
    scratch.observe("trace", "./program");
    for (name, count) in [("q::take(q::B)", 1), ("q::take(B)", 2), ("q::take(::B)", 2)] {
        assert_eq!(calls(&report(scratch, &format!("-F '{name}'")), |_| true).values().sum::<u64>(), count, "{name}");
        let probe = format!("informer probe -q -e 'uprobe:./program:\"{name}\" {{ @ = count(); }}' -- ./program");
        assert_eq!(scratch.succeed(&probe).trim(), format!("@: {count}"), "{name}");
    }
}

fn a_policy_forbids_a_function_in_any_spelling(scratch: &Scratch) {
    compile(scratch, "g++", "overloads.cpp");
    scratch.write("policy.toml", "forbid = ['greeting', 'scale(const char *)']");
    for (name, is_allowed) in [("greet*", false), ("_Z5scalePKc", false), ("scale(int)", true)] {
        let ran = scratch
            .run(&format!("informer probe --policy policy.toml -e 'uprobe:./program:\"{name}\" {{}}' -- ./program"));
        assert_eq!((ran.status == 0, ran.err.contains("the policy forbids")), (is_allowed, !is_allowed), "{ran:?}");
    }
}
