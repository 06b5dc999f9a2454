//! The flags for ONNX models.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use hopt_graph::onnx::Bound;
use hopt_graph::passes::{Pass, Precision};
use hopt_graph::sizes::MAX_SIZE;

use super::input;
use crate::execute::Arrays;
use crate::npy;
use crate::onnx::Settings;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "ONNX models")]
#[group(id = "model")]
pub struct Flags {
    /// An input's value, or a FILE.npz with several; may be repeated. One that decides a shape is compiled in as a constant
    // A .npz has an empty name.
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = feed)]
    pub inputs: Vec<(String, PathBuf)>,
    /// An input's shape, such as x=1x3x224x224; may be repeated
    #[arg(long = "shape", value_name = "NAME=AxBx...", value_parser = shape)]
    pub shapes: Vec<(String, Vec<i64>)>,
    /// Fix a dimension, as in batch=1, or bound it, as in length=1..512; may be repeated. One without a name is INPUT:AXIS
    #[arg(long = "dim", value_name = "NAME=N|A..B", value_parser = dimension)]
    dimensions: Vec<(String, [i64; 2])>,
    /// The size of a dimension that kernels are planned for; may be repeated [default: 1 for a batch, 224 for an image's side, or 128]
    #[arg(long, value_name = "NAME=N", value_parser = input::named::<i64>)]
    typical: Vec<(String, i64)>,
    /// Round the large f32 weights to this type. It changes the results, and hopt build says by how much
    #[arg(long, value_name = "TYPE", value_parser = precision())]
    weights: Option<Precision>,
    /// Print the graph on standard error after these graph passes
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = pass(|_| true))]
    print_graph_after: Vec<Pass>,
    /// Write the graph after each pass to this folder, as text and as Graphviz
    #[arg(long, value_name = "DIR")]
    dump_graphs: Option<PathBuf>,
    /// Leave out these graph passes, to see what they gain
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = pass(Pass::is_optional))]
    without: Vec<Pass>,
    /// Compile everything anew, and keep nothing
    #[arg(long)]
    no_cache: bool,
}

impl Flags {
    /// Refuses two values for one input, whether or not the command goes on to use them.
    pub fn check(&self) -> Result<()> {
        check_once(
            self.inputs.iter().map(|(name, _)| name).filter(|name| !name.is_empty()),
            "input",
        )?;
        check_once(self.dimensions.iter().map(|(name, _)| name), "dimension")?;
        check_once(self.typical.iter().map(|(name, _)| name), "typical size of")?;
        for (name, shape) in &self.shapes {
            for (_, other) in self.shapes.iter().filter(|(other, _)| other == name) {
                ensure!(
                    other == shape,
                    "the input '{name}' is given two shapes, {shape:?} and {other:?}"
                );
            }
        }
        Ok(())
    }

    /// Whether a flag is given that only a model takes.
    pub(super) fn has_sizes(&self) -> bool {
        !(self.shapes.is_empty() && self.dimensions.is_empty() && self.typical.is_empty())
    }

    pub(super) fn has_weights(&self) -> bool {
        self.weights.is_some()
    }

    pub(super) fn arrays(&self) -> Result<Arrays> {
        read_all(&self.inputs)
    }

    fn bounds(&self) -> Vec<(String, Bound)> {
        let mut all = BTreeMap::<String, Bound>::new();
        self.dimensions
            .iter()
            .for_each(|(name, it)| all.entry(name.clone()).or_default().range = Some(*it));
        self.typical
            .iter()
            .for_each(|(name, it)| all.entry(name.clone()).or_default().typical = Some(*it));
        all.into_iter().collect()
    }

    pub fn settings(&self) -> Settings {
        Settings {
            dimensions: self.bounds(),
            shapes: self.shapes.clone(),
            shown: self.print_graph_after.clone(),
            dump_folder: self.dump_graphs.clone(),
            without: self.without.clone(),
            weights: self.weights,
            bypasses_cache: self.no_cache,
        }
    }
}

fn check_once<'a>(mut names: impl Iterator<Item = &'a String>, noun: &str) -> Result<()> {
    let mut seen = HashSet::new();
    names
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |name| bail!("the {noun} '{name}' is given twice"))
}

/// The files as [`feed`] names them.
pub(super) fn read_all(files: &[(String, PathBuf)]) -> Result<Arrays> {
    let mut all = Vec::new();
    for (name, path) in files {
        all.extend(if name.is_empty() {
            npy::read_npz(path)?
        } else {
            vec![(name.clone(), npy::read(path)?)]
        });
    }
    check_once(all.iter().map(|(name, _)| name), "input").map(|()| all)
}

pub(super) fn feed(text: &str) -> Result<(String, PathBuf), String> {
    match input::named::<PathBuf>(text) {
        _ if text.to_lowercase().ends_with(".npz")
            && (!text.contains('=') || Path::new(text).exists()) =>
        {
            Ok((String::new(), text.into()))
        }
        Ok((name, path)) if !name.is_empty() => Ok((name, path)),
        _ => Err("expected NAME=FILE.npy, or FILE.npz".into()),
    }
}

fn dimension(text: &str) -> Result<(String, [i64; 2]), String> {
    let (name, range): (String, String) = input::named(text)?;
    let size = |text: &str, default: Option<i64>| {
        if text.is_empty() { default } else { text.parse().ok() }
    };
    let ends = match range.split_once("..") {
        Some((least, most)) => size(least, Some(0)).zip(size(most, Some(MAX_SIZE))),
        None => size(&range, None).map(|size| (size, size)),
    };
    let ends = ends.filter(|(least, most)| 0 <= *least && least <= most && *most <= MAX_SIZE);
    let complaint =
        format!("a dimension is a size or a range, such as 8 or 1..512, within 0 to {MAX_SIZE}");
    Ok((name, ends.ok_or(complaint)?.into()))
}

fn pass(is_offered: fn(Pass) -> bool) -> impl TypedValueParser<Value = Pass> {
    let offered = Pass::TABLE.into_iter().filter(|(pass, ..)| is_offered(*pass));
    PossibleValuesParser::new(
        offered.map(|(_, name, summary)| PossibleValue::new(name).help(summary)),
    )
    .map(|name| Pass::named(&name).expect("it is in the table"))
}

fn precision() -> impl TypedValueParser<Value = Precision> {
    let named = |name: String| Precision::ALL.into_iter().find(|it| it.name() == name);
    PossibleValuesParser::new(Precision::ALL.map(Precision::name))
        .try_map(move |name| named(name).ok_or("no such type"))
}

fn shape(text: &str) -> Result<(String, Vec<i64>), String> {
    let (name, sizes): (String, String) = input::named(text)?;
    let sizes = sizes
        .split(['x', 'X', ','])
        .filter(|_| !sizes.is_empty())
        .map(|size| size.parse().ok().filter(|size| *size >= 0));
    Ok((
        name,
        sizes
            .collect::<Option<_>>()
            .ok_or("a shape is sizes with x between them, such as 1x3x224x224")?,
    ))
}
