//! C++ names: as users spell them, and as informer tells overloads apart.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, calls, compile, flat, report, rows};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_probe_takes_any_spelling,
        a_filter_takes_any_spelling,
        overloads_are_told_apart,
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

fn a_policy_forbids_a_function_in_any_spelling(scratch: &Scratch) {
    compile(scratch, "g++", "overloads.cpp");
    scratch.write("policy.toml", "forbid = ['greeting', 'scale(const char *)']");
    for (name, is_allowed) in [("greet*", false), ("_Z5scalePKc", false), ("scale(int)", true)] {
        let ran = scratch
            .run(&format!("informer probe --policy policy.toml -e 'uprobe:./program:\"{name}\" {{}}' -- ./program"));
        assert_eq!((ran.status == 0, ran.err.contains("the policy forbids")), (is_allowed, !is_allowed), "{ran:?}");
    }
}
