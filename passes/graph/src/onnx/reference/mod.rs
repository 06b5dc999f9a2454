//! What `--verify` compares with: each node of the file, computed by NumPy-like array operations.
//!
//! It is a second reading of the standard. It must use nothing of the operators' rules, the graph or
//! the tensor expressions, or it would repeat their faults. The importer has accepted the model, so
//! nodes are taken to be well formed.
//!
//! A node computes in `f64` or `i128`, and rounds or wraps its results once.

mod arithmetic;
mod attention;
mod control;
mod einsum;
mod functions;
mod indexing;
mod lanes;
mod movement;
mod products;
mod quantized;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod scope;
mod tensor;
mod windows;

use std::path::Path;

use anyhow::{Context, Result};
use hopt_passes::te::Data;

use super::proto;
use crate::Array;
use scope::{Scope, Values};
use tensor::Tensor;

/// A node with the values of its inputs.
struct Call<'a> {
    node: &'a proto::Node,
    inputs: Vec<Option<Tensor>>,
    /// What its graphs read from around it.
    outer: Values,
    opset: i64,
    scope: &'a Scope<'a>,
}

impl Call<'_> {
    fn optional(&self, at: usize) -> Option<&Tensor> {
        self.inputs.get(at)?.as_ref()
    }

    fn input(&self, at: usize) -> Result<&Tensor> {
        self.optional(at).with_context(|| format!("its input {at} is missing"))
    }

    fn attribute(&self, name: &str) -> Option<&proto::Attribute> {
        self.node.attributes.iter().find(|attribute| attribute.name == name)
    }

    fn integer(&self, name: &str) -> Option<i64> {
        Some(self.attribute(name)?.integer)
    }

    fn is_set(&self, name: &str) -> bool {
        self.integer(name).is_some_and(|flag| flag != 0)
    }

    fn float(&self, name: &str, default: f32) -> f64 {
        self.attribute(name).map_or(default, |attribute| attribute.float).into()
    }

    fn text(&self, name: &str) -> &[u8] {
        self.attribute(name).map_or(&[], |attribute| &attribute.text)
    }

    fn integers(&self, name: &str) -> Vec<i64> {
        self.attribute(name).map(|attribute| attribute.integers.clone()).unwrap_or_default()
    }

    /// A list that is an attribute at some opsets and an input at others. Empty if it is neither.
    fn list(&self, name: &str, at: usize) -> Vec<i64> {
        self.optional(at).map_or_else(|| self.integers(name), Tensor::list)
    }

    /// The attribute `axis`, for the first input.
    fn axis(&self, default: i64) -> Result<usize> {
        Ok(from_end(self.integer("axis").unwrap_or(default), self.input(0)?.rank()))
    }

    fn results(&self) -> Result<Vec<Tensor>> {
        // A function of the model comes first, since it may have the name of a standard operator.
        let families = [
            control::run,
            arithmetic::run,
            attention::run,
            indexing::run,
            lanes::run,
            movement::run,
            products::run,
            quantized::run,
            recurrent::run,
            reductions::run,
            resize::run,
            sampling::run,
            windows::run,
        ];
        let found = families.into_iter().find_map(|run| run(self).transpose());
        found.context("the operator has no reference")?
    }
}

/// What a family of operators gives for a node, or `None` if that is of another family.
type Outcome = Result<Option<Vec<Tensor>>>;

/// A place among `count`, which is counted from the end if it is negative.
fn from_end(place: i64, count: usize) -> usize {
    (if place < 0 { place + count as i64 } else { place }) as usize
}

/// The outputs of these names, of the model in the file.
pub fn run(path: &Path, inputs: Vec<(String, Array)>, outputs: &[&str]) -> Result<Vec<Data>> {
    let mut model = proto::read(path)?;
    model.graph.iter_mut().try_for_each(|graph| super::tensors::widen_nibbles(graph, path))?;
    evaluate(&model, path, inputs, outputs)
}

/// The same, for a model that has been read from `path`.
pub fn evaluate(
    model: &proto::Model,
    path: &Path,
    inputs: Vec<(String, Array)>,
    outputs: &[&str],
) -> Result<Vec<Data>> {
    let given = |(name, array): (String, Array)| Ok((name, Some(Tensor::of_array(&array)?)));
    let known = inputs.into_iter().map(given).collect::<Result<_>>()?;
    let results = Scope::of_model(model, path)?.evaluate(known, outputs)?;
    Ok(results.iter().map(Tensor::data).collect())
}
