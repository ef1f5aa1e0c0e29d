// SPDX-License-Identifier: GPL-2.0

//! Facts about this host for a bug report: its kernel and its settings.

use crate::text::attribute;

pub fn kernel() -> String {
    let name = rustix::system::uname();
    [name.release(), name.version(), name.machine()]
        .map(|part| part.to_string_lossy())
        .join(" ")
}

/// One of the client's settings.
pub fn sysctl(name: &str) -> Option<usize> {
    attribute(format!("/proc/sys/sunrpc/{name}"))?.parse().ok()
}
