//! Errors, warnings and remarks, from MLIR and from hopt alike.
//!
//! They collect in one list for each thread, so that a driver can print them, check them against
//! a test's expectations, or hand them to a caller.

use std::cell::RefCell;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
    Note,
    Remark,
}

impl Severity {
    pub const ALL: [Severity; 4] = [Self::Error, Self::Warning, Self::Note, Self::Remark];

    pub fn name(self) -> &'static str {
        ["error", "warning", "note", "remark"][self as usize]
    }
}

/// Lines and columns count from 1, columns in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub file: String,
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub position: Option<Position>,
    pub message: String,
    pub notes: Vec<Diagnostic>,
}

impl Diagnostic {
    pub fn new(severity: Severity, position: Option<Position>, message: impl Into<String>) -> Self {
        Diagnostic { severity, position, message: message.into(), notes: Vec::new() }
    }
}

/// Shows the first line alone, without notes.
impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(position) = &self.position {
            write!(out, "{position}: ")?;
        }
        write!(out, "{}: {}", self.severity.name(), self.message)
    }
}

/// A failure whose cause is among the diagnostics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the errors above were reported")]
pub struct Failed;

thread_local! {
    static PENDING: RefCell<Vec<Diagnostic>> = RefCell::default();
}

pub fn report(diagnostic: Diagnostic) {
    PENDING.with_borrow_mut(|pending| pending.push(diagnostic));
}

/// What has been reported since the last call.
pub fn take() -> Vec<Diagnostic> {
    PENDING.take()
}

pub fn error(position: Option<Position>, message: impl Into<String>) -> Failed {
    report(Diagnostic::new(Severity::Error, position, message));
    Failed
}

/// Runs `work`, and turns the errors that it reports into one error value. Remarks are kept for
/// [`take`].
pub fn capture<T>(work: impl FnOnce() -> Result<T, Failed>) -> anyhow::Result<T> {
    let result = work();
    let (errors, others): (Vec<_>, Vec<_>) =
        take().into_iter().partition(|each| each.severity == Severity::Error);
    others.into_iter().for_each(report);
    let errors = errors.into_iter();
    result.map_err(|_| {
        anyhow::anyhow!(errors.map(|each| each.to_string()).collect::<Vec<_>>().join("\n"))
    })
}

/// A user's text, without what could break its line or steer a terminal.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
