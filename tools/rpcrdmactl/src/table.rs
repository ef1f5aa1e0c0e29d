// SPDX-License-Identifier: GPL-2.0

//! Columns and figures for a terminal.

use bytesize::ByteSize;
use terminal_size::{terminal_size_of, Height, Width};

/// The columns and lines of the terminal on standard output. Anything else has no limits.
pub fn screen() -> (usize, usize) {
    match terminal_size_of(std::io::stdout()) {
        Some((Width(width), Height(height))) => (width.into(), height.into()),
        None => (usize::MAX, usize::MAX),
    }
}

/// A heading, and what goes under it.
pub enum Column<T> {
    Left(&'static str, fn(&T) -> String),
    Right(&'static str, fn(&T) -> String),
}

/// The headings and a line for each item. The last columns are left out if `width` is too small.
pub fn lines<T>(columns: &[Column<T>], items: &[T], width: usize) -> Vec<String> {
    let mut lines = vec![String::new(); items.len() + 1];
    let mut used = 0;
    for column in columns {
        let (Column::Left(heading, cell) | Column::Right(heading, cell)) = column;
        let mut cells = vec![heading.to_string()];
        cells.extend(items.iter().map(cell));
        let wide = cells
            .iter()
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0);
        if used > 0 && used + wide > width {
            break;
        }
        used += wide + 1;
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &match column {
                Column::Left(..) => format!("{cell:<wide$} "),
                Column::Right(..) => format!("{cell:>wide$} "),
            };
        }
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}

/// An empty line and a table with each item's remarks under it, or nothing if there are no items.
pub fn section<T>(
    columns: &[Column<T>],
    items: &[T],
    remarks: fn(&T) -> Vec<String>,
    width: usize,
) -> String {
    if items.is_empty() {
        return String::new();
    }
    let lines = lines(columns, items, width);
    let mut text = format!("\n{}\n", lines[0]);
    for (line, remarks) in lines[1..].iter().zip(items.iter().map(remarks)) {
        text += &format!("{line}\n");
        if !remarks.is_empty() {
            text += &(wrap("  ", &remarks.join("; "), width) + "\n");
        }
    }
    text
}

pub fn bytes(amount: f64) -> String {
    ByteSize(amount.round() as u64)
        .display()
        .iec_short()
        .to_string()
}

pub fn micros(time: f64) -> String {
    match time {
        ..999.5 => format!("{time:.0}us"),
        ..9950.0 => format!("{:.1}ms", time / 1e3),
        ..999_500.0 => format!("{:.0}ms", time / 1e3),
        _ => format!("{:.1}s", time / 1e6),
    }
}

/// Such as `1 call` and `2 calls`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86400),
    }
}

/// Breaks text between words. The first line starts with `lead`, and the others line up.
pub fn wrap(lead: &str, text: &str, width: usize) -> String {
    let indent = " ".repeat(lead.len());
    // An address or a command must stay whole.
    let options = textwrap::Options::new(width)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(
        text,
        options.initial_indent(lead).subsequent_indent(&indent),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_the_last_give_way() {
        let columns = [
            Column::Left("A", u32::to_string),
            Column::Right("B", u32::to_string),
        ];
        assert_eq!(
            lines(&columns, &[1, 100], 7),
            ["A     B", "1     1", "100 100"]
        );
        assert_eq!(lines(&columns, &[1, 100], 6), ["A", "1", "100"]);
    }

    #[test]
    fn ages_are_short() {
        assert_eq!(
            [119, 120, 7200, 172_800].map(age),
            ["119s", "2m", "2h", "2d"]
        );
        assert_eq!(
            [999.0, 999.9, 9990.0, 999_999.0].map(micros),
            ["999us", "1.0ms", "10ms", "1.0s"]
        );
    }

    #[test]
    fn text_wraps_under_itself() {
        assert_eq!(wrap("> ", "one two three", 9), "> one two\n  three");
    }
}
