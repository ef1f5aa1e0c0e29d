// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl selftest`.
//!
//! A call on a hard mount can block for ever, and no handled signal ends it. So `stages` runs on a
//! thread of its own, while this one never touches the mount: it shows progress, watches for
//! signals and stalls, and reports. `plan` and `verdict` do no I/O.

mod counters;
mod data;
mod load;
mod mount;
mod names;
mod pattern;
mod plan;
mod problem;
mod progress;
mod record;
mod report;
mod scratch;
mod signals;
mod stages;
mod transport;
mod verdict;

use crate::{
    cli::{Exit, Trial},
    module::Module,
};
use problem::{Cause, Problem};
use progress::{Display, Progress};
use record::Shared;
use report::Report;
use signals::Signals;
use std::{
    io::{self, Write},
    sync::{
        mpsc::{self, Receiver, RecvTimeoutError},
        Arc,
    },
    thread,
    time::{Duration, Instant},
};

const TICK: Duration = Duration::from_millis(100);
/// After a signal, how long one step of the clean-up may go unanswered.
const PATIENCE_AFTER_SIGNAL: Duration = Duration::from_secs(10);

/// Waits for the stages to end. Gives what cut them short, if they cannot have recorded it.
fn supervise(
    progress: &Progress,
    stages: &Receiver<&'static str>,
    signals: &Signals,
    mut timeout: Duration,
) -> Option<Problem> {
    let mut display = Display::new();
    let (mut steps, mut silence) = (0, Duration::ZERO);
    loop {
        let began = Instant::now();
        match stages.recv_timeout(TICK) {
            Ok(stage) => display.begin(stage),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        if signals.caught().is_some() {
            progress.stop();
            timeout = timeout.min(PATIENCE_AFTER_SIGNAL);
        }
        // A much longer tick means that we were suspended, which is not the mount's silence.
        silence += began.elapsed().min(2 * TICK);
        if progress.steps() != steps {
            (steps, silence) = (progress.steps(), Duration::ZERO);
        }
        if silence > timeout {
            progress.stop();
            return Some(Cause::Stalled.because(format!(
                "the mount gave no answer for {} s, in the stage \"{}\"",
                timeout.as_secs_f64(),
                display.stage()
            )));
        }
        display.update(progress, silence);
    }
}

pub fn run(out: &mut impl Write, json: bool, trial: Trial) -> (Exit, io::Result<()>) {
    let signals = Signals::catch();
    let (folder, timeout) = (trial.folder.clone(), trial.timeout);
    let shared = Arc::new(Shared::default());
    let (announce, announced) = mpsc::channel();
    let worker = thread::spawn({
        let shared = shared.clone();
        move || stages::run(&trial, &shared, &announce)
    });
    let stall = supervise(&shared.progress, &announced, &signals, timeout);
    if stall.is_none() {
        // A panic must not pass for a success.
        worker.join().expect("the stages ended in a panic");
    }
    let mut record = shared.record().clone();
    record.problems.extend(stall);
    record.finish();
    let report = Report::new(&folder, Module::loaded(), record);
    let written = report.write(out, json);
    if let Some(signal) = signals.caught() {
        let _ = out.flush();
        signals::die_of(signal);
    }
    (report.exit(), written)
}
