//! Tools and their priorities.

use core::ffi::{CStr, c_int};

use crate::elf::Key;
use crate::list::{List, OutOfMemory, leak_text};

const DEFAULT_PRIORITY: c_int = -1;

#[derive(Clone, Copy, PartialEq)]
pub struct ToolId(usize);

struct Tool {
    name: Key<'static>,
    priority: c_int,
    /// The tool that gave the priority: this one, its nearest ancestor that has one of its own, or none.
    source: Option<ToolId>,
}

pub struct Tools(List<Tool>);

/// Whether `name` is `ancestor`, or `ancestor/` and more.
fn descends(name: &CStr, ancestor: &CStr) -> bool {
    matches!(name.to_bytes().strip_prefix(ancestor.to_bytes()), Some([] | [b'/', ..]))
}

impl Tools {
    pub const fn new() -> Self {
        Self(List::new())
    }

    pub fn find(&self, name: &CStr) -> Option<ToolId> {
        let hash = Key::new(name).hash;
        self.0.iter().position(|tool| tool.name.hash == hash && tool.name.text == name).map(ToolId)
    }

    pub fn find_or_create(&mut self, name: &CStr) -> Result<ToolId, OutOfMemory> {
        if let Some(tool) = self.find(name) {
            return Ok(tool);
        }
        let ancestors = self.0.iter().filter(|tool| descends(name, tool.name.text));
        let parent = ancestors.max_by_key(|tool| tool.name.text.count_bytes());
        let (priority, source) = parent.map_or((DEFAULT_PRIORITY, None), |parent| (parent.priority, parent.source));
        self.0.push(Tool { name: Key::new(leak_text(name)?), priority, source })?;
        Ok(ToolId(self.0.len() - 1))
    }

    pub fn priority(&self, tool: ToolId) -> c_int {
        self.0[tool.0].priority
    }

    /// Also sets that of each descendant for which no nearer tool has one.
    pub fn set_priority(&mut self, tool: ToolId, priority: c_int) {
        let name = self.0[tool.0].name.text;
        for index in 0..self.0.len() {
            let nearer = |source: ToolId| self.0[source.0].name.text.count_bytes() > name.count_bytes();
            if descends(self.0[index].name.text, name) && !self.0[index].source.is_some_and(nearer) {
                (self.0[index].priority, self.0[index].source) = (priority, Some(tool));
            }
        }
    }

    pub fn takes_priority_from(&self, tool: ToolId, source: ToolId) -> bool {
        self.0[tool.0].source == Some(source)
    }
}
