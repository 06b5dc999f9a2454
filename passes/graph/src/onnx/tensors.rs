//! The types and the data of a model's tensors, in its file or beside it.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Data, MAX_CELLS};

use super::proto;
use crate::{Array, Dim, Kind, dims};

/// This leaves room for the axes that reductions and blocked layouts add.
pub const MAX_RANK: usize = 8;
/// In the number of cells of a symbolic shape, once that is multiplied out.
const MAX_TERMS: usize = 1024;

const UINT4: i64 = 21;
const INT4: i64 = 22;

pub fn kind(code: i64) -> Result<Kind> {
    use Scalar::*;
    Ok(match code {
        1 => Kind::Plain(F32),
        2 => Kind::Unsigned(I8),
        3 => Kind::Plain(I8),
        4 => Kind::Unsigned(I16),
        5 => Kind::Plain(I16),
        6 => Kind::Plain(I32),
        7 => Kind::Plain(I64),
        8 => bail!("strings are not supported"),
        9 => Kind::Bool,
        10 => Kind::Plain(F16),
        11 => Kind::Plain(F64),
        12 => Kind::Unsigned(I32),
        13 => Kind::Unsigned(I64),
        16 => Kind::Plain(BF16),
        UINT4 | INT4 => bail!(
            "integers of four bits are supported only as initializers that DequantizeLinear reads"
        ),
        _ => bail!("the element type {code} is not supported"),
    })
}

/// The number of cells, if the shape is within the limits.
pub fn cells(shape: &[Dim]) -> Result<Dim> {
    ensure!(
        shape.len() <= MAX_RANK,
        "a tensor has {} axes, past the limit of {MAX_RANK}",
        shape.len()
    );
    ensure!(
        shape.iter().all(|size| size.fixed().is_none_or(|size| size >= 0)),
        "the shape {shape:?} has a negative size"
    );
    // A symbolic size counts for its largest factor, and each call checks the rest.
    let bound = shape.iter().map(|size| size.magnitude().max(1)).fold(1, i64::saturating_mul);
    ensure!(
        bound <= MAX_CELLS,
        "a tensor of shape {shape:?} is past the limit of {MAX_CELLS} cells"
    );
    let terms = shape.iter().map(|size| size.term_count().max(1)).fold(1, usize::saturating_mul);
    ensure!(terms <= MAX_TERMS, "the shape {shape:?} is too intricate; fix a dimension with --dim");
    Ok(shape.iter().product())
}

/// `model` is the path of the file that has it.
pub fn read(tensor: &proto::Tensor, model: &Path) -> Result<Array> {
    decode(tensor, tensor.raw.clone(), model)
}

/// The same, and it leaves the tensor without its data.
pub fn take(tensor: &mut proto::Tensor, model: &Path) -> Result<Array> {
    let name = tensor.name.clone();
    let mut tensor = std::mem::replace(tensor, proto::Tensor { name, ..Default::default() });
    let raw = std::mem::take(&mut tensor.raw);
    decode(&tensor, raw, model)
}

/// Gives a byte to each cell of the initializers of four bits that only DequantizeLinear reads, since
/// that makes the same of either type.
pub fn widen_nibbles(graph: &mut proto::Graph, model: &Path) -> Result<()> {
    let others = graph.nodes.iter().filter(|node| node.operator != "DequantizeLinear");
    let ports = graph.outputs.iter().chain(&graph.inputs).map(|port| &port.name);
    let kept: BTreeSet<&String> = others.flat_map(proto::Node::reads).chain(ports).collect();
    for tensor in &mut graph.initializers {
        let code = i64::from(tensor.element);
        if ![UINT4, INT4].contains(&code) || kept.contains(&tensor.name) {
            continue;
        }
        let (name, shape) = (tensor.name.clone(), tensor.shape.clone());
        let mut pairs = || {
            let count = cells(&dims(&shape))?.typical();
            (tensor.element, tensor.shape) = (2, vec![(count + 1) / 2]);
            take(tensor, model).map(|pairs| (pairs.data.bytes, count as usize))
        };
        let place = || format!("in the initializer '{name}' of shape {shape:?}, read as bytes");
        let (pairs, count) = pairs().with_context(place)?;
        let widen = |high: u8| if code == INT4 { (high as i8 >> 4) as u8 } else { high >> 4 };
        let raw =
            pairs.into_iter().flat_map(|pair| [pair << 4, pair].map(widen)).take(count).collect();
        let element = if code == INT4 { 3 } else { 2 };
        *tensor = proto::Tensor { name, shape, element, raw, ..Default::default() };
    }
    Ok(())
}

fn decode(tensor: &proto::Tensor, raw: Vec<u8>, model: &Path) -> Result<Array> {
    let kind = kind(tensor.element.into())?;
    let (element, size) = (kind.storage(), kind.storage().bytes() as usize);
    let length = cells(&dims(&tensor.shape))?.typical() as usize * size;
    let low_bytes = |words: &mut dyn Iterator<Item = u64>| {
        words.flat_map(|word| word.to_le_bytes().into_iter().take(size)).collect()
    };
    let mut bytes: Vec<u8> = match kind {
        _ if tensor.location == 1 => external(tensor, model, length)?,
        _ if !raw.is_empty() => raw,
        Kind::Plain(Scalar::F32) => {
            low_bytes(&mut tensor.floats.iter().map(|cell| cell.to_bits().into()))
        }
        Kind::Plain(Scalar::F64) => {
            low_bytes(&mut tensor.doubles.iter().map(|cell| cell.to_bits()))
        }
        Kind::Plain(Scalar::I64) => low_bytes(&mut tensor.int64s.iter().map(|cell| *cell as u64)),
        Kind::Unsigned(Scalar::I32 | Scalar::I64) => low_bytes(&mut tensor.uint64s.iter().copied()),
        _ => low_bytes(&mut tensor.int32s.iter().map(|cell| *cell as u64)),
    };
    ensure!(
        bytes.len() == length,
        "it has {} bytes of data, but its shape {:?} takes {length}",
        bytes.len(),
        tensor.shape
    );
    if kind == Kind::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok(Array { kind, data: Data { element, shape: tensor.shape.clone(), bytes } })
}

fn external(tensor: &proto::Tensor, model: &Path, length: usize) -> Result<Vec<u8>> {
    let entry = |key: &str| {
        tensor.external.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    };
    let number = |key: &str| {
        entry(key)
            .map(str::parse::<u64>)
            .transpose()
            .with_context(|| format!("its {key} is not a number"))
    };
    let location = entry("location").context("its external data has no location")?;
    let outside = || format!("its external data '{location}' is outside the model's folder");
    ensure!(
        Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
        outside()
    );
    let beside = std::path::absolute(model)?.with_file_name("");
    let path = beside
        .join(location)
        .canonicalize()
        .with_context(|| format!("cannot open its external data '{location}'"))?;
    ensure!(belongs_to_model(&path, &beside.canonicalize()?, &model.canonicalize()?), outside());
    let (metadata, offset) = (path.metadata()?, number("offset")?.unwrap_or(0));
    let is_whole = metadata.is_file() && offset.saturating_add(length as u64) <= metadata.len();
    ensure!(
        is_whole && number("length")?.is_none_or(|stated| stated == length as u64),
        "'{location}' does not have its {length} bytes at offset {offset}"
    );
    let (mut file, mut bytes) = (std::fs::File::open(path)?, vec![0; length]);
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// The folder of the `blobs` that holds a file, directly or in a folder named by two hexadecimal
/// digits. Hugging Face's cache has one for each repository, and one above those that they share.
fn owner_of_blob(file: &Path) -> Option<&Path> {
    let is_prefix = |name: &[u8]| name.len() == 2 && name.iter().all(u8::is_ascii_hexdigit);
    let mut folder = file.parent()?;
    if is_prefix(folder.file_name()?.as_encoded_bytes()) {
        folder = folder.parent()?;
    }
    folder.parent().filter(|_| folder.ends_with("blobs"))
}

/// Whether `data` is beside the link to a model, beside its file, or in the cache that stores that.
/// All three paths are canonical, so a link that came with the model leads nowhere else.
fn belongs_to_model(data: &Path, folder: &Path, model: &Path) -> bool {
    let is_cached = owner_of_blob(model).is_some()
        && owner_of_blob(data).is_some_and(|owner| folder.starts_with(owner));
    data.starts_with(folder) || data.starts_with(model.with_file_name("")) || is_cached
}

/// The files beside a model that hold its data.
pub fn external_files(model: &proto::Model, path: &Path) -> BTreeSet<PathBuf> {
    let (mut tensors, mut graphs) = (Vec::new(), Vec::from_iter(&model.graph));
    let mut nodes = Vec::from_iter(model.functions.iter().flat_map(|function| &function.nodes));
    while !(graphs.is_empty() && nodes.is_empty()) {
        for graph in graphs.drain(..) {
            tensors.extend(&graph.initializers);
            nodes.extend(&graph.nodes);
        }
        for node in nodes.drain(..) {
            tensors.extend(node.attributes.iter().flat_map(|attribute| &attribute.tensor));
            graphs.extend(node.graphs());
        }
    }
    let entries = tensors.into_iter().flat_map(|tensor| &tensor.external);
    entries
        .filter(|entry| entry.key == "location")
        .map(|entry| path.with_file_name("").join(&entry.value))
        .collect()
}
