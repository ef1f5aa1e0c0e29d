// SPDX-License-Identifier: GPL-2.0

//! What the checks found, as text and as JSON.

use crate::{cli::Exit, module::Module, table::wrap};
use serde_json::{json, Value};

/// What stopped the walk.
#[derive(Debug)]
pub struct Problem {
    pub check: &'static str,
    /// A name for programs, listed in the man page.
    pub cause: &'static str,
    pub message: String,
    pub fix: String,
    pub exit: Exit,
}

impl Problem {
    pub fn new(
        check: &'static str,
        cause: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            check,
            cause,
            message: message.into(),
            fix: fix.into(),
            exit: Exit::Problem,
        }
    }

    /// Marks a problem that hinders only this program, and not the kernel's NFS.
    pub fn inconclusive(self) -> Self {
        Self {
            exit: Exit::Unknown,
            ..self
        }
    }

    /// For a problem that another follows.
    pub fn into_finding(self) -> (&'static str, &'static str, String) {
        (self.check, self.result(), self.message)
    }

    fn result(&self) -> &'static str {
        match self.exit {
            Exit::Unknown => "unknown",
            _ => "failed",
        }
    }
}

/// The checks that let the walk go on: each one's name, result and message.
#[derive(Debug, Default)]
pub struct Findings(pub Vec<(&'static str, &'static str, String)>);

impl Findings {
    pub fn ok(&mut self, check: &'static str, message: impl Into<String>) {
        self.0.push((check, "ok", message.into()));
    }

    pub fn warn(&mut self, check: &'static str, message: impl Into<String>) {
        self.0.push((check, "warning", message.into()));
    }

    fn all<'a>(
        &'a self,
        problem: Option<&'a Problem>,
    ) -> impl Iterator<Item = (&'a str, &'a str, &'a String)> {
        let passed = self
            .0
            .iter()
            .map(|(check, result, message)| (*check, *result, message));
        passed.chain(problem.map(|last| (last.check, last.result(), &last.message)))
    }

    pub fn render(&self, problem: Option<&Problem>, width: usize) -> String {
        let mut text = String::new();
        for (check, result, message) in self.all(problem) {
            text += &(wrap(&format!("{result:8}{check:9}"), message, width) + "\n");
        }
        let verdict = problem.map_or("No problem found.".into(), |last| {
            wrap("Fix: ", &last.fix, width)
        });
        format!("{text}\n{verdict}\n")
    }

    pub fn to_json(&self, module: &Module, problem: Option<&Problem>) -> Value {
        let checks = self.all(problem).map(|(check, result, message)| json!({ "check": check, "result": result, "message": message }));
        json!({
            "module": module.to_json(),
            "result": problem.map_or("ok", Problem::result),
            "checks": Vec::from_iter(checks),
            "problem": problem.map(|last| json!({
                "check": last.check,
                "cause": last.cause,
                "message": last.message,
                "fix": last.fix,
            })),
        })
    }
}
