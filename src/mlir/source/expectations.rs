//! `--verify-diagnostics`: checks what was reported against a file's `expected-*` comments.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Source;
use crate::diagnostic::{Diagnostic, Position, Severity};

static DESIGNATOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"expected-(error|warning|note|remark)(-re)? *(?:@([+-]\d{1,9}|above|below|unknown))? *\{\{(.*)\}\}\s*$").expect("it is valid")
});

struct Expectation {
    severity: Severity,
    /// `None` for a diagnostic without a place.
    line: Option<usize>,
    text: String,
    pattern: Option<Regex>,
    written_at: Position,
    is_met: bool,
}

/// Text in which `{{...}}` holds regular expressions.
fn pattern(text: &str) -> Option<Regex> {
    let mut pieces = text.split("{{");
    let mut pattern = regex_lite::escape(pieces.next()?);
    for piece in pieces {
        let (expression, literal) = piece.split_once("}}")?;
        pattern += &format!("(?:{expression}){}", regex_lite::escape(literal));
    }
    Regex::new(&pattern).ok()
}

fn expectations(source: &Source) -> Vec<Expectation> {
    let found: Vec<_> = source
        .text
        .lines()
        .map(|line| line.contains("expected-").then(|| DESIGNATOR.captures(line)).flatten())
        .collect();
    let is_plain = |at: &usize| found[*at].is_none();
    let read = |(at, captures): (usize, &Option<regex_lite::Captures<'_>>)| {
        let captures = captures.as_ref()?;
        let index = match captures.get(3).map(|place| place.as_str()) {
            None => Some(at),
            Some("unknown") => None,
            Some("above") => (0..at).rfind(is_plain),
            Some("below") => (at..found.len()).find(is_plain),
            Some(offset) => at.checked_add_signed(offset.parse().ok()?),
        };
        Some(Expectation {
            severity: Severity::ALL.into_iter().find(|severity| severity.name() == &captures[1])?,
            line: index.map(|index| index + 1),
            text: captures[4].to_owned(),
            pattern: captures.get(2).and_then(|_| pattern(&captures[4])),
            written_at: Position {
                file: source.name.clone(),
                line: at + 1,
                column: captures.get(0)?.start() + 1,
            },
            is_met: false,
        })
    };
    found.iter().enumerate().filter_map(read).collect()
}

/// An error for each diagnostic that was not expected, and each that was and did not come.
pub fn mismatches(source: &Source, reported: &[Diagnostic]) -> Vec<Diagnostic> {
    let mut expected = expectations(source);
    let mut errors = Vec::new();
    let notes = |each: &'_ Diagnostic| -> Vec<Diagnostic> {
        // mlir-opt turns these notes off when it verifies.
        each.notes
            .iter()
            .filter(|note| !note.message.starts_with("see current operation"))
            .cloned()
            .collect()
    };
    for each in reported.iter().flat_map(|each| [vec![each.clone()], notes(each)].concat()) {
        let is_match = |wanted: &Expectation| {
            let has_text = wanted.pattern.as_ref().map_or_else(
                || each.message.contains(&wanted.text),
                |pattern| pattern.is_match(&each.message),
            );
            wanted.severity == each.severity
                && wanted.line == each.position.as_ref().map(|at| at.line)
                && has_text
        };
        match expected
            .iter_mut()
            .filter(|wanted| is_match(wanted))
            .min_by_key(|wanted| wanted.is_met)
        {
            Some(wanted) => wanted.is_met = true,
            None => {
                let message = format!("unexpected {}: {}", each.severity.name(), each.message);
                errors.push(Diagnostic::new(Severity::Error, each.position, message));
            }
        }
    }
    errors.extend(expected.into_iter().filter(|wanted| !wanted.is_met).map(|wanted| {
        let message =
            format!("expected {} \"{}\" was not produced", wanted.severity.name(), wanted.text);
        Diagnostic::new(Severity::Error, Some(wanted.written_at), message)
    }));
    errors
}
