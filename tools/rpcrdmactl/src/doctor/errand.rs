// SPDX-License-Identifier: GPL-2.0

//! Has another process do what may never return, such as a call on a dead mount. A thread that
//! sleeps in the kernel could keep this one from ending.

use std::{
    ffi::OsStr,
    io::{self, Read},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// With what it printed, which must fit a pipe.
    Done(String),
    /// With the error that it met.
    Failed(String),
    /// With how long it was waited for.
    Silent(Duration),
    /// It could not be run, or was not allowed to look.
    Unable(String),
}

/// Dropping it kills the process, and does not wait for that.
pub struct Errand {
    child: io::Result<Child>,
    began: Instant,
}

fn text(pipe: Option<impl Read>) -> String {
    pipe.and_then(|pipe| io::read_to_string(pipe).ok())
        .unwrap_or_default()
}

impl Errand {
    /// `program` is one of coreutils, whose messages end in the error.
    pub fn start(program: &str, arguments: &[&OsStr]) -> Self {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().current_dir("/");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Self {
            child: command.spawn(),
            began: Instant::now(),
        }
    }

    pub fn wait(&mut self, deadline: Instant) -> Answer {
        let child = match &mut self.child {
            Ok(child) => child,
            Err(error) => return Answer::Unable(format!("no process could be started: {error}")),
        };
        loop {
            match child.try_wait() {
                Ok(Some(status)) if status.success() => {
                    return Answer::Done(text(child.stdout.take()))
                }
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(2)),
                Ok(None) => return Answer::Silent(self.began.elapsed()),
                _ => break,
            }
        }
        match text(child.stderr.take())
            .trim_end()
            .rsplit(": ")
            .next()
            .unwrap_or_default()
        {
            "" => Answer::Unable("its process was killed".into()),
            error @ ("Permission denied" | "No such file or directory") => {
                Answer::Unable(error.into())
            }
            error => Answer::Failed(error.into()),
        }
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        if let Ok(child) = &mut self.child {
            let _ = child.kill();
        }
    }
}
