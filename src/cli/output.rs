//! What commands print: aligned tables or JSON, in which users' text stays text.
//!
//! A reader that has gone, as `head` does, is no failure.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

use comfy_table::{CellAlignment, presets};
use serde::Serialize;

use super::Outcome;
use crate::admin::text::{shown, shown_json};

/// A longer cell is cut, so that it does not widen every row. A topic's name always fits.
const CELL_CHARACTERS_MAX: usize = 256;

/// Ends what a command prints without `--execute`.
pub const DRY_RUN: &str = "Nothing was changed: add --execute to do this.";

/// The JSON of a command that has `--execute`.
#[derive(Serialize)]
pub struct Planned<T> {
    executed: bool,
    plan: T,
}

impl<T> Planned<T> {
    pub fn new(plan: T, executed: bool) -> Self {
        Self { executed, plan }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints `value` as JSON, or else its `text`.
    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Outcome {
        let text = match self.json {
            true => shown_json(&serde_json::to_string_pretty(value)?).into_owned(),
            false => text(),
        };
        write(format!("{text}\n").as_bytes())?;
        Ok(())
    }
}

/// Whether anyone still reads.
pub fn write(bytes: &[u8]) -> Result<bool, String> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(cause) => Err(format!("cannot print: {cause}")),
    }
}

/// A line for the person, beside the output.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// As in `1 partition` and `2 partitions`.
pub fn counted(count: impl Display, noun: &str) -> String {
    match count.to_string() {
        count if count == "1" => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// `-` stands for what is not known.
pub fn known(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

/// Lines of a label and its value.
pub fn facts(facts: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let mut table = Table::headless();
    for (label, value) in facts {
        table.add([label.to_owned(), value]);
    }
    table.to_string()
}

pub struct Table<const COLUMNS: usize>(comfy_table::Table);

impl<const COLUMNS: usize> Table<COLUMNS> {
    /// A title that starts with `>` is of a column of numbers, which is aligned to the right.
    pub fn new(titles: [&str; COLUMNS]) -> Self {
        let Self(mut table) = Self::headless();
        table.set_header(titles.map(|title| title.trim_start_matches('>')));
        for (column, title) in table.column_iter_mut().zip(titles) {
            if title.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    fn headless() -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        Self(table)
    }

    pub fn add(&mut self, cells: [String; COLUMNS]) {
        self.0.add_row(cells.map(|cell| {
            let cell = shown(&cell);
            match cell.char_indices().nth(CELL_CHARACTERS_MAX) {
                Some((end, _)) => format!("{}…", &cell[..end]),
                None if cell.is_empty() => "-".to_owned(),
                None => cell.into_owned(),
            }
        }));
    }
}

impl<const COLUMNS: usize> Display for Table<COLUMNS> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, line) in self.0.lines().enumerate() {
            let start = if number == 0 { "" } else { "\n" };
            let line = line.strip_prefix(' ').unwrap_or(&line);
            write!(formatter, "{start}{}", line.trim_end())?;
        }
        Ok(())
    }
}
