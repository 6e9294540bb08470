//! Imports point only down the tree in `docs/architecture.md`.

use std::process::Command;

/// Each crate, and the others that it may use besides `model`.
const ALLOWED: [(&str, &[&str]); 15] = [
    ("informer", &["observe", "report", "recording", "gotcha", "routine", "script", "binary", "output"]),
    ("observe", &["supervise", "patch", "routine", "script", "runtime", "binary", "recording", "output"]),
    ("supervise", &[]),
    ("patch", &["binary"]),
    ("script", &["routine"]),
    ("routine", &["binary"]),
    ("runtime", &[]),
    ("binary", &[]),
    ("report", &["recording", "binary"]),
    ("output", &["recording"]),
    ("recording", &[]),
    ("gotcha", &["wrap"]),
    ("wrap", &[]),
    ("model", &[]),
    ("text", &[]),
];

#[test]
fn no_crate_imports_against_the_arrows() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--format-version=1", "--offline"])
        .output()
        .unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    for package in metadata["packages"].as_array().unwrap() {
        let name = package["name"].as_str().unwrap().trim_start_matches("informer-");
        let (_, allowed) =
            ALLOWED.iter().find(|(known, _)| *known == name).unwrap_or_else(|| panic!("{name} has no place"));
        let dependencies =
            package["dependencies"].as_array().unwrap().iter().filter(|dependency| dependency["kind"] != "dev");
        for used in dependencies.filter_map(|dependency| dependency["name"].as_str()?.strip_prefix("informer-")) {
            assert!(allowed.contains(&used) || used == "model" || used == "text", "{name} may not use {used}");
        }
    }
}
