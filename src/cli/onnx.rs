//! The flags for ONNX models.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use hopt_graph::passes::Pass;

use super::input;
use crate::onnx::Settings;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "ONNX models")]
#[group(id = "model")]
pub struct Flags {
    /// An input's value; may be repeated. One that decides a shape is compiled in as a constant
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = input::named::<PathBuf>)]
    pub inputs: Vec<(String, PathBuf)>,
    /// An input's shape, such as x=1x3x224x224; may be repeated
    #[arg(long = "shape", value_name = "NAME=AxBx...", value_parser = shape)]
    pub shapes: Vec<(String, Vec<i64>)>,
    /// Print the graph on standard error after these graph passes
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = pass(|_| true))]
    print_graph_after: Vec<Pass>,
    /// Write the graph after each pass to this folder, as text and as Graphviz
    #[arg(long, value_name = "DIR")]
    dump_graphs: Option<PathBuf>,
    /// Leave out these graph passes, to see what they gain
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = pass(Pass::is_optional))]
    without: Vec<Pass>,
    /// Compile every kernel anew, and keep none
    #[arg(long)]
    no_cache: bool,
}

impl Flags {
    /// Refuses two values for one input, whether or not the command goes on to use them.
    pub fn check(&self) -> Result<()> {
        for (at, (name, _)) in self.inputs.iter().enumerate() {
            let is_first = self.inputs[..at].iter().all(|(other, _)| other != name);
            ensure!(is_first, "the input '{name}' is given twice");
        }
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

    pub fn settings(&self) -> Settings {
        Settings {
            inputs: self.inputs.clone(),
            shapes: self.shapes.clone(),
            shown: self.print_graph_after.clone(),
            dump_folder: self.dump_graphs.clone(),
            without: self.without.clone(),
            bypasses_cache: self.no_cache,
        }
    }
}

fn pass(is_offered: fn(Pass) -> bool) -> impl TypedValueParser<Value = Pass> {
    let offered = Pass::TABLE.into_iter().filter(|(pass, ..)| is_offered(*pass));
    PossibleValuesParser::new(
        offered.map(|(_, name, summary)| PossibleValue::new(name).help(summary)),
    )
    .map(|name| Pass::named(&name).expect("it is in the table"))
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
