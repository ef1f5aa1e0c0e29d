// SPDX-License-Identifier: GPL-2.0

//! Reads the module's status files, whose formats are in docs/monitoring.md.

use crate::{module::Module, refusal::Refusal, text};
use serde_json::{Map, Value};
use std::{
    io,
    net::{IpAddr, SocketAddr},
};

pub const FOLDER: &str = "/proc/fs/rpcrdma";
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

    /// A counter or a gauge, which is zero if the line lacks it.
    pub fn count(&self, key: &str) -> u64 {
        self.number(key).unwrap_or(0)
    }

    /// The host of a field that is an address with a port.
    pub fn host(&self, key: &str) -> Option<IpAddr> {
        Some(self.get(key).as_str()?.parse::<SocketAddr>().ok()?.ip())
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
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

    /// Its last error as a remark, if it has one.
    pub fn last_error(&self) -> Option<String> {
        Some(format!("last error: {}", self.get("last_error").as_str()?))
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

pub fn read_file(name: &str) -> io::Result<String> {
    text::read(format!("{FOLDER}/{name}"))
}

/// The same, with the reason for a failure.
pub fn read(module: &Module, name: &str) -> Result<String, Refusal> {
    let path = format!("{FOLDER}/{name}");
    read_file(name).map_err(|error| Refusal::of_module_file(module, "read", &path, &error))
}

/// The client's lines, which anyone may read.
pub fn of_mounts(module: &Module) -> Result<Vec<Row>, Refusal> {
    Ok(parse(&read(module, "mounts")?))
}

/// For JSON.
pub fn objects<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<&'a Map<String, Value>> {
    rows.into_iter().map(|row| &row.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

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
}
