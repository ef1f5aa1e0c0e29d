// SPDX-License-Identifier: GPL-2.0

//! What the checks found, as text and as JSON.

use crate::{cli::Exit, module::Module, table::wrap, text::printable};
use serde_json::{json, Value};

/// Something that is wrong, or that kept a check from finishing.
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

    fn to_json(&self) -> Value {
        json!({ "check": self.check, "cause": self.cause, "message": self.message, "fix": self.fix })
    }

    fn result(&self) -> &'static str {
        match self.exit {
            Exit::Unknown => "unknown",
            _ => "failed",
        }
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    /// Each one's name, result and message.
    pub checks: Vec<(&'static str, &'static str, String)>,
    pub problems: Vec<Problem>,
}

impl Findings {
    pub fn ok(&mut self, check: &'static str, message: impl Into<String>) {
        self.checks.push((check, "ok", message.into()));
    }

    pub fn warn(&mut self, check: &'static str, message: impl Into<String>) {
        self.checks.push((check, "warning", message.into()));
    }

    pub fn fail(&mut self, problem: Problem) {
        self.checks
            .push((problem.check, problem.result(), problem.message.clone()));
        self.problems.push(problem);
    }

    /// Notes the problem if there is one, so that what does not depend on that check can go on.
    pub fn note<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.fail(problem)).ok()
    }

    /// The first problem that is certain, or else the first.
    pub fn verdict(&self) -> Option<&Problem> {
        self.problems
            .iter()
            .min_by_key(|problem| problem.exit != Exit::Problem)
    }

    pub fn render(&self, width: usize) -> String {
        let mut lines = Vec::from_iter(self.checks.iter().map(|(check, result, message)| {
            wrap(&format!("{result:8}{check:9}"), &printable(message), width)
        }));
        lines.push(String::new());
        for Problem { fix, .. } in &self.problems {
            let fix = wrap("Fix: ", &printable(fix), width);
            if !lines.contains(&fix) {
                lines.push(fix);
            }
        }
        if self.problems.is_empty() {
            lines.push("No problem found.".into());
        }
        lines.join("\n") + "\n"
    }

    pub fn to_json(&self, module: &Module) -> Value {
        let checks = self.checks.iter().map(|(check, result, message)| json!({ "check": check, "result": result, "message": message }));
        json!({
            "module": module.to_json(),
            "result": self.verdict().map_or("ok", Problem::result),
            "checks": Vec::from_iter(checks),
            "problem": self.verdict().map(Problem::to_json),
            "problems": Vec::from_iter(self.problems.iter().map(Problem::to_json)),
        })
    }
}
