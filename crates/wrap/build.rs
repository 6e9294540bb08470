//! Tells `informer-gotcha`, which compiles this crate a second time into libgotcha, where the source is.

fn main() {
    println!("cargo::metadata=source={}/src", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-check-cfg=cfg(libgotcha)");
    println!("cargo::rerun-if-changed=build.rs");
}
