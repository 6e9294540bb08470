//! Types that another unit defines, and namesakes that units define in different ways.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, flat};

pub fn trials() -> Vec<Trial> {
    crate::trials![a_class_is_found_in_the_unit_that_defines_it, a_cast_means_the_struct_of_the_probed_unit]
}

fn a_class_is_found_in_the_unit_that_defines_it(scratch: &Scratch) {
    let classes = "namespace lib { struct Link { long pad = 1; int fd = 2; virtual ~Link(); }; }
        struct Link { int fd = 7; virtual ~Link(); };\n";
    scratch.write("a.cpp", format!("{classes} lib::Link::~Link() {{}}"));
    scratch.write("b.cpp", format!("{classes} Link::~Link() {{}}"));
    scratch.write(
        "c.cpp",
        format!(
            "{classes} struct Holder {{ Link held; int more = 3; }};
            void take(const Link &own, lib::Link other, const Holder &holder) {{ other.pad++; }}
            int main() {{ take({{}}, {{}}, {{}}); }}"
        ),
    );
    for compiler in ["g++", "g++ -fdebug-types-section", "clang++ -fdebug-types-section"] {
        scratch.build(&format!("{compiler} -g a.cpp b.cpp c.cpp -o program"));
        let script = r#"uprobe:./program:take { printf("%d %d", args.own.fd, args.other.fd); }"#;
        assert_eq!(scratch.succeed(&format!("informer probe -q -e '{script}' -- ./program")).trim(), "7 2");
        scratch.observe("trace --args take", "./program");
        for part in [", fd=7}, other={", ", pad=1, fd=2}, holder={held={", ", fd=7}, more=3})"] {
            assert_holds(&flat(scratch, "-F take"), part);
        }
    }
}

fn a_cast_means_the_struct_of_the_probed_unit(scratch: &Scratch) {
    let unit = |members, name| {
        format!(
            "struct node {{ {members} }};
            void take_{name}(struct node *node) {{}}
            void pass(void *); void run_{name}(int n) {{ struct node node = {{.value = n}}; take_{name}(&node); pass(&node); }}"
        )
    };
    scratch.write("a.c", unit("long key; int value;", "a"));
    scratch.write("b.c", unit("int value; long key;", "b"));
    scratch.write("c.c", "void run_a(int), run_b(int); void pass(void *it) {} int main(void) { run_a(1); run_b(2); }");
    for options in ["", "-fdebug-types-section", "-flto"] {
        scratch.build(&format!("gcc -g {options} a.c b.c c.c -o program"));
        let run = |functions: &[&str]| {
            let probe = |name| format!(r#"uprobe:./program:{name} {{ printf("%d ", ((struct node *)arg0)->value); }}"#);
            let script: String = functions.iter().map(probe).collect();
            scratch.run(&format!("informer probe -q -e '{script}' -- ./program"))
        };
        assert_eq!(run(&["take_a", "take_b"]).out.trim(), "1 2", "{options}");
        for unsettled in ["pass", "take_*"] {
            assert_holds(&run(&[unsettled]).err, "several types named `struct node`");
        }
    }
}
