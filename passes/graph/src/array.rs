//! The arrays that a caller gives and gets, and their types.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Data};

/// An element type as files and models have it. The compiler's own integers have no sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A float or a signed integer.
    Plain(Scalar),
    Unsigned(Scalar),
    /// A byte that is 0 or 1.
    Bool,
}

impl Kind {
    #[inline]
    pub fn storage(self) -> Scalar {
        match self {
            Kind::Plain(element) | Kind::Unsigned(element) => element,
            Kind::Bool => Scalar::I8,
        }
    }

    /// The integer of this type that has the same low bits.
    pub fn wrap(self, value: i128) -> i128 {
        let unused = 128 - 8 * self.storage().bytes();
        match self {
            Kind::Plain(_) => value << unused >> unused,
            _ => ((value as u128) << unused >> unused) as i128,
        }
    }

    /// NumPy's name, without the byte order. It has no `bf16`, which goes as its bits.
    pub fn code(self) -> String {
        let letter = match self {
            Kind::Bool => 'b',
            Kind::Unsigned(_) | Kind::Plain(Scalar::BF16) => 'u',
            Kind::Plain(element) => {
                if element.is_float() {
                    'f'
                } else {
                    'i'
                }
            }
        };
        format!("{letter}{}", self.storage().bytes())
    }

    fn all() -> impl Iterator<Item = Kind> {
        let unsigned =
            Scalar::ALL.into_iter().filter(|element| !element.is_float()).map(Kind::Unsigned);
        unsigned.chain(Scalar::ALL.map(Kind::Plain)).chain([Kind::Bool])
    }

    pub fn of_code(code: &str) -> Option<Kind> {
        Kind::all().find(|kind| kind.code() == code)
    }

    /// By the name that it is shown with.
    pub fn named(name: &str) -> Option<Kind> {
        Kind::all().find(|kind| kind.to_string() == name)
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Kind::Plain(element) => write!(out, "{element}"),
            Kind::Unsigned(element) => write!(out, "u{}", 8 * element.bytes()),
            Kind::Bool => out.write_str("bool"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub kind: Kind,
    pub data: Data,
}

impl Array {
    pub fn plain(data: Data) -> Array {
        Array { kind: Kind::Plain(data.element), data }
    }

    /// The value of each cell, unless they are floats.
    pub fn integers(&self) -> Option<Vec<i128>> {
        let Cells::Integers(cells) = self.data.cells() else { return None };
        Some(cells.into_iter().map(|cell| self.kind.wrap(cell.into())).collect())
    }

    /// The first cells, each with the digits that its type holds.
    pub fn spell(&self, count: usize) -> Vec<String> {
        let bytes = self.data.bytes.iter().take(count * self.data.element.bytes() as usize);
        let data =
            Data { element: self.data.element, shape: Vec::new(), bytes: bytes.copied().collect() };
        let start = Array { kind: self.kind, data };
        let float = |cell: f64| match self.kind {
            Kind::Plain(Scalar::F64) => cell.to_string(),
            _ => (cell as f32).to_string(),
        };
        match start.integers() {
            Some(cells) => cells.iter().map(i128::to_string).collect(),
            None => start.data.floats().into_iter().map(float).collect(),
        }
    }

    /// As [`Data::difference`], which would show an unsigned number as a signed one.
    pub fn difference(&self, expected: Data) -> Option<String> {
        let expected = Array { kind: self.kind, data: expected };
        let (Kind::Unsigned(_), Some(found), Some(wanted)) =
            (self.kind, self.integers(), expected.integers())
        else {
            return self.data.difference(&expected.data);
        };
        let mut wrong = found.iter().zip(&wanted).enumerate().filter(|(_, (a, b))| a != b);
        let (at, (found, right)) = wrong.next()?;
        Some(format!(
            "{} of {} cells differ from the reference; the first, number {at}, is {found}, not {right}",
            1 + wrong.count(),
            wanted.len()
        ))
    }

    pub fn check_kind(&self, kind: Kind, name: &str) -> Result<()> {
        ensure!(
            self.kind.code() == kind.code(),
            "the input '{name}' must be {kind}, but is {}",
            self.kind
        );
        Ok(())
    }

    /// Its cells, if they are of this type.
    pub fn into_data(mut self, kind: Kind, name: &str) -> Result<Data> {
        self.check_kind(kind, name)?;
        self.data.element = kind.storage();
        Ok(self.data)
    }
}

/// Refuses a value for an input that does not exist.
pub fn check_names<'a>(given: impl IntoIterator<Item = &'a String>, known: &[&str]) -> Result<()> {
    let names: HashSet<&str> = known.iter().copied().collect();
    let unknown = given.into_iter().find(|name| !names.contains(name.as_str()));
    unknown.map_or(Ok(()), |name| {
        bail!("there is no input '{name}'; the inputs are {}", known.join(", "))
    })
}

#[cfg(test)]
#[test]
fn a_difference_shows_unsigned_values() {
    let bytes = |bytes: [u8; 2]| Data { element: Scalar::I8, shape: vec![2], bytes: bytes.into() };
    let found = Array { kind: Kind::Unsigned(Scalar::I8), data: bytes([1, 200]) };
    assert_eq!(found.difference(bytes([1, 200])), None);
    assert!(found.difference(bytes([1, 255])).unwrap().ends_with("number 1, is 200, not 255"));
}
