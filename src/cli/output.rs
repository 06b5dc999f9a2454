//! Standard output and standard error.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};

pub use super::released::{check_distinct, check_writable, one_line, write_together};

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn note(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn print(text: &str) -> Result<()> {
    print_bytes(text.as_bytes())
}

fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).context("cannot write to standard output")
}

/// Writes a file or, for `-`, standard output.
pub fn write(path: &Path, text: &str) -> Result<()> {
    write_bytes(path, text.as_bytes())
}

pub(super) fn write_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    if path == Path::new("-") { print_bytes(bytes) } else { write_together(&[(path, bytes)]) }
}

/// Progress on standard error. A terminal gets one line that changes, and a log one each second.
pub struct StatusLine {
    bar: ProgressBar,
    /// When a log last got a line.
    last: Option<Instant>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ")
}

impl Default for StatusLine {
    fn default() -> Self {
        StatusLine { bar: ProgressBar::no_length().with_style(style("{wide_msg}")), last: None }
    }
}

impl StatusLine {
    /// One that leaves a log alone unless the work takes a while.
    pub fn delayed() -> StatusLine {
        StatusLine { last: Some(Instant::now()), ..StatusLine::default() }
    }

    pub(super) fn is_on_terminal(&self) -> bool {
        !self.bar.is_hidden()
    }

    pub fn show(&mut self, text: &str) {
        if self.is_on_terminal() {
            self.bar.set_message(one_line(text));
        } else if self.last.is_none_or(|last| last.elapsed().as_secs() >= 1) {
            note(&(one_line(text) + "\n"));
            self.last = Some(Instant::now());
        }
    }

    /// The same, after a bar that shows how much of the work is done.
    pub(super) fn show_share(&mut self, done: u64, total: u64, text: &str) {
        if self.bar.length().is_none() {
            self.bar.set_style(style("[{bar:10}] {wide_msg}"));
        }
        self.bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        self.show(text);
    }

    /// The same with more, which a terminal gets on a line of its own, since it cuts the first short.
    pub(super) fn show_share_and(&mut self, done: u64, total: u64, text: &str, more: &str) {
        if !self.is_on_terminal() {
            return self.show(&format!("{text}; {more}"));
        }
        self.bar.set_length(total);
        self.bar.set_style(style("[{bar:10}] {wide_msg}\n{prefix}"));
        self.bar.set_prefix(one_line(more));
        self.show_share(done, total, text);
    }

    /// Writes text that stays.
    pub fn interrupt(&mut self, text: &str) {
        self.bar.suspend(|| note(text));
    }
}
