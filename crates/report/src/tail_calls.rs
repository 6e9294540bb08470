//! Where a tree of stacks puts a tail call that took over its caller's frame.
//!
//! In a chain such as `even → odd → even → odd → …`, a recording gives the innermost frame to the next function once
//! its own function is open lower down. As siblings, those calls would look like calls by the frame below them, which
//! never made them. Nested, a chain would be as deep as it is long. So each goes under the first node that its true
//! caller had above that frame:
//!
//! ```text
//!      1  even
//!      1    odd          the frame below
//!      1      even       all later calls by `even` go under this node
//! 49,999        odd      and those by `odd` under this one
//! 49,999          even
//! ```
//!
//! Every function that this adds to a path is open lower down, so no total changes.

use std::collections::HashMap;
use std::hash::Hash;

use rustc_hash::FxBuildHasher;

/// By the node of the frame below and the calling function.
#[derive(Default)]
pub(crate) struct TailCallers<Node>(HashMap<(Node, u32), Option<Node>, FxBuildHasher>);

impl<Node: Copy + Eq + Hash> TailCallers<Node> {
    /// The node under which the tail calls of `function` go, whose node is now `caller`. There is none if a filter has
    /// dropped its lower frame, since the callee's time would then count for it.
    pub fn home(
        &mut self,
        below: Node,
        function: u32,
        caller: Node,
        is_open_below: impl FnOnce() -> bool,
    ) -> Option<Node> {
        *self.0.entry((below, function)).or_insert_with(|| is_open_below().then_some(caller))
    }
}
