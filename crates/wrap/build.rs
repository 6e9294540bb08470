//! Tells `informer-gotcha`, which compiles this crate a second time into libgotcha, where the source is.

fn main() -> Result<(), std::env::VarError> {
    println!("cargo::metadata=source={}/src", std::env::var("CARGO_MANIFEST_DIR")?);
    println!("cargo::rustc-check-cfg=cfg(libgotcha)");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
