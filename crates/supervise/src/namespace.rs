//! A thread has one id in its own PID namespace, and another in each namespace around that.

use std::os::unix::fs::MetadataExt;

use crate::{Pid, Status, Supervisor, Tracee};

/// The namespace that lies `depth` levels below informer's, and that the thread is in or under.
fn namespace_at(mut tid: Pid, depth: usize) -> Option<u64> {
    loop {
        let status = Status::of(tid).ok()?;
        if status.ids().len() <= depth + 1 {
            return std::fs::metadata(format!("/proc/{tid}/ns/pid")).ok().map(|link| link.ino());
        }
        tid = status.parent()?;
    }
}

impl Supervisor {
    /// The process of the thread in the tree that `viewer` knows by this id.
    pub fn process_seen_by(&self, viewer: Tracee, id: Pid) -> Option<Pid> {
        let depth = viewer.status().ok()?.ids().len().saturating_sub(1);
        if depth == 0 {
            return self.process_of(id);
        }
        let namespace = namespace_at(viewer.tid, depth);
        // A process that is closed to informer hides its namespace. Letting go of a namesake does less harm than
        // holding on to the right one.
        let is_in_sight = |tid| namespace.zip(namespace_at(tid, depth)).is_none_or(|(own, other)| own == other);
        let has_id = |thread: &Tracee| thread.status().is_ok_and(|status| status.ids().get(depth) == Some(&id));
        self.threads().filter(has_id).find(|thread| is_in_sight(thread.tid)).map(|thread| thread.pid)
    }
}
