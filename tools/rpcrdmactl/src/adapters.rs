// SPDX-License-Identifier: GPL-2.0

//! This host's RDMA devices: their ports, and their own counters. Nothing here sends a packet.

use crate::{connections::Row, network::names, text::attribute};
use serde_json::{json, Value};
use std::{
    collections::BTreeMap,
    fmt, fs,
    path::{Path, PathBuf},
    process::Command,
};

const CLASS: &str = "/sys/class/infiniband";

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

    pub fn carries(&self, connection: &Row) -> bool {
        *connection.get("device") == *self.device && *connection.get("port") == self.number
    }

    fn folder(&self) -> PathBuf {
        Path::new(CLASS).join(format!("{}/ports/{}", self.device, self.number))
    }

    /// The standard counters and the driver's own, by name. They count all the port's users.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let folders = ["counters", "hw_counters"].map(|name| self.folder().join(name));
        let files = folders.iter().flat_map(|folder| {
            names(folder)
                .into_iter()
                .map(|name| (folder.join(&name), name))
        });
        files
            .filter_map(|(path, name)| Some((name, attribute(path)?.parse().ok()?)))
            .collect()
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
fn word(path: &Path) -> Option<String> {
    Some(attribute(path)?.rsplit(": ").next()?.into())
}

pub fn ports() -> Vec<Port> {
    let class = Path::new(CLASS);
    let mut ports = Vec::new();
    for device in names(class) {
        let folder = class.join(&device);
        let is_iwarp = word(&folder.join("node_type")).as_deref() == Some("RNIC");
        for number in names(&folder.join("ports"))
            .iter()
            .filter_map(|name| name.parse().ok())
        {
            let read = |name| word(&folder.join(format!("ports/{number}/{name}")));
            ports.push(Port {
                device: device.clone(),
                number,
                state: read("state").unwrap_or("UNKNOWN".into()),
                fabric: match read("link_layer").as_deref() {
                    _ if is_iwarp => Fabric::Iwarp,
                    Some("InfiniBand") => Fabric::InfiniBand,
                    _ => Fabric::Roce,
                },
                interface: read("gid_attrs/ndevs/0").or_else(|| word(&folder.join("parent"))),
            });
        }
    }
    ports
}

pub fn describe(port: &Port) -> Value {
    let folder = Path::new(CLASS).join(&port.device);
    let read = |name: &str| attribute(folder.join(name));
    let driver = fs::read_link(folder.join("device/driver")).ok();
    let mtu = |name| {
        attribute(format!("/sys/class/net/{name}/mtu"))?
            .parse::<u64>()
            .ok()
    };
    json!({
        "device": port.device,
        "port": port.number,
        "fabric": match port.fabric {
            Fabric::InfiniBand => "InfiniBand",
            Fabric::Roce => "RoCE",
            Fabric::Iwarp => "iWARP",
        },
        "state": port.state,
        "firmware": read("fw_ver"),
        "driver": driver.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy()),
        "model": read("hca_type"),
        "board": read("board_id"),
        "pci_id": read("device/vendor").zip(read("device/device")).map(|(vendor, device)| format!("{vendor}:{device}")),
        "rate": read(&format!("ports/{}/rate", port.number)),
        "interface": port.interface,
        "mtu": port.interface.as_ref().and_then(mtu),
    })
}

/// The ports that these connections use. Without any connections to go by, all of the host's.
pub fn used_by(rows: &[Row]) -> Vec<Port> {
    let is_used = |port: &Port| rows.is_empty() || rows.iter().any(|row| port.carries(row));
    ports().into_iter().filter(is_used).collect()
}

/// The ports whose queue pair for connection management (GSI) has failed.
pub fn with_failed_manager(ports: &[Port]) -> Vec<&Port> {
    let output = Command::new("rdma")
        .args(["-j", "resource", "show", "qp", "type", "GSI"])
        .output();
    let pairs = output
        .ok()
        .and_then(|output| serde_json::from_slice(&output.stdout).ok());
    let pairs: Vec<Value> = pairs.unwrap_or_default();
    let has_failed = |port: &&Port| {
        pairs.iter().any(|pair| {
            pair["ifname"] == *port.device && pair["port"] == port.number && pair["state"] == "ERR"
        })
    };
    ports.iter().filter(has_failed).collect()
}
