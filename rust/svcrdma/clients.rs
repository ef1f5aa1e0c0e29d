// SPDX-License-Identifier: GPL-2.0

//! Each client's totals, which outlast its connections.
//!
//! A connection counts for itself, and its counters are added to its client's when it ends. So calls
//! write to nothing here, and a connection comes here only once it is up.

use crate::{
    endpoint::{
        status::OrDash,
        traffic::Traffic, //
    },
    os::{
        self,
        ages::Ages,
        compat::GFP_TRY,
        procfs::Output, //
    },
    proto::{
        timing::Wait,
        Micros,
        Millis, //
    }, //
};
use core::net::IpAddr;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// With this many clients known, the one that has been gone longest makes way for a new one.
const REMEMBERED: usize = 4096;

/// What the server's calls can wait for.
pub(super) const WAITS: [Wait; 4] = [Wait::Thread, Wait::Memory, Wait::Read, Wait::SendQueue];

/// The figures of a connection. Reading them must not wait.
pub(super) trait Counted: Send + Sync {
    fn id(&self) -> u64;

    fn traffic(&self) -> &Traffic;

    /// Of its unanswered calls. Those that nfsd has are marked.
    fn ages(&self) -> Option<&Arc<Ages>>;

    /// How many calls wait for an nfsd thread.
    fn queued(&self) -> u64;

    /// When its oldest unanswered call arrived.
    fn oldest_call(&self) -> Option<Micros>;
}

/// What some connections have done.
#[derive(Default)]
struct Totals {
    traffic: Traffic,
    connects: u64,
    failures: u64,
}

impl Totals {
    fn add_ended(&mut self, connection: &dyn Counted, has_failed: bool) {
        self.traffic.absorb(connection.traffic());
        self.connects += 1;
        self.failures += u64::from(has_failed);
    }
}

struct Client {
    /// The key of its line.
    serial: u64,
    address: IpAddr,
    ended: KBox<Totals>,
    connections: KVVec<Arc<dyn Counted>>,
    /// When its latest connection ended.
    left_at: Millis,
}

/// A line of the file.
#[derive(Default)]
struct Summary {
    totals: Totals,
    connections: usize,
    queued: u64,
    oldest_call: Option<Micros>,
}

impl Summary {
    fn note_call(&mut self, began: Option<Micros>) {
        self.oldest_call = [self.oldest_call, began].into_iter().flatten().min();
    }

    fn add<'a>(&mut self, ended: &Totals, clients: impl IntoIterator<Item = &'a Client>) {
        self.totals.traffic.absorb(&ended.traffic);
        for connection in clients
            .into_iter()
            .flat_map(|client| client.connections.iter())
        {
            let traffic = &self.totals.traffic;
            traffic.absorb(connection.traffic());
            traffic
                .in_flight
                .add(connection.traffic().in_flight.get() as usize);
            self.connections += 1;
            self.queued += connection.queued();
            self.note_call(connection.oldest_call());
        }
        self.totals.connects = ended.connects + self.connections as u64;
        self.totals.failures = ended.failures;
    }
}

#[derive(Default)]
struct Table {
    /// In the order of their serial numbers, which start at 1.
    clients: KVVec<Client>,
    last_serial: u64,
    /// All connections that have ended, also those of forgotten clients.
    ended: Totals,
    /// Of ended connections whose calls nfsd still has. A client gives up on a call that is stuck,
    /// and on its connection, long before the thread comes free.
    orphans: KVVec<(IpAddr, Arc<Ages>)>,
}

impl Table {
    fn find_or_add(&mut self, address: IpAddr) -> Result<&mut Client> {
        if let Some(index) = self
            .clients
            .iter()
            .position(|client| client.address == address)
        {
            return Ok(&mut self.clients[index]);
        }
        let client = Client {
            serial: self.last_serial + 1,
            address,
            ended: KBox::new(Totals::default(), GFP_TRY)?,
            connections: KVVec::new(),
            left_at: 0,
        };
        if self.clients.len() >= REMEMBERED {
            let gone = self
                .clients
                .iter()
                .filter(|client| client.connections.is_empty());
            if let Some(longest) = gone
                .min_by_key(|client| client.left_at)
                .map(|client| client.serial)
            {
                self.clients.retain(|client| client.serial != longest);
            }
        }
        self.clients.push(client, GFP_TRY)?;
        self.last_serial += 1;
        self.clients.last_mut().ok_or(ENOENT)
    }

    /// The first client whose serial number is not below `from`.
    fn at(&self, from: u64) -> Option<&Client> {
        self.clients
            .get(self.clients.partition_point(|client| client.serial < from))
    }
}

pub(super) struct Clients(Pin<KBox<Mutex<Table>>>);

impl Clients {
    /// The key of the line that has all clients together.
    const ALL: u64 = 0;

    pub(super) fn new() -> Result<Self> {
        Ok(Self(KBox::pin_init(
            new_mutex!(Table::default()),
            GFP_KERNEL,
        )?))
    }

    /// Keeps the connection until [`Clients::leave`].
    pub(super) fn join(&self, address: IpAddr, connection: Arc<dyn Counted>) -> Result {
        let mut table = self.0.lock();
        Ok(table
            .find_or_add(address)?
            .connections
            .push(connection, GFP_TRY)?)
    }

    /// Takes over the counters of a connection that has ended, whether or not it had joined.
    pub(super) fn leave(&self, address: IpAddr, connection: &dyn Counted, has_failed: bool) {
        let mut table = self.0.lock();
        table.ended.add_ended(connection, has_failed);
        table
            .orphans
            .retain(|(_, ages)| ages.oldest_marked().is_some());
        if let Some(ages) = connection
            .ages()
            .filter(|ages| ages.oldest_marked().is_some())
        {
            let _ = table.orphans.push((address, ages.clone()), GFP_TRY);
        }
        if let Ok(client) = table.find_or_add(address) {
            client
                .connections
                .retain(|other| other.id() != connection.id());
            client.ended.add_ended(connection, has_failed);
            client.left_at = os::now();
        }
    }

    /// The lowest key of a line that is not below `from`.
    pub(super) fn seek(&self, from: u64) -> Option<u64> {
        match from {
            Self::ALL => Some(Self::ALL),
            _ => self.0.lock().at(from).map(|client| client.serial),
        }
    }

    pub(super) fn write_line(&self, key: u64, output: &Output<'_>) {
        let mut summary = Summary::default();
        let table = self.0.lock();
        let (address, left_at) = match table.at(key).filter(|client| client.serial == key) {
            Some(client) => {
                summary.add(&client.ended, [client]);
                (
                    Some(client.address),
                    client.connections.is_empty().then_some(client.left_at),
                )
            }
            None if key == Self::ALL => {
                summary.add(&table.ended, table.clients.iter());
                (None, None)
            }
            None => return,
        };
        for (client, ages) in table.orphans.iter() {
            if address.is_none_or(|address| address == *client) {
                summary.note_call(ages.oldest_marked());
            }
        }
        drop(table);
        write!(
            output,
            "client={} connections={} connects={} failures={} gone={} queued={}",
            OrDash(address),
            summary.connections,
            summary.totals.connects,
            summary.totals.failures,
            OrDash(left_at.map(|then| os::now().saturating_sub(then) / 1000)),
            summary.queued
        );
        summary
            .totals
            .traffic
            .write(output, &WAITS, summary.oldest_call);
        writeln!(output);
    }
}
