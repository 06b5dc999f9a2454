//! Standard output and standard error.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};

pub use super::released::{check_distinct, check_writable, one_line, write_together};

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn note(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
        .context("cannot write to standard output")
}

/// Writes a file or, for `-`, standard output.
pub fn write(path: &Path, text: &str) -> Result<()> {
    if path == Path::new("-") {
        return print(text);
    }
    write_together(&[(path, text.as_bytes())])
}

/// Progress on standard error. A terminal gets one line that changes, and a log one each second.
#[derive(Default)]
pub struct StatusLine {
    last: Option<Instant>,
}

impl StatusLine {
    /// One that leaves a log alone unless the work takes a while.
    pub fn delayed() -> StatusLine {
        StatusLine { last: Some(Instant::now()) }
    }

    pub fn show(&mut self, text: &str) {
        let text = one_line(text);
        if std::io::stderr().is_terminal() {
            note(&format!("\r\x1b[K{text:.78}"));
        } else if self.last.is_none_or(|last| last.elapsed().as_secs() >= 1) {
            note(&(text + "\n"));
        } else {
            return;
        }
        self.last = Some(Instant::now());
    }

    /// Writes text that stays.
    pub fn interrupt(&mut self, text: &str) {
        if self.last.is_some() && std::io::stderr().is_terminal() {
            note("\r\x1b[K");
        }
        note(text);
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.interrupt("");
    }
}
