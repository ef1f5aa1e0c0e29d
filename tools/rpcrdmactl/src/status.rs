// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl status`.

use crate::{
    cli::Exit,
    connections::{self, Row},
    module::Module,
    rails,
    table::{self, Column, Column::Left, Column::Right},
};
use serde_json::json;
use std::io::{self, Write};

fn bytes(row: &Row, key: &str) -> String {
    row.number(key)
        .map_or("-".into(), |amount| table::bytes(amount as f64))
}

const CONNECTIONS: [Column<Row>; 11] = [
    Left("ROLE", |row| row.text("role")),
    Left("STATE", |row| row.text("state")),
    Left("PEER", |row| row.text("peer")),
    Left("DEVICE", |row| row.pair("device", "port")),
    Right("AGE", |row| {
        row.number("age").map_or("-".into(), table::age)
    }),
    Right("CALLS", |row| row.pair("in_flight", "credits")),
    Right("SENT", |row| bytes(row, "bytes_sent")),
    Right("RCVD", |row| bytes(row, "bytes_received")),
    Right("INLINE", |row| row.pair("inline_send", "inline_receive")),
    Left("RINV", |row| match row.number("remote_invalidate") {
        Some(0) => "no".into(),
        Some(_) => "yes".into(),
        None => "-".into(),
    }),
    Left("LOCAL", |row| row.text("local")),
];

const LISTENERS: [Column<Row>; 5] = [
    Left("LISTENER", |row| row.text("local")),
    Left("STATE", |row| row.text("state")),
    Left("DEVICE", |row| row.pair("device", "port")),
    Right("ACCEPTED", |row| row.text("accepted")),
    Right("REFUSED", |row| row.text("refused")),
];

/// A connection's rail, and what has gone wrong on it or on a listener.
fn remarks(row: &Row) -> Vec<String> {
    let rail = row.get("rail").as_str();
    let mut parts =
        Vec::from_iter(rail.map(|rail| format!("rail {rail} of {}", row.text("server"))));
    for (key, name) in [
        ("reconnects", "reconnects"),
        ("moves", "moves"),
        ("bad_messages", "bad messages"),
    ] {
        if let Some(count @ 1..) = row.number(key) {
            parts.push(format!("{name}: {count}"));
        }
    }
    parts.extend(row.last_error());
    parts
}

fn render(rows: Vec<Row>, verbose: bool, width: usize) -> String {
    if rows.is_empty() {
        return "\nNo connections and no listeners.\n".into();
    }
    let mut text = String::new();
    if verbose {
        let wide = rows
            .iter()
            .flat_map(|row| row.0.keys())
            .map(String::len)
            .max()
            .unwrap_or(0);
        for row in &rows {
            text.push('\n');
            text.extend(
                row.0
                    .keys()
                    .map(|key| format!("{key:wide$}  {}\n", row.text(key))),
            );
        }
        return text;
    }
    let (listeners, others): (Vec<_>, Vec<_>) = rows.into_iter().partition(Row::is_listener);
    for (columns, rows) in [(&CONNECTIONS[..], others), (&LISTENERS, listeners)] {
        text += &table::section(columns, &rows, remarks, width);
    }
    text
}

pub fn run(out: &mut impl Write, json: bool, verbose: bool) -> (Exit, io::Result<()>) {
    let module = Module::loaded();
    let (states, width) = (rails::live::states().unwrap_or_default(), table::screen().0);
    let written = match connections::read(&module) {
        Ok(rows) if json => {
            let (listeners, others): (Vec<_>, Vec<_>) =
                rows.iter().partition(|row| row.is_listener());
            let [listeners, others] =
                [listeners, others].map(|rows| Vec::from_iter(rows.into_iter().map(|row| &row.0)));
            let rails = Vec::from_iter(states.iter().map(|row| &row.0));
            writeln!(
                out,
                "{}",
                json!({ "module": module.to_json(), "connections": others, "listeners": listeners, "rails": rails })
            )
        }
        Ok(rows) => write!(
            out,
            "{module}\n{}{}",
            render(rows, verbose, width),
            rails::show::states(&states, width)
        ),
        Err(why) => {
            let heading = if json {
                Ok(())
            } else {
                writeln!(out, "{module}")
            };
            let (exit, written) = why.report(out, json, &module);
            return (exit, heading.and(written));
        }
    };
    (Exit::Fine, written)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "role=listener state=listening local=[::]:20049 peer=- device=- port=-
role=client state=connected local=192.0.2.2:41372 peer=192.168.100.101:20049 device=mlx5_0 port=1 \
inline_send=5120 inline_receive=4096 remote_invalidate=1 credits=128 in_flight=3 age=7300 \
bytes_sent=2048 bytes_received=3145728 bad_messages=0 reconnects=2 last_error=\"the port is down\" \
novel=9";

    #[test]
    fn the_table_fits_and_shows_trouble() {
        let expected = "
ROLE   STATE     PEER                  DEVICE   AGE CALLS SENT RCVD    INLINE
client connected 192.168.100.101:20049 mlx5_0/1  2h 3/128 2.0K 3.0M 5120/4096
  reconnects: 2; last error: the port is down

LISTENER   STATE     DEVICE ACCEPTED REFUSED
[::]:20049 listening -             -       -
";
        assert_eq!(render(connections::parse(FILE), false, 80), expected);
    }

    #[test]
    fn verbose_shows_even_unknown_keys() {
        let text = render(connections::parse(FILE), true, 80);
        assert!(text.contains("\nnovel              9\n"), "{text}");
    }
}
