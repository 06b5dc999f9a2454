//! Just enough of MLIR's lexical rules to tell code from comments and strings.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    /// Its offset in the text.
    pub start: usize,
    pub text: &'a str,
}

impl Token<'_> {
    pub fn end(self) -> usize {
        self.start + self.text.len()
    }

    pub fn opens(self) -> bool {
        matches!(self.text, "(" | "[" | "{" | "<")
    }

    pub fn closes(self) -> bool {
        matches!(self.text, ")" | "]" | "}" | ">")
    }
}

/// The tokens of any text. A string keeps its quotes, and a name its sigil.
#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Lexer { text, at: 0 }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    pub fn next_if(&mut self, wanted: impl Fn(&str) -> bool) -> Option<Token<'a>> {
        self.peek().filter(|token| wanted(token.text)).and_then(|_| self.next())
    }
}

fn run_length(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|byte| !belongs(*byte)).unwrap_or(bytes.len())
}

/// An unclosed string ends with its line.
fn string_length(bytes: &[u8]) -> usize {
    let mut at = 1;
    loop {
        match bytes[at..] {
            [] | [b'\n', ..] => return at,
            [b'"', ..] => return at + 1,
            [b'\\', b'"' | b'\\', ..] => at += 2,
            _ => at += 1,
        }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.');
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            let length = match *rest {
                [] => return None,
                [b'/', b'/', ..] => {
                    self.at += run_length(rest, |byte| byte != b'\n');
                    continue;
                }
                [first, ..] if first.is_ascii_whitespace() => {
                    self.at += 1;
                    continue;
                }
                [b'"', ..] => string_length(rest),
                [b'-', b'>', ..] | [b'<' | b'>', b'=', ..] => 2,
                [b'%' | b'#' | b'!' | b'^' | b'@', b'0'..=b'9', ..] => {
                    1 + run_length(&rest[1..], |byte| byte.is_ascii_digit())
                }
                [b'%' | b'#' | b'!' | b'^' | b'@', ..] => {
                    1 + run_length(&rest[1..], |byte| is_word(byte) || byte == b'-')
                }
                [first, ..] if is_word(first) => run_length(rest, is_word),
                _ => self.text[self.at..].chars().next().map_or(1, char::len_utf8),
            };
            let start = self.at;
            self.at += length;
            return Some(Token { start, text: &self.text[start..self.at] });
        }
    }
}
