// SPDX-License-Identifier: GPL-2.0

//! Finds out whether mounts work.

use super::{
    errand::{Answer, Errand},
    finding::{Findings, Problem},
    STUCK_MS,
};
use crate::{
    connections::{self, Row},
    figures,
    module::Module,
    snapshot::Group,
    table,
};
use std::time::{Duration, Instant};

/// A reconnect or a move to another rail may hold calls up so long without counting as an outage.
const RECONNECT_MS: u64 = 4000;

/// Mounts that have been asked.
pub struct Survey(Vec<(Group, Option<Errand>)>);

fn is_down(row: &Row) -> bool {
    row.get("state") == "connecting" || row.get("state") == "disconnected"
}

fn is_stuck(row: &Row) -> bool {
    row.count("oldest_call_ms") >= if is_down(row) { RECONNECT_MS } else { STUCK_MS }
}

/// The mount's connections now, each with only what it has counted since `earlier`.
pub fn read_again(earlier: &[Row], now: &[Row]) -> Vec<Row> {
    let again = |then: &Row| {
        Some(figures::since(
            now.iter().find(|row| row.get("id") == then.get("id"))?,
            Some(then),
        ))
    };
    earlier.iter().filter_map(again).collect()
}

/// Returns whether the mount is known to work. `rows` are from [`read_again`], and `answer` is to
/// a statfs, if the mount was asked.
fn judge(
    found: &mut Findings,
    name: &str,
    rows: &[Row],
    answer: Option<&Answer>,
) -> Result<bool, Problem> {
    let total = figures::sum(rows);
    let is_silent = matches!(answer, Some(Answer::Silent(_)));
    let waited = table::age(match answer {
        Some(Answer::Silent(time)) => time.as_secs().max(total.count("oldest_call_ms") / 1000),
        _ => total.count("oldest_call_ms") / 1000,
    });
    let server = rows
        .first()
        .and_then(|row| row.host("server"))
        .map_or("SERVER".into(), |host| host.to_string());
    let ask =
        format!("Run `rpcrdmactl doctor {server}` here, and `rpcrdmactl doctor` on the server.");
    let problem = |cause, message: String, fix: &str| {
        Err(Problem::new(
            "mount",
            cause,
            format!("{name}: {message}"),
            fix,
        ))
    };
    let unchecked = |why: &str| {
        problem(
            "mount-unchecked",
            why.into(),
            "Try it as a user who may use it: `stat -f`.",
        )
        .map_err(Problem::inconclusive)
    };
    let why = |row: &Row| {
        row.get("last_error")
            .as_str()
            .map_or(String::new(), |why| format!(": {why}"))
    };
    let has_failed = matches!(answer, Some(Answer::Failed(_)));
    let is_needed = |row: &Row| {
        is_stuck(row)
            || is_silent && row.count("oldest_call_ms") > 0
            || has_failed && row.count("failed_connects") > 0
    };

    if let Some(row) = rows.iter().find(|row| is_down(row) && is_needed(row)) {
        return problem(
            "connection-down",
            format!(
                "the connection to {} is down, and calls have waited {waited}{}",
                row.text("peer"),
                why(row)
            ),
            &ask,
        );
    }
    match answer {
        Some(Answer::Failed(error)) => problem("mount-error", format!("statfs failed: {error}"), "Check the server's exports and its log. A stale mount must be unmounted and mounted again."),
        _ if rows.iter().any(is_stuck) || is_silent && total.count("receives") == 0 => problem("no-answer", format!("the server has not answered a call for {waited}"), &ask),
        Some(Answer::Silent(_)) => {
            found.warn("mount", format!("{name}: replies arrive, but statfs has had none for {waited}"));
            Ok(false)
        }
        Some(Answer::Done(_)) => Ok(true),
        Some(Answer::Unable(why)) => unchecked(&format!("it could not be asked: {why}")),
        None if rows.is_empty() => unchecked("it was not asked, and its connections cannot be seen"),
        None => match rows.iter().find(|row| is_down(row) && !why(row).is_empty()) {
            Some(row) => {
                found.warn("mount", format!("{name}: the connection to {} is down{}", row.text("peer"), why(row)));
                Ok(false)
            }
            None => Ok(true),
        },
    }
}

impl Survey {
    /// Asks each file system once, unless its calls are known to be stuck.
    pub fn start(groups: &[Group], may_ask: bool) -> Self {
        let mut asked: Vec<(Group, Option<Errand>)> = Vec::new();
        for group in groups {
            let may_ask = may_ask && !group.rows.iter().any(is_stuck);
            if group.mounts.is_empty() {
                asked.push((group.clone(), None));
            }
            for (index, mount) in group.mounts.iter().enumerate() {
                if group.mounts[..index]
                    .iter()
                    .all(|other| other.device != mount.device)
                {
                    let alone = Group {
                        mounts: vec![mount.clone()],
                        rows: group.rows.clone(),
                    };
                    asked.push((
                        alone,
                        may_ask
                            .then(|| Errand::start("stat", &["-f".as_ref(), mount.path.as_ref()])),
                    ));
                }
            }
        }
        Self(asked)
    }

    /// Waits up to `time` for the answers.
    pub fn finish(self, found: &mut Findings, time: Duration) {
        let deadline = Instant::now() + time;
        // The questions that have no answer must still be under way when the status is read.
        let mut asked = self.0;
        let answers = Vec::from_iter(
            asked
                .iter_mut()
                .map(|(_, question)| Some(question.as_mut()?.wait(deadline))),
        );
        let now = connections::of_mounts(&Module::loaded()).unwrap_or_default();
        let mut working = Vec::new();
        for ((group, _), answer) in asked.iter().zip(&answers) {
            let name = group
                .mounts
                .first()
                .map_or(group.server(), |mount| mount.point());
            let judged = judge(
                found,
                &name,
                &read_again(&group.rows, &now),
                answer.as_ref(),
            );
            if found.note(judged) == Some(true) {
                working.push((name, answer.is_some()));
            }
        }
        match &working[..] {
            [] => {}
            [(name, true)] => found.ok("mount", format!("{name} answers")),
            [(name, false)] => found.ok("mount", format!("{name} has no call stuck")),
            all if all.iter().all(|(_, has_answered)| *has_answered) => {
                found.ok("mount", format!("{} mounts answer", all.len()))
            }
            all => found.ok("mount", format!("{} mounts have no call stuck", all.len())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Answer::*;

    #[test]
    fn a_mount_is_judged_by_its_answer_and_its_connections() {
        let silent = || Some(Silent(Duration::from_secs(5)));
        let done = || Some(Done(String::new()));
        for (lines, answer, expected) in [
            (
                "state=connected oldest_call_ms=59999\nstate=idle",
                done(),
                "works",
            ),
            (
                "state=connected\nstate=disconnected last_error=lost",
                done(),
                "works",
            ),
            (
                "state=connected\nstate=connecting oldest_call_ms=4000",
                done(),
                "connection-down",
            ),
            (
                "state=connected oldest_call_ms=60000 receives=9",
                done(),
                "no-answer",
            ),
            (
                "state=connecting oldest_call_ms=900",
                silent(),
                "connection-down",
            ),
            (
                "state=connected oldest_call_ms=5000 receives=0",
                silent(),
                "no-answer",
            ),
            (
                "state=connected oldest_call_ms=5000 receives=9",
                silent(),
                "warning",
            ),
            ("", silent(), "no-answer"),
            (
                "state=connected",
                Some(Failed("Stale file handle".into())),
                "mount-error",
            ),
            (
                "state=disconnected failed_connects=2",
                Some(Failed("timed out".into())),
                "connection-down",
            ),
            ("state=disconnected last_error=lost", None, "warning"),
            ("state=idle last_error=lost", None, "works"),
            ("", None, "mount-unchecked"),
            (
                "state=connected",
                Some(Unable("denied".into())),
                "mount-unchecked",
            ),
        ] {
            let verdict = match judge(
                &mut Findings::default(),
                "/data",
                &connections::parse(lines),
                answer.as_ref(),
            ) {
                Ok(true) => "works",
                Ok(false) => "warning",
                Err(problem) => problem.cause,
            };
            assert_eq!(verdict, expected, "{lines}, {answer:?}");
        }
    }
}
