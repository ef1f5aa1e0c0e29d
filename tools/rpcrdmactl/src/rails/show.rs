// SPDX-License-Identifier: GPL-2.0

//! The rails, for people and as JSON.

use super::{
    expand,
    file::File,
    live::{self, Listed},
};
use crate::{
    connections::Row,
    module::Module,
    refusal::Result,
    table::{self, Column, Column::Left, Column::Right},
};
use serde_json::json;
use std::path::Path;

const COLUMNS: [Column<Row>; 6] = [
    Left("SERVER", |row| row.text("server")),
    Left("RAIL", |row| row.text("rail")),
    Left("STATE", |row| {
        let marks = ["standby", "drained"]
            .into_iter()
            .filter(|mark| row.number(mark) == Some(1));
        marks.fold(row.text("state"), |text, mark| format!("{text},{mark}"))
    }),
    Left("DEVICE", |row| row.pair("device", "port")),
    Right("CONNS", |row| row.text("connections")),
    Right("FAILS", |row| row.text("failures")),
];

fn remarks(row: &Row) -> Vec<String> {
    let held = row.number("held_ms").filter(|millis| *millis > 0);
    let held = held.map(|millis| format!("held out for {}", table::age(millis.div_ceil(1000))));
    held.into_iter().chain(row.last_error()).collect()
}

/// The table of the rails' states, after an empty line, unless there are none.
pub fn states(rows: &[Row], width: usize) -> String {
    table::section(&COLUMNS, rows, remarks, width)
}

fn list(heading: &str, lines: &[String]) -> String {
    let start = format!(
        "{heading}:{}\n",
        if lines.is_empty() { " nothing" } else { "" }
    );
    lines.iter().fold(start, |text, line| {
        format!("{text}  {}\n", line.escape_debug())
    })
}

pub fn report(path: &Path, module: &Module, json: bool) -> Result<String> {
    let (lines, rows) = match module {
        Module::Absent => (None, Vec::new()),
        _ => (
            Some(Vec::from_iter(live::lines()?.iter().map(Listed::to_string))),
            live::states()?,
        ),
    };
    let file = File::read(path)?;
    let saved = file
        .lines()
        .map(|(_, line)| Vec::from_iter(expand::words(line)).join(" "));
    let saved = Vec::from_iter(saved);
    if json {
        let rails = Vec::from_iter(rows.iter().map(|row| &row.0));
        let report =
            json!({ "module": module.to_json(), "lines": lines, "saved": saved, "rails": rails });
        return Ok(format!("{report}\n"));
    }
    let lines = lines.map_or(format!("{module}.\n"), |lines| list("In effect", &lines));
    let saved = list(&format!("Saved in {}", path.display()), &saved);
    Ok(lines + &saved + &states(&rows, table::screen().0))
}
