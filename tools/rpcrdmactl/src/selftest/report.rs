// SPDX-License-Identifier: GPL-2.0

//! The report and the verdict, as text and as JSON.

use super::{
    counters::Xprt,
    problem::Problem,
    record::{Record, Run},
};
use crate::{
    adapters, cli::Exit, connections::Row, machine, module::Module, table, text::printable,
};
use serde_json::{json, Map, Value};
use std::{
    io::{self, Write},
    path::Path,
};

const CONNECTION_KEYS: [&str; 9] = [
    "peer",
    "state",
    "device",
    "port",
    "inline_send",
    "inline_receive",
    "remote_invalidate",
    "credits",
    "last_error",
];

pub struct Report {
    folder: String,
    module: Module,
    kernel: String,
    adapters: Vec<Value>,
    record: Record,
}

fn counters(run: &Run) -> Value {
    let moved = run.moved();
    json!({
        "calls": moved.total(Xprt::Sends),
        "read_segments": moved.total(Xprt::ReadSegments),
        "write_segments": moved.total(Xprt::WriteSegments),
        "reply_segments": moved.total(Xprt::ReplySegments),
        "bytes_placed": moved.total(Xprt::BytesPlaced),
        "bytes_sent": run.moved_in_status("bytes_sent"),
        "bytes_received": run.moved_in_status("bytes_received"),
        "reconnects": moved.total(Xprt::Connects),
        "broken": run.broken,
        "bad_replies": moved.total(Xprt::BadReplies),
        "bad_xids": moved.total(Xprt::BadXids),
    })
}

fn thresholds(run: &Run) -> Value {
    let sizes = &run.thresholds;
    json!({
        "inline": sizes.inline,
        "page": sizes.page,
        "region": sizes.region,
        "rsize": sizes.rsize,
        "wsize": sizes.wsize,
    })
}

/// An object as `key=value` fields like the status file's, without those that have no value.
fn fields(object: &Value) -> String {
    let field = |(key, value): (&String, &Value)| match value {
        Value::Null => None,
        Value::String(text) if !text.contains([' ', '"']) => Some(format!("{key}={text}")),
        _ => Some(format!("{key}={value}")),
    };
    Vec::from_iter(object.as_object().into_iter().flatten().filter_map(field)).join(" ")
}

fn problem_json(problem: &Problem) -> Value {
    json!({ "cause": problem.cause.name(), "message": problem.message })
}

impl Report {
    pub fn new(folder: &Path, module: Module, mut record: Record) -> Self {
        // The failures come first.
        record
            .problems
            .sort_by_key(|problem| problem.cause.exit() as u8);
        Self {
            folder: folder.to_string_lossy().into(),
            module,
            kernel: machine::kernel(),
            adapters: record
                .run
                .as_ref()
                .map(|run| {
                    adapters::used_by(&run.before.rows)
                        .iter()
                        .map(adapters::describe)
                        .collect()
                })
                .unwrap_or_default(),
            record,
        }
    }

    pub fn exit(&self) -> Exit {
        self.record
            .problems
            .first()
            .map_or(Exit::Fine, |problem| problem.cause.exit())
    }

    fn to_json(&self, run: &Run) -> Value {
        let stage = |stage: &super::record::Stage| json!({ "stage": stage.name, "message": stage.summary, "bytes_written": stage.written, "bytes_verified": stage.verified });
        let mount = &run.mount;
        json!({
            "module": self.module.to_json(),
            "result": match self.exit() {
                Exit::Fine => "ok",
                Exit::Problem | Exit::Critical => "failed",
                Exit::Unknown => "unknown",
            },
            "problems": Vec::from_iter(self.record.problems.iter().map(problem_json)),
            "version": env!("CARGO_PKG_VERSION"),
            "kernel": self.kernel,
            "folder": self.folder,
            "mount": { "source": mount.source, "point": mount.point(), "type": mount.kind, "options": mount.options },
            "adapters": self.adapters,
            "connections": Vec::from_iter(run.after.rows.iter().map(|row| &row.0)),
            "thresholds": thresholds(run),
            "stages": Vec::from_iter(run.stages.iter().map(stage)),
            "counters": counters(run),
        })
    }

    fn facts(&self, run: &Run) -> Vec<(&'static str, String)> {
        let mount = &run.mount;
        let mut facts = vec![
            ("rpcrdmactl", env!("CARGO_PKG_VERSION").into()),
            ("kernel", self.kernel.clone()),
            ("module", self.module.to_string()),
            ("folder", self.folder.clone()),
            ("mount", format!("{} on {}", mount.source, mount.point())),
            ("options", mount.options.clone()),
        ];
        facts.extend(
            self.adapters
                .iter()
                .map(|adapter| ("adapter", fields(adapter))),
        );
        let chosen = |row: &Row| {
            Map::from_iter(CONNECTION_KEYS.map(|key| (key.into(), row.get(key).clone())))
        };
        facts.extend(
            run.after
                .rows
                .iter()
                .map(|row| ("connection", fields(&chosen(row).into()))),
        );
        if run.before.rows.is_empty() {
            let why = match self.module {
                Module::Rust { .. } => {
                    "its lines in the status file, which only root may read, were not found"
                }
                _ => "the C module does not show them",
            };
            let words = format!(
                "the negotiated values are unknown: {why}. The likely inline thresholds were \
                 tried, and every adapter of this host is listed."
            );
            facts.push(("connection", words));
        }
        facts.push(("thresholds", fields(&thresholds(run))));
        facts.push(("counters", fields(&counters(run))));
        facts
    }

    fn verdict(&self, run: &Run) -> Vec<(&'static str, String)> {
        let lead = |problem: &Problem| match problem.cause.exit() {
            Exit::Unknown => "UNKNOWN: ",
            _ => "FAILED: ",
        };
        let problems = self.record.problems.iter();
        let mut lines = Vec::from_iter(
            problems.map(|problem| (lead(problem), format!("{}.", problem.message))),
        );
        if lines.is_empty() {
            let (written, verified) = run.bytes();
            let [written, verified] = [written, verified].map(|bytes| table::bytes(bytes as f64));
            lines.push((
                "PASSED: ",
                format!("{written} written and {verified} read back over RDMA, every byte exact."),
            ));
        }
        if matches!(self.module, Module::C { .. }) {
            lines.push((
                "Note: ",
                "the C module carries this mount, so the Rust one was not tested.".into(),
            ));
        }
        lines
    }

    fn render(&self, run: &Run, width: usize) -> String {
        let line = |lead: String, text: &str| table::wrap(&lead, &printable(text), width) + "\n";
        let mut text = String::new();
        for (label, value) in self.facts(run) {
            text += &line(format!("{label:12}"), &value);
        }
        text.push('\n');
        for stage in &run.stages {
            text += &line(format!("ok {:9}", stage.name), &stage.summary);
        }
        text.push('\n');
        for (lead, words) in self.verdict(run) {
            text += &line(lead.into(), &words);
        }
        text
    }

    /// A test that never began gets only an error.
    pub fn write(&self, out: &mut impl Write, json: bool) -> io::Result<()> {
        let problems = &self.record.problems;
        match (&self.record.run, json) {
            (Some(run), true) => writeln!(out, "{}", self.to_json(run)),
            (Some(run), false) => write!(out, "{}", self.render(run, table::screen().0)),
            (None, true) => {
                let message =
                    Vec::from_iter(problems.iter().map(|problem| &*problem.message)).join("; ");
                let error = problems
                    .first()
                    .map(|first| problem_json(&first.cause.because(message)));
                writeln!(
                    out,
                    "{}",
                    json!({ "module": self.module.to_json(), "error": error })
                )
            }
            (None, false) => problems.iter().try_for_each(|problem| {
                writeln!(io::stderr(), "rpcrdmactl: {}", printable(&problem.message))
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::selftest::problem::Cause;

    fn report(module: Module, causes: &[Cause]) -> Report {
        let problems = causes
            .iter()
            .map(|cause| cause.because(cause.name()))
            .collect();
        Report::new(
            Path::new("/mnt/a\nPASSED: b"),
            module,
            Record {
                problems,
                ..Record::default()
            },
        )
    }

    #[test]
    fn a_failure_outranks_a_doubt() {
        let report = report(Module::Absent, &[Cause::Interrupted, Cause::Reconnected]);
        assert_eq!(report.exit(), Exit::Problem);
        assert_eq!(report.to_json(&Run::default())["result"], "failed");
        assert!(report
            .render(&Run::default(), 80)
            .ends_with("\nFAILED: reconnected.\nUNKNOWN: interrupted.\n"));
    }

    #[test]
    fn a_pass_with_the_c_module_says_so() {
        let text = report(Module::C { version: None }, &[]).render(&Run::default(), 80);
        assert!(
            text.contains("exact.\nNote: the C module carries this mount"),
            "{text}"
        );
    }

    #[test]
    fn outside_text_cannot_forge_a_line_or_drive_the_terminal() {
        let mut report = report(Module::Absent, &[Cause::WrongBytes]);
        report.adapters =
            vec![json!({ "firmware": "1.2\x1b[2J\r", "board": null, "rate": "a \u{9b}" })];
        let text = report.render(&Run::default(), usize::MAX);
        assert!(
            text.contains(r#"adapter     firmware=1.2\u{1b}[2J\r rate="a \u{9b}""#),
            "{text}"
        );
        assert!(!text.contains("\nPASSED"), "{text}");
    }
}
