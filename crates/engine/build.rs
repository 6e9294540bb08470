//! Builds the runtime as a freestanding program, which informer embeds and copies into each target.
//! There is one for each clock, so that neither has to ask which it uses.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

const CODE_OPTIONS: [&str; 6] =
    ["opt-level=3", "panic=abort", "lto=fat", "codegen-units=1", "target-feature=-crt-static", "relocation-model=pie"];
/// The program is copied, never mapped, so its segments need no room between them.
const LINK_ARGUMENTS: [&str; 4] = [
    "-nostartfiles",
    "-nostdlib",
    "-Wl,--entry=stepped_start,--no-dynamic-linker",
    "-Wl,-z,norelro,-z,max-page-size=4096",
];
/// A write to a vector register would clear the rest of the program's scalable one. Atomics must need no C library.
const AARCH64_FEATURES: &str = "-Ctarget-feature=-neon,-outline-atomics";

fn main() -> Result<(), Box<dyn Error>> {
    let (abi, runtime) = (env::var("DEP_INFORMER_ABI_SOURCE")?, env::var("DEP_INFORMER_RUNTIME_SOURCE")?);
    build("abi", &abi, "libabi.rlib", &["--crate-type=rlib"])?;
    let import = format!("--extern=abi={}/libabi.rlib", env::var("OUT_DIR")?);
    let program = ["--crate-type=bin", "--cfg=in_target", &import];
    build("runtime", &runtime, "runtime", &program)?;
    build("runtime", &runtime, "runtime-kernel-clock", &[&program[..], &["--cfg=kernel_clock"]].concat())
}

fn build(name: &str, source: &str, output: &str, options: &[&str]) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={source}");
    // Under clippy this is its driver, so the runtime is linted with the rest.
    let linter = env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty());
    let mut compiler = linter.into_iter().chain(env::var_os("RUSTC"));
    let status = Command::new(compiler.next().ok_or("cargo did not set RUSTC")?)
        .args(compiler)
        .args(["--edition=2024", "--crate-name", name])
        .args(options)
        .args(["--target", &env::var("TARGET")?, &format!("--remap-path-prefix={source}={name}")])
        .args(CODE_OPTIONS.map(|option| format!("-C{option}")))
        .args((env::var("CARGO_CFG_TARGET_ARCH")? == "aarch64").then_some(AARCH64_FEATURES))
        .args(LINK_ARGUMENTS.map(|argument| format!("-Clink-arg={argument}")))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg(Path::new(source).join("lib.rs"))
        .arg("-o")
        .arg(Path::new(&env::var("OUT_DIR")?).join(output))
        .status()?;
    status.success().then_some(()).ok_or_else(|| format!("`{name}` did not build for the target").into())
}
