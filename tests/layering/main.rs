//! Imports point only down the tree in `docs/architecture.md`, and never form a circle.

mod imports;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use self::imports::Crate;

/// Any crate may use these, and they use no other.
const LEAVES: [&str; 2] = ["model", "text"];

/// Each other crate, and those that it may use. All of those come later in the list.
const ALLOWED: [(&str, &[&str]); 18] = [
    ("fuzz", &["tools", "engine", "patch", "script", "routine", "report", "query", "recording", "debuginfo", "binary"]),
    (
        "informer",
        &[
            "tools",
            "engine",
            "supervise",
            "script",
            "report",
            "query",
            "output",
            "recording",
            "debuginfo",
            "binary",
            "gotcha",
        ],
    ),
    (
        "tools",
        &["engine", "supervise", "patch", "abi", "script", "routine", "output", "recording", "debuginfo", "binary"],
    ),
    ("engine", &["supervise", "patch", "runtime", "abi", "debuginfo", "binary"]),
    ("supervise", &[]),
    ("patch", &["binary"]),
    ("runtime", &["abi"]),
    ("script", &["abi", "routine"]),
    ("routine", &["abi"]),
    ("abi", &[]),
    ("report", &["query", "recording"]),
    ("query", &["recording", "debuginfo"]),
    ("output", &["recording"]),
    ("recording", &[]),
    ("debuginfo", &["binary"]),
    ("binary", &[]),
    ("gotcha", &["wrap"]),
    ("wrap", &[]),
];

fn packages() -> Vec<Value> {
    let arguments = ["metadata", "--no-deps", "--format-version=1", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["packages"].as_array().unwrap().clone()
}

fn name_of(package: &Value) -> &str {
    package["name"].as_str().unwrap().trim_start_matches("informer-")
}

fn root_file(package: &Value) -> PathBuf {
    let folder = Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src");
    ["lib.rs", "main.rs"].map(|name| folder.join(name)).into_iter().find(|file| file.exists()).unwrap()
}

#[test]
fn no_crate_imports_against_the_arrows() {
    for package in packages() {
        let name = name_of(&package);
        let place = ALLOWED.iter().position(|(known, _)| *known == name);
        assert!(place.is_some() || LEAVES.contains(&name), "{name} has no place in the tree");
        let is_allowed = |used: &str| {
            place.is_some_and(|place| {
                let is_below = ALLOWED[place + 1..].iter().any(|(lower, _)| *lower == used);
                LEAVES.contains(&used) || (ALLOWED[place].1.contains(&used) && is_below)
            })
        };
        let dependencies = package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"] != "dev");
        for used in dependencies.filter_map(|dependency| dependency["name"].as_str()?.strip_prefix("informer-")) {
            assert!(is_allowed(used), "{name} may not use {used}");
        }
    }
}

#[test]
fn no_modules_import_each_other() {
    let circles_of = |package: &Value| {
        let circles = Crate::read(&root_file(package)).circles();
        circles.into_iter().map(|circle| format!("{}: {circle}\n", name_of(package))).collect::<String>()
    };
    let circles: String = packages().iter().map(circles_of).collect();
    assert!(circles.is_empty(), "each of these is part of a circle:\n{circles}");
}

#[test]
fn no_tool_imports_another() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"));
    let is_tool = |name: &String| source.join(format!("src/commands/{name}.rs")).exists();
    let uses = Crate::read(&source.join("crates/tools/src/lib.rs")).uses();
    let of_tools: Vec<_> = uses.iter().filter(|((_, to), _)| matches!(&to[..], [name] if is_tool(name))).collect();
    assert!(of_tools.is_empty(), "{of_tools:#?}");
    assert!(uses.keys().any(|(from, _)| matches!(&from[..], [name] if is_tool(name))), "no tool was found");
}

#[test]
fn a_circle_is_found_however_it_is_spelt() {
    let count = |source: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), source).unwrap();
        Crate::read(file.path()).circles().len()
    };
    assert_eq!(count("mod a { use crate::b::B; } mod b { pub struct B; }"), 0);
    assert_eq!(count("mod a { use crate::{b::B}; pub struct A; } mod b { fn f(_: super::a::A) {} }"), 2);
    assert_eq!(count("pub use a::A as C; pub use b::*; mod a { use crate::B; } mod b { use crate::C; struct B; }"), 2);
    assert_eq!(count("mod p { mod a { use super::b; } mod b { use super::c; } mod c { m!(crate::p::a::X); } }"), 3);
    assert_eq!(count("struct Root; mod a { use crate::Root; }"), 2);
}

#[test]
fn the_engine_names_no_tool() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"));
    let tools = std::fs::read_dir(source.join("crates/tools/src")).unwrap().map(|entry| entry.unwrap().file_name());
    let names: Vec<_> = tools.map(|name| name.into_string().unwrap()).collect();
    let pattern = format!("informer ({0})|abi::({0})", names.join("|"));
    let folders = ["engine", "supervise", "patch"].map(|name| format!("crates/{name}/src"));
    let found = Command::new("grep").args(["-rnwE", &pattern]).args(folders).current_dir(source).output().unwrap();
    assert_eq!(found.status.code(), Some(1), "{}", String::from_utf8_lossy(&found.stdout));
}
