//! NumPy's files: one array in a .npy, and several in a .npz.

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Data, MAX_CELLS, MAX_RANK};
use npyz::{DType, Endianness, NpyHeader, Order, WriterBuilder};
use zip::write::SimpleFileOptions;

pub use hopt_graph::{Array, Kind};

/// NumPy's own limit. The parser recurses on a header's brackets.
const MAX_HEADER_BYTES: usize = 10_000;

pub fn read(path: &Path) -> Result<Array> {
    let file =
        std::fs::File::open(path).with_context(|| format!("cannot open '{}'", path.display()))?;
    decode(file).with_context(|| format!("cannot read '{}' as a .npy file", path.display()))
}

fn decode(mut file: impl Read) -> Result<Array> {
    let mut start = Vec::new();
    file.by_ref().take(MAX_HEADER_BYTES as u64).read_to_end(&mut start)?;
    let text =
        start.get(10..).unwrap_or_default().split(|byte| *byte == b'\n').next().unwrap_or_default();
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
    // The bfloat16 of ml_dtypes, which JAX uses, is saved as two opaque bytes.
    let code = &ty.to_string()[1..];
    let kind = (Kind::of_code(code).or((code == "V2").then_some(Kind::Plain(Scalar::BF16))))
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
        let order: Vec<usize> = (0..reversed.len() - 1).rev().chain([reversed.len() - 1]).collect();
        bytes = ndarray::ArrayD::from_shape_vec(reversed, bytes)?
            .permuted_axes(order)
            .iter()
            .copied()
            .collect();
    }
    let shape = header.shape().iter().map(|extent| *extent as i64).collect();
    Ok(Array { kind, data: Data { element: kind.storage(), shape, bytes } })
}

pub fn to_npy(array: &Array) -> Result<Vec<u8>> {
    let order = if array.kind.storage().bytes() == 1 { '|' } else { '<' };
    let ty = DType::Plain(format!("{order}{}", array.kind.code()).parse()?);
    let shape: Vec<u64> = array.data.shape.iter().map(|extent| *extent as u64).collect();
    let mut bytes = npyz::WriteOptions::new_header_only()
        .dtype(ty)
        .shape(&shape)
        .writer(Vec::new())
        .write_header_only()?;
    bytes.extend(&array.data.bytes);
    Ok(bytes)
}

pub fn to_npz(arrays: &[(String, Array)]) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        let bytes = to_npy(array)?;
        archive.start_file(
            format!("{name}.npy"),
            SimpleFileOptions::default().large_file(bytes.len() >= 1 << 31),
        )?;
        std::io::Write::write_all(&mut archive, &bytes)?;
    }
    Ok(archive.finish()?.into_inner())
}

/// Each array of a .npz, under its name.
pub fn read_npz(path: &Path) -> Result<Vec<(String, Array)>> {
    let read = || {
        let mut archive =
            zip::ZipArchive::new(std::io::BufReader::new(std::fs::File::open(path)?))?;
        let count = archive.len();
        let member = |number: usize| {
            let member = archive.by_index(number)?;
            let name = member.name().strip_suffix(".npy").unwrap_or(member.name()).to_owned();
            decode(member).with_context(|| format!("in '{name}'")).map(|array| (name, array))
        };
        (0..count).map(member).collect::<Result<_>>()
    };
    read().with_context(|| format!("cannot read '{}' as a .npz file", path.display()))
}

/// The array in each file, under the name that comes with it.
pub fn read_all(given: &[(String, PathBuf)]) -> Result<Vec<(String, Array)>> {
    given.iter().map(|(name, path)| Ok((name.clone(), read(path)?))).collect()
}
