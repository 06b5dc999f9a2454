//! Rewrites the paper's spellings of `hop.matmul` into the generic form, the only one that MLIR
//! can parse for a dialect defined in IRDL.
//!
//! ```text
//!  hop.matmul  %A, %B, %C  {schedule =            (i, j, k) -> (k, i, j) } : (...)
//! "hop.matmul"(%A, %B, %C) {schedule = affine_map<(i, j, k) -> (k, i, j)>} : (...) -> ()
//! ```
//!
//! It only inserts, and never a line break, so a position in the result leads back to the source.

use super::lexer::{Lexer, Token};

pub struct Respelled {
    pub text: String,
    /// The offset in the source of the first bare name that no operand follows.
    pub first_malformed: Option<usize>,
    /// The line, column and length of each insertion, as positions in `text`.
    insertions: Vec<(usize, usize, usize)>,
}

impl Respelled {
    pub fn original_column(&self, line: usize, column: usize) -> usize {
        let first = self.insertions.partition_point(|(at, ..)| *at < line);
        let before = self.insertions[first..]
            .iter()
            .take_while(|(at, start, _)| *at == line && *start < column);
        column - before.map(|(_, start, length)| (column - start).min(*length)).sum::<usize>()
    }
}

pub fn respell(source: &str) -> Respelled {
    let mut finder =
        Finder { tokens: Lexer::new(source), edits: Vec::new(), first_malformed: None };
    while let Some(token) = finder.tokens.next() {
        if matches!(token.text, "hop.matmul" | "\"hop.matmul\"") {
            // Text that goes wrong is left for the parser to report.
            _ = finder.op(token);
        }
    }

    let mut out = Respelled {
        text: String::with_capacity(source.len()),
        first_malformed: finder.first_malformed,
        insertions: Vec::new(),
    };
    let (mut copied, mut line, mut line_start) = (0, 1, 0);
    for (at, inserted) in finder.edits {
        for (newline, _) in source[copied..at].match_indices('\n') {
            (line, line_start) = (line + 1, out.text.len() + newline + 1);
        }
        out.text += &source[copied..at];
        out.insertions.push((line, out.text.len() - line_start + 1, inserted.len()));
        out.text += inserted;
        copied = at;
    }
    out.text += &source[copied..];
    out
}

struct Finder<'a> {
    tokens: Lexer<'a>,
    /// What to insert at which offset, in order.
    edits: Vec<(usize, &'static str)>,
    first_malformed: Option<usize>,
}

impl<'a> Finder<'a> {
    fn take(&mut self, text: &str) -> Option<Token<'a>> {
        self.tokens.next_if(|next| next == text)
    }

    fn op(&mut self, name: Token<'a>) -> Option<()> {
        let next = self.tokens.peek().map_or("", |token| token.text);
        let (is_quoted, has_parentheses) = (name.text.starts_with('"'), next == "(");
        // Anything else is an attribute or a string that happens to have this name.
        if !has_parentheses && (is_quoted || !next.starts_with('%')) {
            if !is_quoted && !["=", ","].contains(&next) {
                self.first_malformed.get_or_insert(name.start);
            }
            return None;
        }
        if !is_quoted {
            self.edits.extend([(name.start, "\""), (name.end(), "\"")]);
        }
        if has_parentheses {
            self.group()?;
        } else {
            self.edits.push((name.end(), "("));
            let end = self.operands()?;
            self.edits.push((end, ")"));
        }
        if self.take("{").is_some() {
            self.attributes()?;
        }
        self.take(":")?;
        let end = self.group()?;
        if self.take("->").is_none() {
            self.edits.push((end, " -> ()"));
        }
        Some(())
    }

    /// Skips a list of values, and returns where it ends.
    fn operands(&mut self) -> Option<usize> {
        loop {
            let value = self.tokens.next_if(|next| next.starts_with('%'))?;
            let last = self.tokens.next_if(|next| next.starts_with('#')).unwrap_or(value);
            if self.take(",").is_none() {
                return Some(last.end());
            }
        }
    }

    /// Skips parentheses and all in them, and returns where they end.
    fn group(&mut self) -> Option<usize> {
        self.take("(")?;
        let mut depth = 1;
        loop {
            let token = self.tokens.next()?;
            depth += i32::from(token.text == "(") - i32::from(token.text == ")");
            if depth == 0 {
                return Some(token.end());
            }
        }
    }

    /// Skips the rest of a dictionary.
    fn attributes(&mut self) -> Option<()> {
        let mut depth = 1;
        while depth > 0 {
            let token = self.tokens.next()?;
            depth += i32::from(token.opens()) - i32::from(token.closes());
            if depth == 1 && token.text == "schedule" && self.take("=").is_some() {
                self.bare_map()?;
            }
        }
        Some(())
    }

    fn bare_map(&mut self) -> Option<()> {
        let first = self.tokens.peek()?;
        if first.text == "(" {
            self.edits.push((first.start, "affine_map<"));
            self.group()?;
            while self.tokens.next_if(|next| !matches!(next, "->" | "}")).is_some() {}
            self.take("->")?;
            let end = self.group()?;
            self.edits.push((end, ">"));
        }
        Some(())
    }
}
