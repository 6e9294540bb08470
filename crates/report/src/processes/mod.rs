//! The views of a tree of processes.
