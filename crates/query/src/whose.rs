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

impl Line<'_> {
    pub fn is_users(&self) -> bool {
        let ((file, _), Some(module)) = (self.source(), self.module) else { return false };
        let is_script = file == Some(module);
        let is_pythons = module.contains("/lib/python3") && !module.contains("-packages/");
        !(is_runtime_library(file_name(module))
            || module.starts_with("[vdso")
            || is_pythons
            || file.is_some_and(|file| STANDARD_SOURCES.iter().any(|part| file.contains(part)))
            || (!is_script && STANDARD_NAMES.iter().any(|start| self.name().starts_with(start))))
    }
}

impl Contents {
    /// The innermost line of a stack that is the user's, or else the innermost.
    pub fn users_line(&self, stack: u32) -> Option<Line<'_>> {
        self.stacks.lines(stack).find(Line::is_users).or_else(|| self.stacks.lines(stack).next())
    }
}
