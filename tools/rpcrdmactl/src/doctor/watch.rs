// SPDX-License-Identifier: GPL-2.0

//! Watches a mount at work for some seconds.

use super::{health, probe, rpc};
use crate::{
    adapters,
    connections::{self, Row},
    module::Module,
};
use std::{
    io,
    net::{SocketAddr, TcpStream},
    thread,
    time::{Duration, Instant},
};

/// The pause between two NULL calls.
const PAUSE: Duration = Duration::from_millis(70);
const HANDSHAKES: usize = 3;

/// NULL calls over TCP. One needs a free nfsd thread and nothing else, while a handshake needs none.
pub struct Nulls {
    pub handshake: Duration,
    /// The quickest first.
    pub times: Vec<Duration>,
}

pub struct Watched {
    /// The mount's connections, with what they have counted meanwhile.
    pub rows: Vec<Row>,
    pub seconds: f64,
    pub nulls: io::Result<Nulls>,
    /// The port, the name and the rise of each of the adapters' counters that has risen.
    pub counters: Vec<(String, String, u64)>,
}

fn time_nulls(server: SocketAddr, deadline: Instant) -> io::Result<Nulls> {
    let left = || {
        deadline
            .saturating_duration_since(Instant::now())
            .max(PAUSE)
    };
    let mut handshakes = Vec::new();
    let stream = loop {
        let began = Instant::now();
        let stream = TcpStream::connect_timeout(&server, left())?;
        handshakes.push(began.elapsed());
        if handshakes.len() == HANDSHAKES {
            break stream;
        }
    };
    handshakes.sort();
    let (mut channel, mut times) = (rpc::over_tcp(&stream), Vec::new());
    while times.is_empty() || Instant::now() < deadline {
        stream.set_read_timeout(Some(left()))?;
        let began = Instant::now();
        // Any reply will do, even that the server lacks this version.
        let reply = rpc::call(&mut channel, [rpc::NFS, 3, 0], &[]);
        times.push(began.elapsed());
        match reply {
            Ok(_) => thread::sleep(PAUSE),
            Err(error) if rpc::is_silence(&error) => break,
            Err(error) => return Err(error),
        }
    }
    times.sort();
    Ok(Nulls {
        handshake: handshakes[HANDSHAKES / 2],
        times,
    })
}

/// `rows` are the mount's connections.
pub fn watch(rows: &[Row], mut server: SocketAddr, time: Duration) -> Watched {
    let read = || connections::of_mounts(&Module::loaded()).unwrap_or_default();
    let mut before = read();
    before.retain(|row| rows.iter().any(|ours| ours.get("id") == row.get("id")));
    let began = Instant::now();
    let ports = adapters::used_by(&before);
    let earlier = Vec::from_iter(ports.iter().map(adapters::Port::counters));
    server.set_port(probe::TCP_PORT);
    let nulls = time_nulls(server, began + time);
    thread::sleep(time.saturating_sub(began.elapsed()));
    let (rows, seconds) = (
        health::read_again(&before, &read()),
        began.elapsed().as_secs_f64(),
    );
    let mut counters = Vec::new();
    for (port, earlier) in ports.iter().zip(earlier) {
        for (name, count) in port.counters() {
            if let Some(rise @ 1..) = earlier.get(&name).and_then(|then| count.checked_sub(*then)) {
                counters.push((format!("{}/{}", port.device, port.number), name, rise));
            }
        }
    }
    Watched {
        rows,
        seconds,
        nulls,
        counters,
    }
}
