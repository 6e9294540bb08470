//! Compiles this crate a second time, with `--cfg libgotcha`, into the shared library that it embeds.
//!
//! That build is the same in every profile: optimised, without `std`, and aborting on a panic.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo set no OUT_DIR")?);
    let wrap = PathBuf::from(env::var_os("DEP_INFORMER_WRAP_SOURCE").ok_or("informer-wrap named no source")?);
    println!("cargo::rustc-check-cfg=cfg(libgotcha)");
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed={}", wrap.display());

    let rustc = |name: &str, source: PathBuf, options: &[&str]| -> Result<(), Box<dyn Error>> {
        let mut command = Command::new(env::var_os("RUSTC").ok_or("cargo set no RUSTC")?);
        command.arg(source).args(["--crate-name", name, "--target", &env::var("TARGET")?]);
        command.args(["--edition=2024", "--cfg=libgotcha", "--cap-lints=allow", "-Copt-level=3", "-Ccodegen-units=1"]);
        // Cancellation and backtraces unwind through the hooks on `dlopen`.
        command.args(["-Cpanic=abort", "-Cforce-unwind-tables"]);
        command.arg(format!("--remap-path-prefix={}=wrap", wrap.display()));
        if let Ok(linker) = env::var("RUSTC_LINKER") {
            command.arg(format!("-Clinker={linker}"));
        }
        let status = command.args(options).arg("-L").arg(&out).arg("--out-dir").arg(&out).status()?;
        if status.success() { Ok(()) } else { Err(format!("rustc could not build {name} for libgotcha").into()) }
    };
    rustc("wrap", wrap.join("lib.rs"), &["--crate-type=rlib"])?;
    let link = "-Clink-arg=-Wl,-soname,libgotcha.so.2,-z,nodelete";
    rustc("gotcha", "src/lib.rs".into(), &["--crate-type=cdylib", "--extern=wrap", "-Clto", "-Cstrip=debuginfo", link])
}
