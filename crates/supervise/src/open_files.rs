//! Says what a descriptor of the target's leads to, in words for the user.

use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::sys::socket::{SockaddrStorage, getpeername, getsockname, getsockopt, sockopt};

use crate::{Tracee, proc};

impl Tracee {
    /// A path, or the kernel's word for what has none, such as `pipe:[1234]`.
    pub fn open_file(self, descriptor: i32) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/{}/fd/{descriptor}", self.tid)).ok()
    }

    /// The other end of a socket, or else its own address. `None` where informer may not copy descriptors.
    pub fn socket_peer(self, descriptor: i32) -> Option<String> {
        let socket = self.copy_descriptor(descriptor).ok()?;
        let is_named = |it: &SockaddrStorage| it.as_unix_addr().is_none_or(|local| local.path_len() > 0);
        let peer = getpeername::<SockaddrStorage>(socket.as_raw_fd()).ok();
        let own = || getsockname::<SockaddrStorage>(socket.as_raw_fd()).ok().filter(is_named);
        let process = || getsockopt(&socket, sockopt::PeerCredentials).ok().filter(|_| peer.is_some());
        let named = peer.filter(is_named).map(|peer| peer.to_string());
        named
            .or_else(|| process().map(|peer| format!("a socket to process {}", peer.pid())))
            .or_else(|| own().map(|own| format!("a socket at {own}")))
    }

    /// The descriptors that an epoll instance watches.
    pub fn watched_descriptors(self, epoll: i32) -> Vec<i32> {
        let text = proc::read(format!("/proc/{}/fdinfo/{epoll}", self.tid)).unwrap_or_default();
        let watched = |line: &str| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok();
        String::from_utf8_lossy(&text).lines().filter_map(watched).collect()
    }
}
