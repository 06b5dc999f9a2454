//! How the library speaks, without printing. Errors are returned, as a [`Failed`]. Warnings, remarks
//! and progress go to a [`Reporter`] that the caller has given.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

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

/// The errors that ended some work.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Failed(pub Vec<Diagnostic>);

impl fmt::Display for Failed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.0.iter().map(Diagnostic::to_string)).join("\n"))
    }
}

impl std::error::Error for Failed {}

pub fn error(position: Option<Position>, message: impl Into<String>) -> Failed {
    Failed(vec![Diagnostic::new(Severity::Error, position, message)])
}

/// Goes on past a failure, so that every error is found and not only the first.
pub fn all<T>(results: impl IntoIterator<Item = Result<T, Failed>>) -> Result<Vec<T>, Failed> {
    let mut failure: Option<Failed> = None;
    let mut values = Vec::new();
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(Failed(errors)) => failure.get_or_insert_default().0.extend(errors),
        }
    }
    failure.map_or(Ok(values), Err)
}

/// What work has to say while it goes on.
pub enum Event<'a> {
    /// A warning or a remark.
    Diagnostic(Diagnostic),
    /// Whole lines that the caller has asked to see, such as a schedule.
    Text(&'a str),
    /// `done` of `total` parts are finished, and `message` says so in words.
    Progress { done: usize, total: usize, message: &'a str },
}

type Listener = dyn Fn(Event<'_>) + Send + Sync;

/// Takes events to a caller, from any thread, and tells the work if the caller has stopped it. The
/// default drops the events.
#[derive(Clone, Default)]
pub struct Reporter {
    listener: Option<Arc<Listener>>,
    warned: Arc<Mutex<HashSet<String>>>,
    is_stopped: Arc<AtomicBool>,
}

impl Reporter {
    pub fn new(listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Reporter {
        Reporter::default().with_listener(listener)
    }

    /// One that is stopped when this one is.
    pub fn with_listener(&self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Reporter {
        let is_stopped = self.is_stopped.clone();
        Reporter { listener: Some(Arc::new(listener)), warned: Arc::default(), is_stopped }
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    /// Long work asks this between its parts.
    pub fn check(&self) -> Result<(), Failed> {
        match self.is_stopped.load(Ordering::Relaxed) {
            true => Err(error(None, "the work was interrupted")),
            false => Ok(()),
        }
    }

    pub fn send(&self, event: Event<'_>) {
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }

    pub fn report(&self, diagnostic: Diagnostic) {
        self.send(Event::Diagnostic(diagnostic));
    }

    /// A warning that has no place in a file. Each is given once, though a library for several CPUs
    /// is compiled for each.
    pub fn warn(&self, message: impl Into<String>) {
        let message = message.into();
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone()) {
            self.warn_again(message);
        }
    }

    /// The same for an event, which is told each time that it happens.
    pub fn warn_again(&self, message: impl Into<String>) {
        self.report(Diagnostic::new(Severity::Warning, None, message));
    }

    pub fn show(&self, text: &str) {
        self.send(Event::Text(text));
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Reporter").finish_non_exhaustive()
    }
}

pub use hopt_graph::one_line;
