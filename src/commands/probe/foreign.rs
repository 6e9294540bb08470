//! bpftrace's options that have nothing to do in informer.

use anyhow::bail;

#[derive(clap::Args)]
pub struct ForeignOptions {
    /// Semaphores are always raised.
    #[arg(long = "usdt-file-activation", hide = true)]
    _usdt_file_activation: bool,
    /// Every process is unwound by its tables.
    #[arg(long = "dwarf-pid", hide = true)]
    _dwarf_pid: Vec<u32>,
    /// They are features of the kernel.
    #[arg(long = "no-feature", hide = true)]
    _no_feature: Vec<String>,

    #[arg(long, hide = true)]
    traceable_functions: Option<String>,
    #[arg(short, long, hide = true)]
    debug: Vec<String>,
    #[arg(long, hide = true)]
    emit_elf: Option<String>,
    #[arg(long, hide = true)]
    emit_llvm: Option<String>,
    #[arg(long, hide = true)]
    verify_llvm_ir: bool,
    #[arg(long, hide = true)]
    aot: Option<String>,
    #[arg(long, hide = true)]
    mode: Option<String>,
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(long, hide = true)]
    fmt: bool,
}

impl ForeignOptions {
    /// `--mode test` is the long way to write `--test`.
    pub fn asks_for_tests(&self) -> bool {
        self.mode.as_deref() == Some("test")
    }

    /// Those that ask for what informer does anyway are accepted.
    pub fn refuse(&self) -> anyhow::Result<()> {
        const COMPILER: &str = "informer compiles a script by itself each time, with no LLVM and no file\n  \
                                `informer check` verifies it, and INFORMER_LOG=debug shows informer's steps.";
        const MODES: &str = "informer has no modes for bpftrace's own development\n  Only `--mode test` works.";
        const BENCH: &str = "a routine's time depends on the program that it runs in\n  \
                             `informer check` gives each routine's worst-case time.";
        let refused = [
            (
                "--traceable-functions",
                self.traceable_functions.is_some(),
                "informer probes no kernel functions\n  Leave it out.",
            ),
            ("-d", !self.debug.is_empty(), COMPILER),
            ("--emit-elf", self.emit_elf.is_some(), COMPILER),
            ("--emit-llvm", self.emit_llvm.is_some(), COMPILER),
            ("--verify-llvm-ir", self.verify_llvm_ir, COMPILER),
            ("--aot", self.aot.is_some(), COMPILER),
            ("--bench", self.bench || self.mode.as_deref() == Some("bench"), BENCH),
            ("--mode", self.mode.is_some() && !self.asks_for_tests(), MODES),
            ("--fmt", self.fmt, "informer does not format scripts\n  Use bpftrace for that."),
        ];
        match refused.into_iter().find(|(_, is_given, _)| *is_given) {
            Some((option, _, why)) => bail!("{option} is not available: {why}"),
            None => Ok(()),
        }
    }
}
