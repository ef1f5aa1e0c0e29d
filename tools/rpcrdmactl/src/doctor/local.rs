// SPDX-License-Identifier: GPL-2.0

//! Judges this host: its module, devices and ports.

use super::finding::{Findings, Problem};
use crate::{
    adapters::{Fabric, Port},
    module::Module,
};

pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut words: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    words.dedup();
    words.join(", ")
}

/// How to make nfsd listen for RDMA.
pub fn add_listener(port: u16) -> String {
    format!(
        "run `echo rdma {port} >/proc/fs/nfsd/portlist`, and to keep it set rdma=y and \
         rdma-port={port} under [nfsd] in /etc/nfs.conf"
    )
}

pub fn module(found: &mut Findings, module: &Module, is_installed: bool) -> Result<(), Problem> {
    match module {
        Module::Rust { .. } => found.ok("module", module.to_string()),
        Module::C { .. } => found.warn(
            "module",
            format!("{module}, is loaded in place of the Rust one"),
        ),
        Module::Absent => {
            let fix = match is_installed {
                false => {
                    "This kernel has no rpcrdma module. Install it (`dkms status` shows \
                     whether it was built), and run `modprobe rpcrdma`."
                }
                true => {
                    "Run `modprobe rpcrdma`, as the first RDMA mount would. If that fails, \
                     `dmesg` says why."
                }
            };
            return Err(Problem::new("module", "no-module", module.to_string(), fix));
        }
    }
    Ok(())
}

pub fn port_down(port: &Port) -> Problem {
    let fix = match (&port.interface, port.fabric) {
        (_, Fabric::InfiniBand) if port.state != "DOWN" => {
            "The link is up but not configured. Start a subnet manager, such as opensm.".into()
        }
        (Some(name), _) => {
            format!("Run `ip link set {name} up`, and check the cable and the switch.")
        }
        (None, _) => "Bring its interface up, and check the cable and the switch.".into(),
    };
    Problem::new(
        "port",
        "port-down",
        format!("port {port} is down (state {})", port.state),
        fix,
    )
}

pub fn ports(found: &mut Findings, ports: &[Port]) -> Result<(), Problem> {
    let Some(first) = ports.first() else {
        return Err(Problem::new(
            "device",
            "no-device",
            "this host has no RDMA device",
            "Load the adapter's RDMA driver, such as mlx5_ib, irdma or bnxt_re. Without an \
             adapter, make a soft one: `rdma link add rxe0 type rxe netdev INTERFACE`.",
        ));
    };
    found.ok("device", list(ports.iter().map(|port| &port.device)));
    let (up, down): (Vec<_>, Vec<_>) = ports.iter().partition(|port| port.is_active());
    if up.is_empty() {
        // A port that has a link is the one that was meant to work.
        return Err(port_down(
            ports
                .iter()
                .find(|port| port.state != "DOWN")
                .unwrap_or(first),
        ));
    }
    match down.is_empty() {
        true => found.ok("port", format!("active: {}", list(up))),
        false => found.warn(
            "port",
            format!("active: {}; down: {}", list(up), list(down)),
        ),
    }
    Ok(())
}

/// rxe fails that queue pair for good if a message is on its way out just as the link goes down.
pub fn failed_manager(port: &Port) -> Problem {
    let message = format!(
        "port {port} can neither make nor take a connection: its GSI queue pair is stuck in error"
    );
    let fix = format!(
        "Replace the soft adapter: `rdma link delete {0}; rdma link add {0} type rxe netdev {1}`. If it is hardware, reload its driver.",
        port.device,
        port.interface.as_deref().unwrap_or("INTERFACE")
    );
    Problem::new("port", "manager-stuck", message, fix)
}
