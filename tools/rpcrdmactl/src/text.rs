// SPDX-License-Identifier: GPL-2.0

//! Text from outside the program.

use std::{fs, path::Path};

/// Escapes whatever a terminal would act on, or would not show.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        match c {
            '"' | '\'' | '\\' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

/// A file of /proc or /sys, which may hold names in any encoding.
pub fn read(path: impl AsRef<Path>) -> std::io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into())
}

/// The value in such a file, if it has one. Some end in a NUL.
pub fn attribute(path: impl AsRef<Path>) -> Option<String> {
    let text = read(path).ok()?;
    let value = text.trim_matches(|c: char| c == '\0' || c.is_whitespace());
    (!value.is_empty()).then(|| value.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_be_shown_is_escaped() {
        assert_eq!(printable("it's \"é\" a b"), "it's \"é\" a b");
        assert_eq!(
            printable("a\n\x1b[2J\u{9b}\u{202e}"),
            r"a\n\u{1b}[2J\u{9b}\u{202e}"
        );
    }
}
