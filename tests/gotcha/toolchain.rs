//! Builds and runs for this machine, or for aarch64 under qemu-user when `scripts/test-cross` asks for that.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Way {
    pub linker: &'static str,
    pub old_glibc: Option<PathBuf>,
}

pub struct Toolchain {
    /// Holds the installed prefix and the compiled `wrap` crate.
    shared: TempDir,
    /// The folder that `scripts/test-cross` has filled.
    cross: Option<PathBuf>,
    /// A version and a folder on each line.
    old_glibcs: String,
    prefix: OnceLock<Result<(), String>>,
    wrap_crate: OnceLock<Result<(), String>>,
}

impl Toolchain {
    pub fn new() -> std::io::Result<Self> {
        let cross = env::var_os("INFORMER_CROSS").map(PathBuf::from);
        let fetch = format!("{ROOT}/scripts/needs/old-glibc.sh");
        let found = Command::new(fetch).args(cross.as_ref().map(|_| "aarch64")).stderr(Stdio::inherit()).output()?;
        let old_glibcs = String::from_utf8_lossy(&found.stdout).into_owned();
        Ok(Self {
            shared: tempfile::tempdir()?,
            cross,
            old_glibcs,
            prefix: OnceLock::new(),
            wrap_crate: OnceLock::new(),
        })
    }

    pub fn old_glibc(&self, version: &str) -> Option<PathBuf> {
        self.old_glibcs.lines().find_map(|line| line.strip_prefix(version)?.strip_prefix(' ')).map(PathBuf::from)
    }

    pub fn is_emulated(&self) -> bool {
        self.cross.is_some()
    }

    /// Runs a case's script in an empty folder.
    pub fn run(&self, source: &Path, script: &str, way: &Way) -> Result<(), String> {
        // Every case uses a prefix that has been moved.
        let install = r#""$INFORMER" gotcha install --prefix first; mv first "$PREFIX"
            if [[ $CROSS ]]; then cp "$CROSS/libgotcha.so" "$PREFIX/lib/libgotcha.so.2.4.2"; fi"#;
        self.prefix.get_or_init(|| self.shell(source, install, way)).clone()?;
        if script.contains("rust ") {
            let build = r#""${rust_compiler[@]}" --edition 2024 --cap-lints allow --crate-name wrap --crate-type rlib \
                -o "$WRAP_RLIB" "$ROOT/crates/wrap/src/lib.rs""#;
            self.wrap_crate.get_or_init(|| self.shell(source, build, way)).clone()?;
        }
        self.shell(source, script, way)
    }

    fn shell(&self, source: &Path, script: &str, way: &Way) -> Result<(), String> {
        let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
        let mut command = Command::new("bash");
        command.arg("-c").arg(format!(". \"$LIBRARIES/words.sh\"\n{script}")).current_dir(folder.path());
        command
            .stdin(Stdio::null())
            .env_remove("GOTCHA_DEBUG")
            .env_remove("RUST_BACKTRACE")
            .env_remove("LD_LIBRARY_PATH");
        command.env("ROOT", ROOT).env("LIBRARIES", format!("{ROOT}/tests/gotcha/libraries")).env("SOURCE", source);
        command.env("INFORMER", env!("CARGO_BIN_EXE_informer")).env("LINKER", way.linker);
        command.env("PREFIX", self.shared.path().join("prefix"));
        command.env("WRAP_RLIB", self.shared.path().join("libwrap.rlib"));
        command.env("CROSS", self.cross.clone().unwrap_or_default());
        command.env("OLD_GLIBC", way.old_glibc.clone().unwrap_or_default());
        let output = command.output().map_err(|error| format!("cannot start bash: {error}"))?;
        let [output_text, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        if output.status.success() { Ok(()) } else { Err(format!("{}\n{output_text}{errors}", output.status)) }
    }
}
