//! NumPy's files: an array from a .npy, and several to a .npz.

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Data, MAX_CELLS, MAX_RANK};
use npyz::{DType, Endianness, NpyHeader, Order, WriterBuilder};
use zip::write::SimpleFileOptions;

/// NumPy's own limit. The parser recurses on a header's brackets.
const MAX_HEADER_BYTES: usize = 10_000;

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
    fn code(self) -> String {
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

    fn of_code(code: &str) -> Option<Kind> {
        let unsigned =
            Scalar::ALL.into_iter().filter(|element| !element.is_float()).map(Kind::Unsigned);
        unsigned
            .chain(Scalar::ALL.map(Kind::Plain))
            .chain([Kind::Bool])
            .find(|kind| kind.code() == code)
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

    pub fn read(path: &Path) -> Result<Array> {
        let file = std::fs::File::open(path)
            .with_context(|| format!("cannot open '{}'", path.display()))?;
        Array::decode(file)
            .with_context(|| format!("cannot read '{}' as a .npy file", path.display()))
    }

    fn decode(mut file: impl Read) -> Result<Array> {
        let mut start = Vec::new();
        file.by_ref().take(MAX_HEADER_BYTES as u64).read_to_end(&mut start)?;
        let text = start
            .get(10..)
            .unwrap_or_default()
            .split(|byte| *byte == b'\n')
            .next()
            .unwrap_or_default();
        let is_long = start.get(6) > Some(&1) && start.get(10..12) != Some(&[0, 0]);
        let sizes = text
            .split(|byte| !byte.is_ascii_digit())
            .filter_map(|digits| std::str::from_utf8(digits).ok()?.parse::<f64>().ok());
        let is_tame = text.iter().filter(|byte| b"([{".contains(byte)).count() < 8
            && sizes.map(|size| size.max(1.0)).product::<f64>() < 1e15;
        ensure!(
            !start.starts_with(b"\x93NUMPY") || is_tame && !is_long,
            "its header is not that of a plain array within the limit of {MAX_CELLS} cells"
        );
        let mut start = Cursor::new(start);
        let header = NpyHeader::from_reader(&mut start)?;
        let DType::Plain(ty) = header.dtype() else { return Err(anyhow!("it holds records")) };
        let kind = Kind::of_code(&ty.to_string()[1..])
            .ok_or_else(|| anyhow!("its type '{ty}' is not a number"))?;
        ensure!(
            header.len() <= MAX_CELLS as u64 && header.shape().len() <= MAX_RANK,
            "it is past the limit of {MAX_CELLS} cells or {MAX_RANK} axes"
        );
        let (size, mut bytes) = (kind.storage().bytes() as usize, Vec::new());
        let length = header.len() as usize * size;
        start.chain(file).take(length as u64).read_to_end(&mut bytes)?;
        ensure!(bytes.len() == length, "it ends after {} of its {length} bytes", bytes.len());
        if ty.endianness() == Endianness::Big {
            bytes.chunks_mut(size).for_each(<[u8]>::reverse);
        }
        if kind == Kind::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        if header.order() == Order::Fortran {
            let reversed: Vec<usize> =
                header.shape().iter().rev().map(|extent| *extent as usize).chain([size]).collect();
            let order: Vec<usize> =
                (0..reversed.len() - 1).rev().chain([reversed.len() - 1]).collect();
            bytes = ndarray::ArrayD::from_shape_vec(reversed, bytes)?
                .permuted_axes(order)
                .iter()
                .copied()
                .collect();
        }
        let shape = header.shape().iter().map(|extent| *extent as i64).collect();
        Ok(Array { kind, data: Data { element: kind.storage(), shape, bytes } })
    }

    pub fn to_npy(&self) -> Result<Vec<u8>> {
        let order = if self.kind.storage().bytes() == 1 { '|' } else { '<' };
        let ty = DType::Plain(format!("{order}{}", self.kind.code()).parse()?);
        let shape: Vec<u64> = self.data.shape.iter().map(|extent| *extent as u64).collect();
        let mut bytes = npyz::WriteOptions::new_header_only()
            .dtype(ty)
            .shape(&shape)
            .writer(Vec::new())
            .write_header_only()?;
        bytes.extend(&self.data.bytes);
        Ok(bytes)
    }
}

pub fn to_npz(arrays: &[(String, Array)]) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        let bytes = array.to_npy()?;
        archive.start_file(
            format!("{name}.npy"),
            SimpleFileOptions::default().large_file(bytes.len() >= 1 << 31),
        )?;
        std::io::Write::write_all(&mut archive, &bytes)?;
    }
    Ok(archive.finish()?.into_inner())
}

#[cfg(test)]
#[test]
fn a_difference_shows_unsigned_values() {
    let bytes = |bytes: [u8; 2]| Data { element: Scalar::I8, shape: vec![2], bytes: bytes.into() };
    let found = Array { kind: Kind::Unsigned(Scalar::I8), data: bytes([1, 200]) };
    assert_eq!(found.difference(bytes([1, 200])), None);
    assert!(found.difference(bytes([1, 255])).unwrap().ends_with("number 1, is 200, not 255"));
}
