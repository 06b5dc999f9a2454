//! The tokens and the formulas of the text format, before names have a meaning.

use std::collections::HashSet;

use super::TextError;
use crate::ir::Reduction;

/// The format's other words, such as `or` and `size`, may be names too.
const KEYWORDS: [&str; 11] =
    ["version", "let", "input", "constant", "output", "if", "then", "else", "and", "inf", "nan"];
const SYMBOLS: [&str; 20] = [
    "<<", ">>", "<=", ">=", "==", "!=", "+=", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")",
    "[", "]", ",",
];
pub const ORDERS: [&str; 4] = ["<", "<=", ">", ">="];
/// Both of brackets and of chains of operators.
const MAX_DEPTH: usize = 400;

fn is_letter(letter: char) -> bool {
    letter.is_alphanumeric()
        || letter == '_'
        || (!letter.is_ascii() && !letter.is_whitespace() && !letter.is_control())
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && text.chars().all(is_letter)
        && !KEYWORDS.contains(&text)
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// Empty at the end.
    pub text: &'a str,
    pub line: usize,
    pub column: usize,
}

impl Token<'_> {
    pub fn error(self, message: impl Into<String>) -> TextError {
        TextError { line: self.line, column: self.column, message: message.into() }
    }
}

fn token_length(rest: &str) -> usize {
    let first = rest.chars().next().unwrap_or(' ');
    if let Some(symbol) = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
        return symbol.len();
    }
    let (is_number, mut previous) = (first.is_ascii_digit() || first == '.', ' ');
    let ends = |letter: char| {
        let is_exponent =
            "+-".contains(letter) && "eE".contains(std::mem::replace(&mut previous, letter));
        previous = letter;
        !(is_letter(letter) || is_number && (letter == '.' || is_exponent))
    };
    rest.find(ends).unwrap_or(rest.len()).max(first.len_utf8())
}

#[derive(Debug)]
pub struct Node<'a> {
    /// A number, a name, an operator, or `if`.
    pub token: Token<'a>,
    pub kind: Kind,
    pub operands: Vec<Node<'a>>,
    depth: usize,
}

impl Node<'_> {
    /// How many nodes it has, itself included.
    pub fn size(&self) -> usize {
        1 + self.operands.iter().map(Node::size).sum::<usize>()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Number,
    Name,
    Subscript,
    Call,
    Operator,
    /// Its operands are its axes, and then its term.
    Reduction,
    /// The `:` or the comparison between a reduction's axis and its extent or its end.
    Axis,
}

/// From the loosest to the tightest.
const LEVELS: [&[&str]; 6] = [
    &["or"],
    &["and"],
    &["<", "<=", ">", ">=", "==", "!="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

pub struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Parser<'a> {
        let (mut tokens, mut end) = (Vec::new(), Token { text: "", line: 1, column: 1 });
        for (whole, line) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let code = whole.split('#').next().unwrap_or("").split("//").next().unwrap_or("");
            let mut rest = code.trim_start();
            while !rest.is_empty() {
                let (text, column) = (&rest[..token_length(rest)], code.len() - rest.len() + 1);
                tokens.push(Token { text, line, column });
                end = Token { text: "", line, column: column + text.len() };
                rest = rest[text.len()..].trim_start();
            }
        }
        tokens.push(end);
        Parser { tokens, at: 0, depth: 0 }
    }

    pub fn peek(&self, ahead: usize) -> Token<'a> {
        self.tokens[(self.at + ahead).min(self.tokens.len() - 1)]
    }

    pub fn take(&mut self) -> Token<'a> {
        let token = self.peek(0);
        self.at += 1;
        token
    }

    pub fn accept(&mut self, text: &str) -> bool {
        let is_next = self.peek(0).text == text;
        self.at += usize::from(is_next);
        is_next
    }

    pub fn unexpected(&self, wanted: &str) -> TextError {
        let token = self.peek(0);
        token.error(match token.text {
            "" => format!("expected {wanted}, but the file ends"),
            text => {
                format!("expected {wanted}, but found '{:.40}'", text.escape_debug().to_string())
            }
        })
    }

    pub fn expect(&mut self, text: &str) -> Result<(), TextError> {
        self.accept(text).then_some(()).ok_or_else(|| self.unexpected(&format!("'{text}'")))
    }

    pub fn name(&mut self) -> Result<Token<'a>, TextError> {
        if is_name(self.peek(0).text) { Ok(self.take()) } else { Err(self.unexpected("a name")) }
    }

    /// Items with commas between them, up to `end`.
    pub fn list<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, TextError>,
    ) -> Result<Vec<T>, TextError> {
        let mut items = Vec::new();
        while !self.accept(end) {
            if !items.is_empty() && !self.accept(",") {
                return Err(self.unexpected(&format!("',' or '{end}'")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn node(token: Token<'a>, kind: Kind, operands: Vec<Node<'a>>) -> Result<Node<'a>, TextError> {
        let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        Parser::check_depth(token, depth).map(|()| Node { token, kind, operands, depth })
    }

    fn check_depth(token: Token<'_>, depth: usize) -> Result<(), TextError> {
        (depth <= MAX_DEPTH).then_some(()).ok_or_else(|| {
            token.error(format!("the formula nests deeper than the limit of {MAX_DEPTH}"))
        })
    }

    /// Every word of the text.
    pub fn words(&self) -> HashSet<&'a str> {
        self.tokens.iter().map(|token| token.text).collect()
    }

    /// Outside brackets and conditions, `or` may be the name with which the next statement starts.
    pub fn formula(&mut self) -> Result<Node<'a>, TextError> {
        self.chain(1)
    }

    fn condition(&mut self) -> Result<Node<'a>, TextError> {
        self.chain(0)
    }

    /// `k: 8` or `k <= i`
    fn axis(&mut self) -> Result<Node<'a>, TextError> {
        let name = Parser::node(self.name()?, Kind::Name, Vec::new())?;
        let sign = self.peek(0);
        if !ORDERS.into_iter().any(|order| self.accept(order)) {
            self.expect(":")?;
        }
        Parser::node(sign, Kind::Axis, vec![name, self.formula()?])
    }

    /// Whether the axes of a reduction follow. A tensor may be called `sum` too.
    fn has_axes(&self, name: &str) -> bool {
        let sign = self.peek(2).text;
        Reduction::ALL.iter().any(|kind| kind.name() == name)
            && self.peek(0).text == "["
            && (sign == ":" || ORDERS.contains(&sign))
    }

    fn chain(&mut self, level: usize) -> Result<Node<'a>, TextError> {
        let Some(operators) = LEVELS.get(level) else {
            self.depth += 1;
            Parser::check_depth(self.peek(0), self.depth)?;
            return self.operand().inspect(|_| self.depth -= 1);
        };
        let mut left = self.chain(level + 1)?;
        while operators.contains(&self.peek(0).text) {
            let operator = self.take();
            left = Parser::node(operator, Kind::Operator, vec![left, self.chain(level + 1)?])?;
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Node<'a>, TextError> {
        let token = self.peek(0);
        let is_number =
            token.text.starts_with(|first: char| first.is_ascii_digit() || first == '.')
                || ["inf", "nan"].contains(&token.text);
        if !is_number && !is_name(token.text) && !["-", "(", "if"].contains(&token.text) {
            return Err(self.unexpected("a number, a name or '('"));
        }
        self.take();
        let (kind, operands) = match token.text {
            "(" => return self.condition().and_then(|inner| self.expect(")").map(|()| inner)),
            "-" => (Kind::Operator, vec![self.chain(LEVELS.len())?]),
            "if" => {
                let condition = self.condition()?;
                let then = self.expect("then").and_then(|()| self.formula())?;
                (
                    Kind::Operator,
                    vec![condition, then, self.expect("else").and_then(|()| self.formula())?],
                )
            }
            _ if is_number => (Kind::Number, Vec::new()),
            name if self.has_axes(name) => {
                self.take();
                let mut operands = self.list("]", Parser::axis)?;
                operands.push(self.formula()?);
                (Kind::Reduction, operands)
            }
            _ if self.accept("[") => (Kind::Subscript, self.list("]", Parser::formula)?),
            _ if self.accept("(") => (Kind::Call, self.list(")", Parser::formula)?),
            _ => (Kind::Name, Vec::new()),
        };
        Parser::node(token, kind, operands)
    }
}
