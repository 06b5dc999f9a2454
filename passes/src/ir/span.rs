//! The least and the greatest value that an integer can have.

use super::{Binary, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub least: i128,
    pub most: i128,
}

impl Span {
    pub fn point(value: f64) -> Span {
        Span { least: value as i128, most: value as i128 }
    }

    /// All that an integer of this type holds.
    pub fn of(element: Scalar) -> Span {
        let half = 1 << (8 * element.bytes() - 1);
        Span { least: -half, most: half - 1 }
    }

    pub fn includes(self, other: Span) -> bool {
        self.least <= other.least && other.most <= self.most
    }

    /// After a conversion to this type, which may wrap.
    pub fn within(self, element: Scalar) -> Span {
        if Span::of(element).includes(self) { self } else { Span::of(element) }
    }

    /// Of `self <kind> other`, computed in `element`.
    pub fn combine(self, kind: Binary, other: Span, element: Scalar) -> Span {
        let at_corners = |apply: fn(i128, i128) -> i128| {
            let [a, b] = [self, other].map(|span| [span.least, span.most]);
            let corners = [0, 1, 2, 3].map(|at| apply(a[at / 2], b[at % 2]));
            let [least, most] =
                [i128::min, i128::max].map(|it| corners.into_iter().fold(corners[0], it));
            Span { least, most }
        };
        let is_count = Span { least: 0, most: i128::from(8 * element.bytes() - 1) }.includes(other);
        let masks = [self, other].into_iter().filter(|span| span.least >= 0);
        let exact = match (kind, masks.map(|span| span.most).min()) {
            (Binary::Add, _) => at_corners(|a, b| a + b),
            (Binary::Sub, _) => at_corners(|a, b| a - b),
            (Binary::Mul, _) => at_corners(|a, b| a * b),
            (Binary::Max, _) => at_corners(i128::max),
            (Binary::Min, _) => at_corners(i128::min),
            (Binary::ShiftRight, _) if is_count => at_corners(|a, b| a >> b),
            (Binary::And, Some(most)) => Span { least: 0, most },
            _ => Span::of(element),
        };
        exact.within(element)
    }
}
