//! Sums of a few products whose factors lie side by side in 32-bit words.

use std::fmt;

use super::{Scalar, Span};

/// What each factor in a word may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    /// Bytes that use seven bits: from 0 to 127, and from -64 to 63.
    U7,
    I7,
    U8,
    I8,
    I16,
    BF16,
}

impl Cell {
    /// The narrowest first.
    pub const ALL: [Cell; 6] = [Self::U7, Self::I7, Self::U8, Self::I8, Self::I16, Self::BF16];

    pub fn name(self) -> &'static str {
        ["u7", "i7", "u8", "i8", "i16", "bf16"][self as usize]
    }

    pub fn element(self) -> Scalar {
        match self {
            Self::I16 => Scalar::I16,
            Self::BF16 => Scalar::BF16,
            _ => Scalar::I8,
        }
    }

    /// `None` for floats.
    pub fn span(self) -> Option<Span> {
        let ends = [(0, 127), (-64, 63), (0, 255), (-128, 127), (-32768, 32767)];
        ends.get(self as usize).map(|(least, most)| Span { least: *least, most: *most })
    }

    /// The narrowest that holds these integers, and is no narrower than the `source` that they come from.
    pub fn holding(span: Span, source: Scalar) -> Option<Cell> {
        let holds = |cell: &Cell| cell.span().is_some_and(|own| own.includes(span));
        let is_wide = |cell: &Cell| !source.is_float() && cell.element().bytes() >= source.bytes();
        Cell::ALL.into_iter().filter(is_wide).find(holds)
    }

    pub fn holds(self, other: Cell) -> bool {
        self == other || self.span().zip(other.span()).is_some_and(|(own, it)| own.includes(it))
    }

    /// The byte that has the other sign, and the same bits but for the highest.
    pub fn flipped(self) -> Option<Cell> {
        match self {
            Self::U8 => Some(Self::I8),
            Self::I7 | Self::I8 => Some(Self::U8),
            _ => None,
        }
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U7 | Self::U8)
    }

    /// The factor at this place of a word. The first has the lowest bits.
    fn read(self, word: i64, place: i64) -> f64 {
        let bits = word >> (8 * self.element().bytes() * place);
        match self {
            Self::U7 | Self::U8 => (bits as u8).into(),
            Self::I7 | Self::I8 => (bits as i8).into(),
            Self::I16 => (bits as i16).into(),
            Self::BF16 => half::bf16::from_bits(bits as u16).into(),
        }
    }
}

/// `sum[t] a[t] * b[t]` over the cells of two words. Both kinds of cell have one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dot(pub [Cell; 2]);

impl Dot {
    /// What formulas call `dot4`.
    pub const BYTES: Dot = Dot([Cell::U8, Cell::I8]);

    pub fn terms(self) -> i64 {
        4 / self.0[0].element().bytes()
    }

    pub fn result(self) -> Scalar {
        self.0[0].element().accumulator()
    }

    /// Integers wrap.
    pub fn apply(self, a: i64, b: i64) -> f64 {
        let term = |place| self.0[0].read(a, place) * self.0[1].read(b, place);
        let sum: f64 = (0..self.terms()).map(term).sum();
        if self.result().is_float() { sum } else { f64::from(sum as i64 as i32) }
    }

    /// By the name that it is shown with.
    pub fn named(name: &str) -> Option<Dot> {
        let all = Cell::ALL.into_iter().flat_map(|a| Cell::ALL.map(|b| Dot([a, b])));
        all.filter(|Dot([a, b])| a.element() == b.element()).find(|dot| dot.to_string() == name)
    }
}

impl fmt::Display for Dot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}*{}", self.0[0].name(), self.0[1].name())
    }
}
