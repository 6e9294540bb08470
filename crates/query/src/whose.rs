//! Tells the user's own code from that of a language's runtime and standard library.

use model::is_runtime_library;

use crate::contents::{Contents, Line};
use crate::paths::file_name;

/// Parts of the paths of source files that came with a compiler or an interpreter.
const STANDARD_SOURCES: [&str; 5] = ["/include/c++/", "/usr/include/", "/rustc/", "/lib/rustlib/", "<frozen "];
/// The starts of names. Those of C serve a program that is linked statically.
#[rustfmt::skip]
const STANDARD_NAMES: [&str; 19] = [
    "std::", "core::", "alloc::", "<std::", "<core::", "<alloc::", "__", "_IO_", "pthread_", "clock_nanosleep",
    "runtime.", "runtime/", "syscall.", "internal/", "sync.", "os.", "time.", "net.", "<signal handler",
];
/// Those of the C library that are most often waited in.
const WAITING_FUNCTIONS: &str = "read write poll ppoll select epoll_wait accept connect recv recvfrom recvmsg send nanosleep \
    usleep sleep pause wait waitpid wait4 sem_wait fread fgets syscall";

impl Line<'_> {
    pub fn is_users(&self) -> bool {
        let ((file, _), Some(module)) = (self.source(), self.module) else { return false };
        let is_script = file == Some(module);
        let is_pythons = module.contains("/lib/python3") && !module.contains("-packages/");
        !(is_runtime_library(file_name(module))
            || module.starts_with("[vdso")
            || is_pythons
            || file.is_some_and(|file| STANDARD_SOURCES.iter().any(|part| file.contains(part)))
            || (file.is_none() && WAITING_FUNCTIONS.split(' ').any(|name| name == self.name()))
            || (!is_script && STANDARD_NAMES.iter().any(|start| self.name().starts_with(start))))
    }
}

impl Contents {
    /// The innermost line of a stack that is the user's, or else the innermost.
    pub fn users_line(&self, stack: u32) -> Option<Line<'_>> {
        let mut users = self.stacks.lines(stack).filter(Line::is_users);
        let Some(first) = users.next() else { return self.stacks.lines(stack).next() };
        // In a static program, the C library's functions are those without lines.
        let mut in_same_file = std::iter::once(first).chain(users.take_while(|line| line.module == first.module));
        in_same_file.find(|line| line.source().1.is_some()).or(Some(first))
    }
}
