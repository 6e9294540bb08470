//! What a script asks of the machine: its processors, and its processes and cgroups.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use script::{Inquiry, Machine};
use text::Wildcard;

/// The kernel gives the first PID namespace this inode.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
/// What the cgroup2 hierarchy is called, wherever it is mounted.
const UNIFIED: &str = "unified";

/// Reads a list such as `0-3,8`.
fn processors(list: impl AsRef<Path>) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    std::fs::read_to_string(list).unwrap_or_default().trim().split(',').filter_map(range).flatten().collect()
}

pub(super) fn describe() -> Machine {
    let possible = processors("/sys/devices/system/cpu/possible").last().map(|last| last + 1);
    let mut nodes = vec![0; possible.unwrap_or_else(super::system::configured_processors)];
    for folder in std::fs::read_dir("/sys/devices/system/node").into_iter().flatten().flatten() {
        let Some(node) = folder.file_name().to_str().and_then(|name| name.strip_prefix("node")?.parse().ok()) else {
            continue;
        };
        for processor in processors(folder.path().join("cpulist")) {
            nodes.get_mut(processor).into_iter().for_each(|known| *known = node);
        }
    }
    let namespace = std::fs::metadata("/proc/self/ns/pid");
    Machine {
        nodes,
        is_in_namespace: namespace.is_ok_and(|namespace| namespace.ino() != FIRST_PID_NAMESPACE),
        find_cgroup: Some(|path| cgroup_at(path.as_ref())),
    }
}

fn cgroup_at(path: &Path) -> Result<u64, String> {
    let folder = std::fs::metadata(path).map_err(|error| error.to_string())?;
    let is_cgroup = path.join("cgroup.controllers").exists();
    is_cgroup.then(|| folder.ino()).ok_or_else(|| "it is not a folder of cgroup2".into())
}

/// A hierarchy of cgroups, of which the part under `root` is mounted at `folder`.
struct Hierarchy {
    name: String,
    root: PathBuf,
    folder: PathBuf,
}

/// The unified one comes first.
fn hierarchies() -> Vec<Hierarchy> {
    let hierarchy = |line: &str| {
        let (mount, system) = line.split_once(" - ")?;
        let mut fields = mount.split(' ').skip(3).map(|path| PathBuf::from(path.replace("\\040", " ")));
        let (root, folder) = (fields.next()?, fields.next()?);
        let name = match system.split(' ').next()? {
            "cgroup2" => UNIFIED.into(),
            "cgroup" => folder.file_name()?.to_string_lossy().into(),
            _ => return None,
        };
        Some(Hierarchy { name, root, folder })
    };
    let mounts = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mut all: Vec<_> = String::from_utf8_lossy(&mounts).lines().filter_map(hierarchy).collect();
    all.sort_by_key(|it| (it.name != UNIFIED, it.name.clone()));
    all.dedup_by_key(|it| it.name.clone());
    all
}

fn cgroup_of(thread: u64) -> Option<u64> {
    let listed = std::fs::read_to_string(format!("/proc/{thread}/cgroup")).ok()?;
    let path = Path::new(listed.lines().find_map(|line| line.strip_prefix("0::"))?);
    let unified = hierarchies().into_iter().find(|it| it.name == UNIFIED)?;
    cgroup_at(&unified.folder.join(path.strip_prefix(&unified.root).ok()?)).ok()
}

/// A cgroup's id is the inode of its folder.
fn path_of(id: u64, hierarchy: &Hierarchy) -> Option<PathBuf> {
    let mut pending = vec![hierarchy.folder.clone()];
    while let Some(folder) = pending.pop() {
        if folder.metadata().is_ok_and(|about| about.ino() == id) {
            return Some(Path::new("/").join(folder.strip_prefix(&hierarchy.folder).ok()?));
        }
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        pending.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
    }
    None
}

/// The bytes of a number or of a string.
pub(super) fn answer(inquiry: &Inquiry) -> Option<Vec<u8>> {
    match inquiry {
        Inquiry::Name(id) => {
            let name = std::fs::read(format!("/proc/{id}/comm")).ok()?;
            Some(name[..name.len().saturating_sub(1).min(15)].into())
        }
        Inquiry::Cgroup(thread) => cgroup_of(*thread).map(|id| id.to_le_bytes().into()),
        Inquiry::CgroupPaths(id, pattern) => {
            let (pattern, hierarchies) = (Wildcard::new(pattern), hierarchies());
            let named = |it: &Hierarchy| Some(format!("{}:{}", it.name, path_of(*id, it)?.display()));
            let paths: Vec<_> = hierarchies.iter().filter(|it| pattern.matches(&it.name)).filter_map(named).collect();
            (!paths.is_empty()).then(|| paths.join(",").into())
        }
    }
}
