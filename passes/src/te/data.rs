//! The cells of a tensor.

use half::{bf16, f16};

use crate::ir::Scalar;

/// Cells in row-major order, each little-endian.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Data {
    pub element: Scalar,
    pub shape: Vec<i64>,
    pub bytes: Vec<u8>,
}

/// Numbers in the widest type of their kind, which holds them exactly.
#[derive(Clone, Debug, PartialEq)]
pub enum Cells {
    Floats(Vec<f64>),
    Integers(Vec<i64>),
}

impl Cells {
    pub fn into_floats(self) -> Vec<f64> {
        match self {
            Cells::Floats(floats) => floats,
            Cells::Integers(integers) => integers.into_iter().map(|cell| cell as f64).collect(),
        }
    }

    pub fn into_integers(self) -> Vec<i64> {
        match self {
            Cells::Floats(floats) => floats.into_iter().map(|cell| cell as i64).collect(),
            Cells::Integers(integers) => integers,
        }
    }

    /// What [`super::Expr::Cast`] gives.
    pub fn cast(self, element: Scalar) -> Cells {
        let ((least, most), unused) = (element.limits(), 64 - 8 * element.bytes());
        match self {
            // By way of f64, they would be rounded twice.
            Cells::Integers(integers) if element.arithmetic() == Scalar::F32 => {
                let singles = integers.into_iter().map(|cell| f64::from(cell as f32));
                Cells::Floats(singles.collect()).cast(element)
            }
            _ if element.is_float() => {
                let round: fn(f64) -> f64 = match element {
                    Scalar::F16 => |cell| f16::from_f32(cell as f32).into(),
                    Scalar::BF16 => |cell| bf16::from_f32(cell as f32).into(),
                    Scalar::F32 => |cell| (cell as f32).into(),
                    _ => |cell| cell,
                };
                Cells::Floats(self.into_floats().into_iter().map(round).collect())
            }
            Cells::Floats(floats) => Cells::Integers(
                floats.into_iter().map(|cell| cell.clamp(least, most) as i64).collect(),
            ),
            Cells::Integers(integers) => {
                Cells::Integers(integers.into_iter().map(|cell| cell << unused >> unused).collect())
            }
        }
    }
}

fn decode<const N: usize, T>(bytes: &[u8], cell: impl Fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().map(|chunk| cell(*chunk)).collect()
}

fn encode<const N: usize, T: Copy>(cells: &[T], bytes: impl Fn(T) -> [u8; N]) -> Vec<u8> {
    cells.iter().map(|cell| bytes(*cell)).collect::<Vec<_>>().into_flattened()
}

impl Data {
    /// The cells are cast to `element`.
    pub fn new(element: Scalar, shape: &[i64], cells: Cells) -> Data {
        let bytes = match (cells.cast(element), element) {
            (Cells::Floats(cells), Scalar::F16) => {
                encode(&cells, |cell| f16::from_f64(cell).to_le_bytes())
            }
            (Cells::Floats(cells), Scalar::BF16) => {
                encode(&cells, |cell| bf16::from_f64(cell).to_le_bytes())
            }
            (Cells::Floats(cells), Scalar::F32) => {
                encode(&cells, |cell| (cell as f32).to_le_bytes())
            }
            (Cells::Floats(cells), _) => encode(&cells, f64::to_le_bytes),
            (Cells::Integers(cells), Scalar::I8) => encode(&cells, |cell| [cell as u8]),
            (Cells::Integers(cells), Scalar::I16) => {
                encode(&cells, |cell| (cell as i16).to_le_bytes())
            }
            (Cells::Integers(cells), Scalar::I32) => {
                encode(&cells, |cell| (cell as i32).to_le_bytes())
            }
            (Cells::Integers(cells), _) => encode(&cells, i64::to_le_bytes),
        };
        Data { element, shape: shape.into(), bytes }
    }

    pub fn cells(&self) -> Cells {
        let bytes = &self.bytes;
        match self.element {
            Scalar::F16 => Cells::Floats(decode(bytes, |cell| f16::from_le_bytes(cell).into())),
            Scalar::BF16 => Cells::Floats(decode(bytes, |cell| bf16::from_le_bytes(cell).into())),
            Scalar::F32 => Cells::Floats(decode(bytes, |cell| f32::from_le_bytes(cell).into())),
            Scalar::F64 => Cells::Floats(decode(bytes, f64::from_le_bytes)),
            Scalar::I8 => Cells::Integers(decode(bytes, |cell| i8::from_le_bytes(cell).into())),
            Scalar::I16 => Cells::Integers(decode(bytes, |cell| i16::from_le_bytes(cell).into())),
            Scalar::I32 => Cells::Integers(decode(bytes, |cell| i32::from_le_bytes(cell).into())),
            Scalar::I64 => Cells::Integers(decode(bytes, i64::from_le_bytes)),
        }
    }

    pub fn floats(&self) -> Vec<f64> {
        self.cells().into_floats()
    }

    /// Says where this first differs from `expected` by more than rounding could explain: for `f32`,
    /// by a ten-thousandth of the largest value.
    pub fn difference(&self, expected: &Data) -> Option<String> {
        if self.bytes == expected.bytes {
            return None;
        }
        let share = match self.element {
            Scalar::F64 => 1e-11,
            Scalar::F32 => 1e-4,
            Scalar::F16 | Scalar::BF16 => 1e-2,
            _ => -1.0,
        };
        let (found, wanted, size) =
            (self.floats(), expected.floats(), self.element.bytes() as usize);
        let finite = wanted.iter().filter(|cell| cell.is_finite());
        let tolerance = share * finite.fold(f64::MIN_POSITIVE, |most, cell| cell.abs().max(most));
        let is_wrong = |at: &usize| {
            let (found, wanted, bytes) = (found[*at], wanted[*at], at * size..(at + 1) * size);
            let is_close = (found - wanted).abs() <= tolerance || found.is_nan() && wanted.is_nan();
            !is_close && self.bytes[bytes.clone()] != expected.bytes[bytes]
        };
        let mut wrong = (0..found.len()).filter(is_wrong);
        let first = wrong.next()?;
        let position = |axis: usize| {
            first as i64 / self.shape[axis + 1..].iter().product::<i64>() % self.shape[axis]
        };
        let index: Vec<i64> = (0..self.shape.len()).map(position).collect();
        let spell = |data: &Data| match data.cells() {
            Cells::Floats(cells) => format!("{:?}", cells[first]),
            Cells::Integers(cells) => cells[first].to_string(),
        };
        Some(format!(
            "{} of {} cells differ from the reference; the first, at {index:?}, is {}, not {}",
            1 + wrong.count(),
            found.len(),
            spell(self),
            spell(expected)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_of_integers_shows_every_digit() {
        let data = |cell| Data::new(Scalar::I64, &[1], Cells::Integers(vec![cell]));
        let message = data(1 << 60).difference(&data((1 << 60) + 1)).unwrap();
        assert!(message.ends_with("is 1152921504606846976, not 1152921504606846977"), "{message}");
    }
}
