//! Tells dependents where this crate's source is, so that they can build it for the target.

fn main() {
    println!("cargo::metadata=source={}/src", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-check-cfg=cfg(in_target)");
    println!("cargo::rerun-if-changed=build.rs");
}
