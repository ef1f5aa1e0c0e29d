// SPDX-License-Identifier: GPL-2.0

//! This host's addresses on RDMA interfaces, and its routes from them. Nothing here sends a packet.

use if_addrs::IfAddr;
use std::{fs, net::IpAddr, path::Path, process::Command};

/// A port's first entries of its table of GIDs that are looked at. It fills from the start.
const GIDS: usize = 64;

/// An address of an interface that has an RDMA device.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub device: String,
    pub interface: String,
    pub address: IpAddr,
    pub prefix: u8,
}

/// A prefix that is longer than the addresses stands for the one address.
pub fn is_in_subnet(address: IpAddr, subnet: IpAddr, prefix: u32) -> bool {
    let common = match (address, subnet) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return false,
    };
    common >= prefix || address == subnet
}

impl Adapter {
    pub fn is_on_link(&self, other: IpAddr) -> bool {
        is_in_subnet(other, self.address, self.prefix.into())
    }

    /// The subnet's own address, and some of its hosts'.
    pub fn subnet(&self) -> (IpAddr, impl Iterator<Item = IpAddr> + '_) {
        let nth = |index: u32| match self.address {
            IpAddr::V4(own) => {
                let hosts = u32::MAX.checked_shr(self.prefix.into()).unwrap_or(0);
                IpAddr::V4((own.to_bits() & !hosts | index & hosts).into())
            }
            IpAddr::V6(own) => {
                let hosts = u128::MAX.checked_shr(self.prefix.into()).unwrap_or(0);
                IpAddr::V6((own.to_bits() & !hosts | u128::from(index) & hosts).into())
            }
        };
        (nth(0), (1..64).map(nth))
    }

    /// Whether what is sent from this address to `destination` leaves through this interface.
    pub fn routes_to(&self, destination: IpAddr) -> bool {
        let [to, from] = [destination, self.address].map(|address| address.to_string());
        let output = Command::new("ip")
            .args(["-json", "route", "get", &to, "from", &from])
            .output();
        let routes = output
            .ok()
            .and_then(|output| serde_json::from_slice(&output.stdout).ok());
        routes.is_some_and(|routes: serde_json::Value| routes[0]["dev"] == *self.interface)
    }
}

/// The names in a folder, in order.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// Hardware has its interfaces below it, a soft device names its parent, and RoCE's GIDs name the
/// VLANs and bonds too.
fn interfaces(device: &Path) -> Vec<String> {
    let ports = names(&device.join("ports"));
    let gids = ports.iter().flat_map(|port| {
        (0..GIDS).map(move |index| device.join(format!("ports/{port}/gid_attrs/ndevs/{index}")))
    });
    let named = gids
        .chain([device.join("parent")])
        .filter_map(|path| fs::read_to_string(path).ok());
    named
        .map(|name| name.trim().into())
        .chain(names(&device.join("device/net")))
        .collect()
}

pub fn adapters() -> Vec<Adapter> {
    let class = Path::new("/sys/class/infiniband");
    let devices = names(class)
        .into_iter()
        .map(|device| (interfaces(&class.join(&device)), device));
    let devices = Vec::from_iter(devices);
    let addresses = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    addresses
        .filter(|found| !(found.ip().is_ipv6() && found.is_link_local()))
        .filter_map(|found| {
            let (_, device) = devices.iter().find(|(own, _)| own.contains(&found.name))?;
            Some(Adapter {
                device: device.clone(),
                address: found.ip(),
                prefix: match &found.addr {
                    IfAddr::V4(v4) => v4.prefixlen,
                    IfAddr::V6(v6) => v6.prefixlen,
                },
                interface: found.name,
            })
        })
        .collect()
}
