// SPDX-License-Identifier: GPL-2.0

//! This host's end of a path to a server. Nothing here sends a packet.

use crate::{adapters::Port, rdma};
use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    path::Path,
};

/// Where the route to a server starts.
#[derive(Clone)]
pub struct Source {
    pub address: SocketAddr,
    pub interface: Option<String>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address.ip())?;
        self.interface
            .as_ref()
            .map_or(Ok(()), |name| write!(f, " on {name}"))
    }
}

/// Connecting a UDP socket only consults the routing table, from the `named` address if there is one.
pub fn source(server: SocketAddr, named: Option<IpAddr>) -> io::Result<Source> {
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((named.unwrap_or(any), 0))?;
    socket.connect(server)?;
    let mut address = socket.local_addr()?;
    address.set_port(0);
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let owner = interfaces
        .into_iter()
        .find(|interface| interface.ip() == address.ip());
    Ok(Source {
        address,
        interface: owner.map(|interface| interface.name),
    })
}

/// What a program needs for RDMA and the kernel's NFS does not.
#[derive(Clone, Debug)]
pub enum Lack {
    /// A kernel module.
    Module(&'static str),
    /// The user-space driver of these devices.
    Provider(Vec<String>),
    DeviceFiles,
}

/// Ask after librdmacm has been tried, since that loads the modules if it can.
pub fn lack(ports: &[Port]) -> Option<Lack> {
    let needs = [
        ("rdma_ucm", "/sys/class/misc/rdma_cm"),
        ("ib_uverbs", "/sys/class/infiniband_verbs"),
    ];
    if let Some((module, _)) = needs.iter().find(|(_, sign)| !Path::new(sign).exists()) {
        return Some(Lack::Module(module));
    }
    if !Path::new("/dev/infiniband/rdma_cm").exists() {
        return Some(Lack::DeviceFiles);
    }
    let mut devices: Vec<_> = ports.iter().map(|port| port.device.clone()).collect();
    devices.dedup();
    devices.retain(|device| !rdma::can_drive(device));
    (!devices.is_empty()).then_some(Lack::Provider(devices))
}
