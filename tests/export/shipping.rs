//! Progress, completions, the man pages and the Debian package.

use libtest_mimic::Trial;

use crate::samples::{assert_has, record};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![progress_only_on_a_terminal, bash_completes, man_pages_render, package_runs_each_tool]
}

fn progress_only_on_a_terminal(scratch: &Scratch) {
    record(scratch, "trace");
    // A recording that is slow to come makes the work long.
    let slow = "(sleep 0.6; cat informer.data) | informer export --to dot -o graph /dev/stdin informer.data";
    let on_terminal = scratch.succeed(&format!("TERM=xterm script --quiet --return --command '{slow}' /dev/null"));
    let (bar, after) =
        on_terminal.rsplit_once("\x1b[2K").unwrap_or_else(|| panic!("nothing is erased in {on_terminal:?}"));
    assert_has(bar, "informer: reading [");
    assert!(after.starts_with("informer: Wrote"), "{after:?}");
    assert!(scratch.run(slow).err.starts_with("informer: Wrote"));
}

fn bash_completes(scratch: &Scratch) {
    scratch.write(
        "complete",
        r#"source <(informer completions bash)
        COMP_WORDS=(informer "$@") COMP_CWORD=$#
        _informer informer "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#,
    );
    assert_eq!(
        scratch.succeed("bash complete exp; bash complete export --to p; bash complete diff --thres"),
        "export\nperfetto pprof\n--threshold\n"
    );
    assert_has(&scratch.succeed("informer completions zsh"), "#compdef informer");
    assert_has(&scratch.succeed("informer completions fish"), "complete -c informer");
}

fn man_pages_render(scratch: &Scratch) {
    let ran = scratch.run("informer man --dir pages && informer man > one.1 && MANWIDTH=100 man --warnings -l one.1 pages/informer-diff.1");
    assert_eq!((ran.status, &*ran.err), (0, ""));
    ["informer-export(1)", "EXIT STATUS", "--threshold"].into_iter().for_each(|part| assert_has(&ran.out, part));
}

fn package_runs_each_tool(scratch: &Scratch) {
    let project = env!("CARGO_MANIFEST_DIR");
    scratch.build(&format!(
        "DPKG_DEB_COMPRESSOR_TYPE=none '{project}/scripts/package-deb' . bin/informer && rm bin/informer"
    ));
    assert_has(&scratch.succeed("dpkg-deb --field informer_*.deb Depends"), "libc6 (>= ");
    let listed = scratch.succeed("dpkg-deb --contents informer_*.deb");
    ["man1/informer-trace.1.gz", "completions/informer\n", "_informer", "informer.fish", "doc/informer/copyright"]
        .into_iter()
        .for_each(|file| assert_has(&listed, file));
    assert!(listed.lines().all(|line| line.contains(" root/root ")));
    scratch.fetch("scripts/try-each-tool");
    scratch.succeed(
        "dpkg-deb --extract informer_*.deb root && bash try-each-tool \"$PWD/root/usr/bin/informer\" \"$PWD/root/usr\"",
    );
}
