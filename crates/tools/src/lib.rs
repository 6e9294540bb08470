//! informer's tools: which sites each wants, and what it makes of their events.

#![deny(unsafe_code)]

pub mod cluster;
pub mod heap;
mod inlined;
mod interpreters;
mod libraries;
pub mod probe;
pub mod profile;
pub mod recorder;
pub mod symbolize;
pub mod time;
pub mod trace;
mod traced_modules;
