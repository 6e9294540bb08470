//! Builds and runs for this machine, or for aarch64 under qemu-user when `scripts/test-cross` asks for that.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Toolchain {
    /// Holds the installed prefix and the compiled `wrap` crate.
    shared: TempDir,
    /// The folder that `scripts/test-cross` has filled.
    cross: Option<PathBuf>,
    prefix: OnceLock<Result<(), String>>,
    wrap_crate: OnceLock<Result<(), String>>,
}

impl Toolchain {
    pub fn new() -> std::io::Result<Self> {
        let cross = env::var_os("INFORMER_CROSS").map(PathBuf::from);
        Ok(Self { shared: tempfile::tempdir()?, cross, prefix: OnceLock::new(), wrap_crate: OnceLock::new() })
    }

    pub fn is_emulated(&self) -> bool {
        self.cross.is_some()
    }

    /// Runs a case's script in an empty folder.
    pub fn run(&self, source: &Path, script: &str, linker: &str) -> Result<(), String> {
        // Every case uses a prefix that has been moved.
        let install = r#""$INFORMER" gotcha install --prefix first; mv first "$PREFIX"
            if [[ $CROSS ]]; then cp "$CROSS/libgotcha.so" "$PREFIX/lib/libgotcha.so.2.4.2"; fi"#;
        self.prefix.get_or_init(|| self.shell(source, install, linker)).clone()?;
        if script.contains("rust ") {
            let build = r#""${rust_compiler[@]}" --edition 2024 --cap-lints allow --crate-name wrap --crate-type rlib \
                -o "$WRAP_RLIB" "$ROOT/crates/wrap/src/lib.rs""#;
            self.wrap_crate.get_or_init(|| self.shell(source, build, linker)).clone()?;
        }
        self.shell(source, script, linker)
    }

    fn shell(&self, source: &Path, script: &str, linker: &str) -> Result<(), String> {
        let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
        let mut command = Command::new("bash");
        command.arg("-c").arg(format!(". \"$LIBRARIES/words.sh\"\n{script}")).current_dir(folder.path());
        command
            .stdin(Stdio::null())
            .env_remove("GOTCHA_DEBUG")
            .env_remove("RUST_BACKTRACE")
            .env_remove("LD_LIBRARY_PATH");
        command.env("ROOT", ROOT).env("LIBRARIES", format!("{ROOT}/tests/gotcha/libraries")).env("SOURCE", source);
        command.env("INFORMER", env!("CARGO_BIN_EXE_informer")).env("LINKER", linker);
        command.env("PREFIX", self.shared.path().join("prefix"));
        command.env("WRAP_RLIB", self.shared.path().join("libwrap.rlib"));
        command.env("CROSS", self.cross.clone().unwrap_or_default());
        let output = command.output().map_err(|error| format!("cannot start bash: {error}"))?;
        let [output_text, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        if output.status.success() { Ok(()) } else { Err(format!("{}\n{output_text}{errors}", output.status)) }
    }
}
