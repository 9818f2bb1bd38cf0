//! What commands print on stdout. Text from clusters and catalogs cannot drive the terminal.

use std::io::{self, IsTerminal, Write};

use clap::ValueEnum;
use clap::builder::styling::AnsiColor;
use serde::Serialize;

/// The `-o` flag.
#[derive(clap::Args, Clone, Copy)]
pub struct Output {
    /// Output format
    #[arg(short = 'o', long = "output", value_enum, default_value_t, value_name = "FORMAT")]
    pub format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

impl Output {
    /// Prints `value` as JSON or YAML, or else what `text` makes of it.
    pub fn print<T: Serialize + ?Sized>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let document = match self.format {
            Format::Text => text(value),
            Format::Json => serde_json::to_string_pretty(value)?,
            Format::Yaml => match serde_saphyr::to_string(&value)? {
                // An escape means something only within quotes, and JSON is YAML that has them.
                yaml if yaml.contains(is_harmful) => serde_json::to_string_pretty(value)?,
                yaml => yaml,
            },
        };
        Ok(print(&document)?)
    }

    /// Prints one of several documents, so that a parser can tell them apart.
    pub fn print_next<T: Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        print(if self.format == Format::Yaml { "---" } else { "" })?;
        self.print(value, text)
    }
}

/// Prints lines of text. Unlike `println!`, it does not panic when the pipe is closed.
pub fn print(text: &str) -> io::Result<()> {
    match text.trim_end_matches('\n') {
        "" => Ok(()),
        text => writeln!(io::stdout().lock(), "{}", harmless(text)),
    }
}

/// Aligns rows under their headers, one line each, as kubectl does.
pub fn table<const N: usize>(
    headers: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(headers);
    for row in rows {
        table.add_row(row.map(|cell| one_line(&cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// Makes text [`harmless`], and unable to pass for further lines of output.
pub fn one_line(text: &str) -> String {
    harmless(&text.replace(['\n', '\t'], " "))
}

/// Control characters other than newline and tab, and those that break or reorder a line.
fn is_harmful(c: char) -> bool {
    matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || (c.is_control() && c != '\n' && c != '\t')
}

/// Escapes what could drive the terminal. JSON reads the escapes back as the same characters.
pub fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_harmful(c) {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Whether `stream` is a terminal, and `NO_COLOR` is not set.
pub fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Colours `text` if `stream` [`has_colour`].
pub fn paint(stream: &impl IsTerminal, colour: AnsiColor, text: &str) -> String {
    if !has_colour(stream) {
        return text.to_owned();
    }
    let style = colour.on_default().bold();
    format!("{style}{text}{style:#}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_break_its_row_or_drive_the_terminal() {
        let rows = [["a\nb".into(), "\x1b[2J\u{9b}\u{202e}é".into()], ["wider".into(), "x".into()]];
        let expected = "NAME    NOTE\na b     \\u001b[2J\\u009b\\u202eé\nwider   x";
        assert_eq!(table(["NAME", "NOTE"], rows), expected);
    }
}
