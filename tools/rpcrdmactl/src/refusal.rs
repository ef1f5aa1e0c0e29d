// SPDX-License-Identifier: GPL-2.0

//! Why a command could not show or change what it was asked to.

use crate::{cli::Exit, module::Module};
use serde_json::json;
use std::{
    io::{self, Write},
    path::Path,
};

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    /// A name for programs, listed in the man page.
    pub cause: &'static str,
    pub message: String,
    exit: Exit,
}

impl Refusal {
    pub fn new(cause: &'static str, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into(),
            exit: Exit::Problem,
        }
    }

    /// `doing` is `read` or `write`.
    pub fn of_file(doing: &str, path: &Path, error: &io::Error) -> Self {
        let path = path.display();
        let (cause, message) = match (error.kind(), doing) {
            (io::ErrorKind::PermissionDenied, _) => {
                ("not-permitted", format!("only root may {doing} {path}"))
            }
            (_, "read") => ("unreadable", format!("cannot read {path}: {error}")),
            _ => ("unwritable", format!("cannot write {path}: {error}")),
        };
        Self {
            cause,
            message,
            exit: Exit::Unknown,
        }
    }

    /// The same, for a file that only the Rust module has.
    pub fn of_module_file(module: &Module, doing: &str, path: &str, error: &io::Error) -> Self {
        match module {
            Module::Absent => Self::new(
                "no-module",
                "the module is not loaded; load it with `modprobe rpcrdma`",
            ),
            Module::C { .. } => Self::new(
                "c-module",
                format!("the C module is loaded, and only the Rust one has {path}"),
            ),
            Module::Rust { .. } => Self::of_file(doing, Path::new(path), error),
        }
    }

    pub fn report(
        &self,
        out: &mut impl Write,
        json: bool,
        module: &Module,
    ) -> (Exit, io::Result<()>) {
        let error = json!({ "cause": self.cause, "message": self.message });
        let written = match json {
            true => writeln!(
                out,
                "{}",
                json!({ "module": module.to_json(), "error": error })
            ),
            false => writeln!(io::stderr(), "rpcrdmactl: {}", self.message),
        };
        (self.exit, written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use io::ErrorKind::{NotFound, PermissionDenied};

    #[test]
    fn a_missing_table_is_explained() {
        let rust = Module::Rust {
            version: "1-rust".into(),
        };
        for (module, kind, cause, exit) in [
            (&Module::Absent, NotFound, "no-module", Exit::Problem),
            (
                &Module::C { version: None },
                NotFound,
                "c-module",
                Exit::Problem,
            ),
            (&rust, PermissionDenied, "not-permitted", Exit::Unknown),
            (&rust, NotFound, "unreadable", Exit::Unknown),
        ] {
            let found = Refusal::of_module_file(module, "read", "table", &kind.into());
            assert_eq!((found.cause, found.exit), (cause, exit));
        }
    }
}
