//! Standard error, as the library's reporter: diagnostics over their lines, and progress.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::TargetFlags;
use super::output::StatusLine;
use crate::codegen::Options;
use crate::codegen::pipeline::Own;
use crate::diagnostic::{Diagnostic, Event, Reporter};
use crate::mlir::source::Source;

/// Lines longer than this are not quoted under a diagnostic.
const MAX_QUOTED_LINE: usize = 400;

pub struct Console {
    screen: Arc<Mutex<Screen>>,
    pub reporter: Reporter,
}

#[derive(Default)]
struct Screen {
    quoted: Option<Quoted>,
    status: Option<StatusLine>,
    has_pass_flags: bool,
}

/// The file that diagnostics point into.
struct Quoted {
    source: Source,
    /// Where each line starts. It is filled for the first diagnostic.
    starts: Vec<usize>,
}

fn lock(screen: &Mutex<Screen>) -> MutexGuard<'_, Screen> {
    screen.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Console {
    pub fn new() -> Console {
        let screen = Arc::<Mutex<Screen>>::default();
        let shared = Arc::clone(&screen);
        Console { screen, reporter: Reporter::new(move |event| lock(&shared).show(event)) }
    }

    /// The options that the flags choose, with this as their reporter.
    pub fn options(&self, flags: &TargetFlags) -> Options {
        Options { reporter: self.reporter.clone(), ..flags.options() }
    }

    /// A pass starts its diagnostics with its flag. That is shown only by a command that has the flag.
    pub fn show_pass_flags(&self) {
        lock(&self.screen).has_pass_flags = true;
    }

    /// From here on, a diagnostic in this file comes with the line that it points at.
    pub fn quote(&self, source: &Source) {
        lock(&self.screen).quoted = (!source.is_from_bytecode())
            .then(|| Quoted { source: source.clone(), starts: Vec::new() });
    }
}

impl Screen {
    fn show(&mut self, event: Event<'_>) {
        match event {
            Event::Diagnostic(mut diagnostic) => {
                if let Some((start, rest)) = diagnostic.message.split_once(": ")
                    && !self.has_pass_flags
                    && Own::TABLE.iter().any(|(_, flag, _)| start.strip_prefix('-') == Some(flag))
                {
                    diagnostic.message = rest.into();
                }
                let all = std::iter::once(&diagnostic).chain(&diagnostic.notes);
                let text: String = all.map(|each| self.render(each)).collect();
                self.write(&text);
            }
            Event::Text(text) => self.write(text),
            Event::Progress { done, total, .. } if done >= total => self.status = None,
            Event::Progress { done, total, message } => {
                let status = self.status.get_or_insert_with(StatusLine::delayed);
                status.show_share(done as u64, total as u64, message);
            }
        }
    }

    fn write(&mut self, text: &str) {
        match &mut self.status {
            Some(status) => status.interrupt(text),
            None => super::output::note(text),
        }
    }

    fn render(&mut self, diagnostic: &Diagnostic) -> String {
        let excerpt = self.quoted.as_mut().and_then(|quoted| quoted.excerpt(diagnostic));
        format!("{diagnostic}\n{}", excerpt.unwrap_or_default())
    }
}

impl Quoted {
    /// The line that a diagnostic points at, and a caret under it.
    fn excerpt(&mut self, diagnostic: &Diagnostic) -> Option<String> {
        let Source { name, text } = &self.source;
        let position = diagnostic.position.as_ref().filter(|position| position.file == *name)?;
        if self.starts.is_empty() {
            self.starts.push(0);
            self.starts.extend(text.match_indices('\n').map(|(at, _)| at + 1));
        }
        let start = *self.starts.get(position.line.checked_sub(1)?)?;
        let line = text[start..].lines().next().filter(|line| line.len() <= MAX_QUOTED_LINE)?;
        let before = line.char_indices().take_while(|(at, _)| at + 1 < position.column);
        let indent: String =
            before.map(|(_, letter)| if letter == '\t' { '\t' } else { ' ' }).collect();
        let shown = line.replace(|letter: char| letter.is_control() && letter != '\t', "\u{fffd}");
        Some(format!("{shown}\n{indent}^\n"))
    }
}
