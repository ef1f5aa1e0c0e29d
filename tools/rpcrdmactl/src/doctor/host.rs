// SPDX-License-Identifier: GPL-2.0

//! Facts about this host. Nothing here sends a packet.

use crate::{connections, module::Module, network::names, rdma};
use std::{
    fmt, fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::unix::fs::MetadataExt,
    path::Path,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fabric {
    InfiniBand,
    Roce,
    Iwarp,
}

/// A port of an RDMA device.
#[derive(Clone, Debug)]
pub struct Port {
    pub device: String,
    pub number: u8,
    /// As sysfs has it, such as `ACTIVE`.
    pub state: String,
    pub fabric: Fabric,
    pub interface: Option<String>,
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state.starts_with("ACTIVE")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.device, self.number)?;
        self.interface
            .as_ref()
            .map_or(Ok(()), |name| write!(f, " ({name})"))
    }
}

/// The port with that device and number.
pub fn find<'a>(ports: &'a [Port], place: &Option<(String, u8)>) -> Option<&'a Port> {
    let (device, number) = place.as_ref()?;
    ports
        .iter()
        .find(|port| port.device == *device && port.number == *number)
}

/// A sysfs value without the number that some have in front, as in `4: ACTIVE`.
fn attribute(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.rsplit(": ").next()?.trim().into())
}

pub fn ports() -> Vec<Port> {
    let class = Path::new("/sys/class/infiniband");
    let mut ports = Vec::new();
    for device in names(class) {
        let folder = class.join(&device);
        let is_iwarp = attribute(&folder.join("node_type")).as_deref() == Some("RNIC");
        for number in names(&folder.join("ports"))
            .iter()
            .filter_map(|name| name.parse().ok())
        {
            let read = |name| attribute(&folder.join(format!("ports/{number}/{name}")));
            ports.push(Port {
                device: device.clone(),
                number,
                state: read("state").unwrap_or("UNKNOWN".into()),
                fabric: match read("link_layer").as_deref() {
                    _ if is_iwarp => Fabric::Iwarp,
                    Some("InfiniBand") => Fabric::InfiniBand,
                    _ => Fabric::Roce,
                },
                interface: read("gid_attrs/ndevs/0").or_else(|| attribute(&folder.join("parent"))),
            });
        }
    }
    ports
}

/// This host's NFS server.
#[derive(Default)]
pub struct Nfsd {
    /// Each listener's transport and port. There are none unless nfsd runs.
    pub listeners: Vec<(String, u16)>,
    /// The addresses of RDMA listeners that wait for a device, if the module tells us.
    pub waiting: Option<Vec<String>>,
    /// Why nfsd's listeners could not be read.
    pub error: Option<io::Error>,
}

pub fn nfsd(module: &Module) -> Nfsd {
    let text = match fs::read_to_string("/proc/fs/nfsd/portlist") {
        Ok(text) => text,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Nfsd::default(),
        Err(error) => {
            return Nfsd {
                error: Some(error),
                ..Nfsd::default()
            }
        }
    };
    let listener = |line: &str| {
        let (transport, port) = line.split_once(' ')?;
        Some((transport.into(), port.parse().ok()?))
    };
    let ours = fs::metadata("/proc/self/ns/net")
        .map(|file| file.ino())
        .ok();
    let waiting = connections::read(module).ok().map(|rows| {
        rows.iter()
            .filter(|row| row.is_listener() && row.get("state") == "waiting")
            .filter(|row| row.number("netns") == ours)
            .map(|row| row.text("local"))
            .collect()
    });
    Nfsd {
        listeners: text.lines().filter_map(listener).collect(),
        waiting,
        error: None,
    }
}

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
