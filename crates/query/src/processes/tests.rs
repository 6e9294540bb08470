//! How programs and commands are named.

use model::Image;

use super::{command, program};

fn image(command: &str) -> Image {
    let argv: Vec<String> = command.split(' ').map(Into::into).collect();
    Image { exe: Some(argv[0].clone()), argv, cwd: Some("/src".into()), ..Image::default() }
}

#[test]
fn programs_are_named_by_their_scripts() {
    let cases = [
        ("/bin/python3.11 -u -W ignore ./tool.py in", "python3.11 tool.py"),
        ("python3 -Im pip install", "python3 -m pip"),
        ("python3 -c pass in", "python3"),
        ("dash -ec true name", "dash"),
        ("perl -w -I lib -Mstrict gen.pl", "perl gen.pl"),
        ("perl -lne print in", "perl"),
        ("mawk -F : -f sum.awk in", "mawk sum.awk"),
        ("gawk {print} in", "gawk"),
        ("java -Xmx1g -cp lib org.Main", "java org.Main"),
        ("node --require setup tsc.js", "node tsc.js"),
        ("sha256sum in", "sha256sum"),
        ("/a/one/build", "one/build"),
        ("/a/two/build", "two/build"),
    ];
    let programs = cases.map(|(command, _)| program::Program::of(&image(command), None));
    assert_eq!(program::names(&programs), cases.map(|(_, name)| name));
}

#[test]
fn a_long_command_keeps_its_source_file() {
    let compiler = image(&format!("/usr/lib/cc1 -quiet {}src/lvm.c -O2", "-I/some/folder ".repeat(40)));
    assert_eq!(command::line(&compiler, Some(72)), "cc1 -quiet -I/some/folder … src/lvm.c …");
    assert!(command::line(&compiler, None).ends_with("folder src/lvm.c -O2  (in /src)"));
}
