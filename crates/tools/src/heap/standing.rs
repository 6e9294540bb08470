//! Tells the user's own files of code from those that came with the system or a toolchain.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use binary::arch::{Native, Platform};
use recording::filter::Pattern;
use recording::heap::Standing;
use text::os_text;

use super::python_packages::{self, Origin};

/// All that is below these was installed.
const STORES: [&str; 5] = ["/nix/store", "/gnu/store", "/snap", "/opt/rh", "/usr/local/go"];
/// The same for any folder with one of these names.
const STORE_NAMES: &str = "site-packages dist-packages node_modules Cellar hostedtoolcache .cargo .rustup .pyenv .nvm \
    .rbenv .asdf .sdkman";
/// A prefix holds installed files in these folders. Others, such as `/usr/src`, may hold anything.
const PREFIX_FOLDERS: &str = "bin sbin lib lib32 lib64 libx32 libexec games share";
const SYSTEM_PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];
/// A folder that has one of these is the prefix of a toolchain.
const PREFIX_MARKS: [&str; 6] = ["conda-meta", "pyvenv.cfg", "lib/rustlib", "lib/gcc", "libexec/gcc", "lib/clang"];

/// By their names without a version, and perhaps after the name of their target.
const TOOLS: [(Standing, &str); 3] = [
    (
        Standing::Builder,
        "cc c++ gcc g++ gfortran cpp cc1plus lto lto-wrapper collect clang clang++ as ld ld.bfd ld.gold ld.lld lld \
         mold ar ranlib llvm-ar rust-lld nm strip objcopy rustc rustdoc clippy-driver ccache sccache go javac",
    ),
    (
        Standing::Starter,
        "sh bash dash ash zsh ksh mksh tcsh fish busybox make gmake bmake ninja cmake ctest cargo cargo-nextest \
         cargo-clippy rustup bazel xargs find",
    ),
    (Standing::Wrapper, "env timeout time nice nohup setsid stdbuf taskset chrt ionice setarch prlimit flock numactl"),
];
/// The starts of the names of programs that a build makes for its own use.
const BUILD_PROBES: [&str; 4] = ["conftest", "cmTC_", "build-script-", "build_script_"];

/// Whose leaks the user wants judged. A pattern names a file or a folder by the end of its path.
#[derive(Default)]
pub struct Choice {
    /// With none, the user's own are.
    pub judged: Vec<Pattern>,
    pub excused: Vec<Pattern>,
}

pub(super) struct Standings {
    choice: Choice,
    working_folder: Option<PathBuf>,
    /// The checkout that holds the working folder, or else that folder.
    project: Option<PathBuf>,
    started: SystemTime,
}

fn is_among(name: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}

impl Standings {
    pub fn new(choice: Choice) -> Self {
        let working_folder = std::env::current_dir().ok().filter(|folder| folder.parent().is_some());
        let mut above = working_folder.iter().flat_map(|folder| folder.ancestors());
        let checkout = above.find(|folder| folder.parent().is_some() && folder.join(".git").exists());
        let project = checkout.map(PathBuf::from).or_else(|| working_folder.clone());
        Self { choice, working_folder, project, started: SystemTime::now() }
    }

    pub fn of(&self, path: &Path) -> Standing {
        let (whole, name) = (os_text(path), os_text(path.file_name().unwrap_or_default()));
        let is_named_by = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches_path(&whole));
        // Valgrind and QEMU run other programs within themselves.
        let is_emulator = name.ends_with(Native::VALGRIND_SUFFIX) || name.starts_with("qemu-");
        if is_named_by(&self.choice.excused) {
            return Standing::Excused;
        } else if is_named_by(&self.choice.judged) || is_emulator {
            return Standing::Own;
        }
        match self.by_place(path, &name) {
            // These may start what is chosen.
            standing @ (Standing::Starter | Standing::Wrapper) => standing,
            _ if !self.choice.judged.is_empty() => Standing::Unchosen,
            standing => standing,
        }
    }

    fn by_place(&self, path: &Path, name: &str) -> Standing {
        if BUILD_PROBES.iter().any(|start| name.starts_with(start)) {
            return Standing::Builder;
        }
        let is_new = path.metadata().and_then(|about| about.modified()).is_ok_and(|time| time > self.started);
        if !self.is_installed(path) {
            // A toolchain may be unpacked anywhere.
            let prefix = path.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
            let is_in_project = self.project.as_ref().is_some_and(|folder| path.starts_with(folder));
            let is_apart = prefix.is_some_and(|prefix| !self.is_working_in(prefix)) && !is_in_project;
            return tool_named(name).filter(|_| is_apart && !is_new).unwrap_or(Standing::Own);
        }
        match (python_packages::origin(path), is_new) {
            (Some(Origin::Local), _) if !recording::heap::is_of_distribution(path) => Standing::Own,
            (None, true) => Standing::Own,
            _ => tool_named(name).unwrap_or(Standing::Installed),
        }
    }

    /// Such a folder holds the user's project, whatever it looks like.
    fn is_working_in(&self, folder: &Path) -> bool {
        self.working_folder.as_ref().is_some_and(|working| working.starts_with(folder))
    }

    fn is_installed(&self, path: &Path) -> bool {
        let is_prefix = |prefix: &Path| {
            // conda builds packages inside its own prefix.
            let is_project = self.is_working_in(prefix) && !self.is_working_in(&prefix.join("conda-bld"));
            SYSTEM_PREFIXES.iter().any(|system| prefix == Path::new(system))
                || (!is_project && PREFIX_MARKS.iter().any(|mark| prefix.join(mark).exists()))
        };
        let holds_installed = |folder: &Path| {
            let (Some(prefix), Some(name)) = (folder.parent(), folder.file_name().map(os_text)) else { return false };
            (is_among(&name, STORE_NAMES) && !self.is_working_in(folder))
                || ((is_among(&name, PREFIX_FOLDERS) || name.contains("-linux-")) && is_prefix(prefix))
        };
        STORES.iter().any(|store| path.starts_with(store)) || path.ancestors().skip(1).any(holds_installed)
    }
}

fn tool_named(name: &str) -> Option<Standing> {
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || matches!(letter, '.' | '-'));
    let is_for_target = ["-linux-", "-eabi", "-elf-"].iter().any(|part| name.contains(part));
    let name = if is_for_target { name.rsplit('-').next().unwrap_or(name) } else { name };
    TOOLS.iter().find(|(_, names)| is_among(name, names)).map(|&(standing, _)| standing)
}

#[cfg(test)]
mod tests {
    use Standing::*;

    use super::*;

    fn working_in(folder: &Path) -> Standings {
        Standings {
            working_folder: Some(folder.into()),
            project: Some(folder.into()),
            ..Standings::new(Choice::default())
        }
    }

    #[test]
    fn the_folders_around_the_working_one_are_the_users() {
        let folder = tempfile::tempdir().unwrap();
        let project = folder.path().join("node_modules/project");
        std::fs::create_dir_all(project.join("lib/gcc")).unwrap();
        let standings = working_in(&project.join("tests"));
        for path in ["build/test", "bin/server", "bin/find", "lib/libown.so"] {
            assert_eq!(standings.of(&project.join(path)), Own, "{path}");
        }
        assert_eq!(standings.of(&project.join("node_modules/other/addon.node")), Installed);
    }

    #[test]
    fn an_extension_stands_by_where_its_package_is_from() {
        let folder = tempfile::tempdir().unwrap();
        let packages = folder.path().join("site-packages");
        for (name, url, installer, wanted) in [
            ("a", "file:///a", "pip", Own),
            ("b", "https://b", "pip", Installed),
            ("c", "file:///c", "conda", Installed),
        ] {
            let (about, library) = (packages.join(format!("{name}-1.dist-info")), packages.join(format!("{name}.so")));
            std::fs::create_dir_all(&about).unwrap();
            std::fs::write(about.join("RECORD"), format!("{name}.so,,\n")).unwrap();
            std::fs::write(about.join("direct_url.json"), format!(r#"{{"url": "{url}"}}"#)).unwrap();
            std::fs::write(about.join("INSTALLER"), installer).unwrap();
            std::fs::write(&library, "").unwrap();
            for started in [SystemTime::UNIX_EPOCH, SystemTime::now()] {
                assert_eq!(Standings { started, ..working_in(folder.path()) }.of(&library), wanted, "{name}");
            }
        }
    }

    #[test]
    fn a_file_stands_by_its_place_and_its_name() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("conda-meta")).unwrap();
        let standings = working_in(Path::new("/home/a/project"));
        for (path, wanted) in [
            ("/usr/bin/x86_64-linux-gnu-ld.bfd", Builder),
            ("/usr/lib/gcc/x86_64-linux-gnu/12/cc1", Builder),
            ("/usr/lib/llvm-14/bin/clang-14", Builder),
            ("/home/a/.rustup/toolchains/stable/bin/rustc", Builder),
            ("/opt/arm/bin/arm-none-eabi-gcc", Builder),
            ("/home/a/project/conftest", Builder),
            ("/nix/store/abc-bash-5.2/bin/bash", Starter),
            ("/bin/env", Wrapper),
            ("/usr/bin/python3.11", Installed),
            ("/usr/local/lib/libz.so.1", Installed),
            ("lib/libpython3.so", Installed),
            ("conda-bld/work/bin/test", Own),
            ("/usr/src/app/bin/server", Own),
            ("/opt/app/bin/server", Own),
            ("/home/a/project/bin/make", Own),
            ("/home/a/other/bin/run-time", Own),
            ("/usr/libexec/valgrind/memcheck-amd64-linux", Own),
        ] {
            assert_eq!(standings.of(&folder.path().join(path)), wanted, "{path}");
        }
    }
}
