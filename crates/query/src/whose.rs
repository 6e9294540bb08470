//! Tells the user's own code from that of a language's runtime and standard library.

use model::is_runtime_library;
use recording::Stack;
use recording::heap::Standing;

use crate::contents::{Contents, Line};
use crate::paths::file_name;
use crate::tree::Ownership;

/// Parts of the paths of source files that came with a compiler or an interpreter.
const STANDARD_SOURCES: [&str; 6] =
    ["/include/c++/", "/usr/include/", "/rustc/", "/rust/deps/", "/lib/rustlib/", "<frozen "];
/// The starts of names. Those of C serve a program that is linked statically.
#[rustfmt::skip]
const STANDARD_NAMES: [&str; 21] = [
    "std::", "core::", "alloc::", "<std::", "<core::", "<alloc::", "hashbrown::", "<hashbrown::",
    "__", "_IO_", "pthread_", "clock_nanosleep",
    "runtime.", "runtime/", "syscall.", "internal/", "sync.", "os.", "time.", "net.", "<signal handler",
];
/// Those of the C library that are most often waited in.
const WAITING_FUNCTIONS: &str = "read write poll ppoll select epoll_wait accept connect recv recvfrom recvmsg send nanosleep \
    usleep sleep pause wait waitpid wait4 sem_wait fread fgets syscall";

/// Parts of the names of functions that only pass an allocation on.
const ALLOCATING: [&str; 5] = ["malloc", "calloc", "realloc", "zalloc", "strdup"];
/// In the user's own code, a name must start with one of these and one of those.
const WRAPPER_PREFIXES: [&str; 3] = ["x", "z", "ztry"];

/// For the name of a file such as `python3.13t` or `libpython3.11.so.1.0`.
fn is_python(name: &str) -> bool {
    let version = name.strip_prefix("lib").unwrap_or(name).strip_prefix("python");
    version.is_some_and(|rest| rest.trim_end_matches(|it: char| it.is_ascii_digit() || ".dtso".contains(it)).is_empty())
}

fn wraps_allocator(name: &str, is_own: bool) -> bool {
    let starts =
        |prefix: &&str| name.strip_prefix(prefix).is_some_and(|rest| ALLOCATING.iter().any(|it| rest.starts_with(it)));
    let has_part = || ALLOCATING.iter().any(|part| name.to_ascii_lowercase().contains(part));
    if is_own { WRAPPER_PREFIXES.iter().any(starts) } else { has_part() }
}

impl Line<'_> {
    pub(crate) fn is_of_script(&self) -> bool {
        self.module.is_some() && self.source().0 == self.module
    }

    pub fn is_users(&self) -> bool {
        let ((file, _), Some(module)) = (self.source(), self.module) else { return false };
        let is_pythons =
            (module.contains("/lib/python3") && !module.contains("-packages/")) || is_python(file_name(module));
        !(is_runtime_library(file_name(module))
            || module.starts_with("[vdso")
            || is_pythons
            || self.name() == "_start"
            || file.is_some_and(|file| STANDARD_SOURCES.iter().any(|part| file.contains(part)))
            || (file.is_none() && WAITING_FUNCTIONS.split(' ').any(|name| name == self.name()))
            || (!self.is_of_script() && STANDARD_NAMES.iter().any(|start| self.name().starts_with(start))))
    }
}

impl Contents {
    pub fn ownership(&self, line: Line<'_>) -> Ownership {
        let is_own = |module: &str| match line.is_of_script() {
            true => !module.contains("-packages/"),
            false => self.heap.standing(module) == Standing::Own,
        };
        match line
            .module
            .filter(|_| self.heap.summary.is_some() && !self.heap.charges_innermost_frames && line.is_users())
        {
            None => Ownership::Standard,
            Some(module) if !line.is_of_script() && wraps_allocator(line.name(), is_own(module)) => Ownership::Standard,
            Some(module) if !is_own(module) => Ownership::Installed,
            Some(_) if line.source().1.is_none() => Ownership::Own,
            Some(_) => Ownership::OwnWithLines,
        }
    }

    /// For each stack of a heap, the line that its allocations are charged to.
    pub fn charged_lines(&self) -> Vec<Option<Line<'_>>> {
        let of_place =
            |place| self.stacks.lines_at(place).rev().map(|it| (self.ownership(it), it)).max_by_key(|it| it.0);
        let of_places: Vec<_> = (0..self.stacks.places.len() as u32).map(of_place).collect();
        let mut of_stacks = vec![None];
        for &Stack(caller, place) in &self.stacks.list[1..] {
            let candidates = [of_stacks[caller as usize], of_places[place as usize]];
            of_stacks.push(candidates.into_iter().flatten().max_by_key(|it| it.0));
        }
        of_stacks.into_iter().map(|found| found.map(|(_, line)| line)).collect()
    }

    /// A stack of a heap from the line on that it is charged to.
    pub fn lines_from_charged(&self, stack: u32) -> impl Iterator<Item = Line<'_>> {
        let most = self.stacks.lines(stack).map(|line| self.ownership(line)).max();
        self.stacks.lines(stack).skip_while(move |&line| Some(self.ownership(line)) != most)
    }

    /// The innermost line of a stack that is the user's, or else the innermost.
    pub fn users_line(&self, stack: u32) -> Option<Line<'_>> {
        let mut users = self.stacks.lines(stack).filter(Line::is_users);
        let Some(first) = users.next() else { return self.stacks.lines(stack).next() };
        // In a static program, the C library's functions are those without lines.
        let mut in_same_file = std::iter::once(first).chain(users.take_while(|line| line.module == first.module));
        in_same_file.find(|line| line.source().1.is_some()).or(Some(first))
    }
}
