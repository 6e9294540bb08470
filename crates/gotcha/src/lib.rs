//! A drop-in for LLNL's GOTCHA 1.0.8: the C interface, as a thin layer on the `wrap` crate, and its installation.
//!
//! The build script compiles `api` into `libgotcha.so`. The Rust library holds only that file and the others that
//! [`install`] writes, so a program that links it gains no exported symbol and no constructor.

#![cfg_attr(libgotcha, no_std)]

#[cfg(any(libgotcha, clippy))]
mod api;
#[cfg(libgotcha)]
mod freestanding;
#[cfg(not(libgotcha))]
mod prefix;

#[cfg(not(libgotcha))]
pub use prefix::{InstallError, install};
