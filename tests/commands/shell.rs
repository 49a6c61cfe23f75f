//! Runs commands as a user would, and reads what they print.
//!
//! A command line is split at spaces, and nowhere else.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::{Child, Command, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::fixture::process::corelog;
use crate::fixture::{Bootstrap, eventually};

#[derive(Clone)]
pub struct Shell {
    /// Added to every command.
    options: Vec<String>,
}

impl Shell {
    pub fn of(brokers: &impl Bootstrap) -> Self {
        Self::at(brokers.bootstrap_servers())
    }

    pub fn at(servers: impl ToString) -> Self {
        let options = vec!["--bootstrap-server".to_owned(), servers.to_string()];
        Self { options }
    }

    pub fn with(&self, option: &str, value: impl ToString) -> Self {
        let mut shell = self.clone();
        shell.options.extend([option.to_owned(), value.to_string()]);
        shell
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = corelog();
        command.args(line.split(' ')).args(&self.options);
        command.stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str, input: impl AsRef<[u8]>) -> Output {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();
        self.command(line).stdin(file).output().unwrap()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn bytes(&self, line: &str, input: impl AsRef<[u8]>) -> Vec<u8> {
        let output = self.run(line, input);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{line}: {errors}");
        output.stdout
    }

    #[track_caller]
    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> String {
        String::from_utf8(self.bytes(line, input)).unwrap()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.feed(line, "")
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// What a command that must succeed says beside its output.
    #[track_caller]
    pub fn warnings(&self, line: &str) -> String {
        let output = self.run(line, "");
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{line}: {warnings}");
        warnings
    }

    /// Checks that the command fails with one line that has `cause`.
    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        assert_refusal(self.run(line, ""), cause);
    }

    pub fn start(&self, line: &str) -> Running {
        let printed = NamedTempFile::new().unwrap();
        let out: File = printed.reopen().unwrap();
        let child = self.command(line).stdin(Stdio::piped()).stdout(out).spawn();
        Running {
            child: child.unwrap(),
            printed,
        }
    }
}

#[track_caller]
pub fn assert_refusal(output: Output, cause: &str) {
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{errors}");
    let lines = Vec::from_iter(errors.lines().filter(|it| !it.starts_with("warning: ")));
    let is_clear =
        matches!(lines[..], [line] if line.starts_with("error: ") && line.contains(cause));
    assert!(is_clear, "expected {cause:?} in one line: {errors}");
}

/// Checks that a table has a line of these cells, whatever the spaces between them.
#[track_caller]
pub fn assert_row(table: &str, start: &str) {
    let mut rows = table
        .lines()
        .map(|it| Vec::from_iter(it.split_whitespace()));
    let cells = Vec::from_iter(start.split(' '));
    assert!(rows.any(|row| row.starts_with(&cells)), "{start}\n{table}");
}

/// One field of each object in a list.
pub fn column(list: &Value, field: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[field].clone()).collect()
}

/// A line for each number, with it as the key and the value.
pub fn keyed_lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|it| format!("{it}:{it}\n")).collect()
}

pub fn sorted_numbers(lines: &str) -> Vec<usize> {
    let mut numbers = Vec::from_iter(lines.lines().map(|line| line.parse().unwrap()));
    numbers.sort_unstable();
    numbers
}

/// A command in the background, until it is dropped.
pub struct Running {
    child: Child,
    printed: NamedTempFile,
}

impl Running {
    pub fn printed(&self) -> String {
        std::fs::read_to_string(&self.printed).unwrap()
    }

    pub fn type_in(&mut self, text: &str) {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(text.as_bytes()).unwrap();
    }

    /// Ends its input, and gives its exit code and output.
    pub fn finish(mut self) -> (Option<i32>, String) {
        self.child.stdin = None;
        let status = eventually("the command ends", || self.child.try_wait().unwrap());
        (status.code(), self.printed())
    }

    /// The same after Ctrl-C.
    pub fn interrupt(self) -> (Option<i32>, String) {
        self.signal(Signal::SIGINT);
        self.finish()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
