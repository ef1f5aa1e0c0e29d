// SPDX-License-Identifier: GPL-2.0

//! Reads the module's status file, whose format is in docs/monitoring.md.

use crate::{cli::Exit, module::Module};
use serde_json::{json, Map, Value};
use std::{
    fs,
    io::{self, Write},
};

const PATH: &str = "/proc/fs/rpcrdma/connections";
/// These stay strings even if they look like numbers.
const TEXT_KEYS: [&str; 2] = ["device", "last_error"];

/// One line, with its keys in the file's order. Keys that this program does not know are kept.
#[derive(Clone, Debug, Default)]
pub struct Row(pub Map<String, Value>);

impl Row {
    pub fn parse(line: &str) -> Self {
        let mut fields = Map::new();
        let mut rest = line;
        while let Some((before, after)) = rest.split_once('=') {
            let key = before.rsplit(' ').next().unwrap_or(before);
            let (quoted, end) = after
                .strip_prefix('"')
                .map_or((None, ' '), |text| (Some(text), '"'));
            let after = quoted.unwrap_or(after);
            let text;
            (text, rest) = after.split_once(end).unwrap_or((after, ""));
            let value = match text.parse::<u64>() {
                _ if quoted.is_some() => text.into(),
                Ok(number) if !TEXT_KEYS.contains(&key) => number.into(),
                _ if text == "-" => Value::Null,
                _ => text.into(),
            };
            fields.insert(key.into(), value);
        }
        Self(fields)
    }

    pub fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key).as_u64()
    }

    /// A field for people, with `-` for none.
    pub fn text(&self, key: &str) -> String {
        match self.get(key) {
            Value::Null => "-".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    /// Two fields with a slash between them, or `-` without the first.
    pub fn pair(&self, first: &str, second: &str) -> String {
        match self.get(first) {
            Value::Null => "-".into(),
            _ => format!("{}/{}", self.text(first), self.text(second)),
        }
    }

    pub fn is_listener(&self) -> bool {
        self.get("role") == "listener"
    }
}

/// The file's lines, in an order that does not change between readings.
pub fn parse(text: &str) -> Vec<Row> {
    let mut rows: Vec<_> = text.lines().map(Row::parse).collect();
    rows.retain(|row| !row.0.is_empty());
    rows.sort_by_cached_key(|row| (row.text("role"), row.text("peer"), row.number("id")));
    rows
}

/// Why there is no table.
#[derive(Debug)]
pub struct Unavailable {
    cause: &'static str,
    message: String,
    exit: Exit,
}

impl Unavailable {
    fn new(module: &Module, error: &io::Error) -> Self {
        let (cause, exit, message) = match module {
            Module::Absent => (
                "no-module",
                Exit::Problem,
                "the module is not loaded; load it with `modprobe rpcrdma`".into(),
            ),
            Module::C { .. } => (
                "c-module",
                Exit::Problem,
                "the C module is loaded, and only the Rust one lists its connections".into(),
            ),
            _ if error.kind() == io::ErrorKind::PermissionDenied => (
                "not-permitted",
                Exit::Unknown,
                format!("only root may read {PATH}"),
            ),
            _ => (
                "unreadable",
                Exit::Unknown,
                format!("cannot read {PATH}: {error}"),
            ),
        };
        Self {
            cause,
            message,
            exit,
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

pub fn read(module: &Module) -> Result<Vec<Row>, Unavailable> {
    let bytes = fs::read(PATH).map_err(|error| Unavailable::new(module, &error))?;
    Ok(parse(&String::from_utf8_lossy(&bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_get_their_types_and_unknown_keys_are_kept() {
        let row = Row::parse(r#"role=client device=7 age=- last_error="a b=c" novel=3 word="4""#);
        let expected = json!({"role": "client", "device": "7", "age": null, "last_error": "a b=c", "novel": 3, "word": "4"});
        assert_eq!(Value::Object(row.0), expected);
    }

    #[test]
    fn damaged_lines_lose_only_what_is_damaged() {
        let rows =
            parse("\nnoise\nstray role=server sends=99999999999999999999 last_error=\"cut é");
        assert_eq!(rows.len(), 1);
        assert_eq!(rows[0].text("role"), "server");
        assert_eq!(rows[0].number("sends"), None);
        assert_eq!(rows[0].text("last_error"), "cut é");
    }

    #[test]
    fn a_missing_table_is_explained() {
        let rust = Module::Rust {
            version: "1-rust".into(),
        };
        for (module, kind, cause, exit) in [
            (
                &Module::Absent,
                io::ErrorKind::NotFound,
                "no-module",
                Exit::Problem,
            ),
            (
                &Module::C { version: None },
                io::ErrorKind::NotFound,
                "c-module",
                Exit::Problem,
            ),
            (
                &rust,
                io::ErrorKind::PermissionDenied,
                "not-permitted",
                Exit::Unknown,
            ),
            (&rust, io::ErrorKind::NotFound, "unreadable", Exit::Unknown),
        ] {
            let found = Unavailable::new(module, &kind.into());
            assert_eq!((found.cause, found.exit), (cause, exit));
        }
    }
}
