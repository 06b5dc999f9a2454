//! The reference for Einsum. It takes in one operand at a time, by a matrix product.

use std::collections::BTreeMap;
use std::num::Wrapping;

use anyhow::Result;
use ndarray::{ArrayD, Axis, IxDyn, LinalgScalar};

use super::Call;
use super::products::matmul;
use super::tensor::Tensor;

/// A letter's code. An axis of an ellipsis has a negative one, counted from the ellipsis's end.
type Label = i64;

/// The labels of one side's term, whose ellipsis stands for `count` axes.
fn labels(term: &str, count: usize) -> Vec<Label> {
    let letters = |text: &str| Vec::from_iter(text.bytes().map(Label::from));
    match term.split_once("...") {
        Some((left, right)) => {
            [letters(left), Vec::from_iter(-(count as Label)..0), letters(right)].concat()
        }
        None => letters(term),
    }
}

struct Equation {
    inputs: Vec<Vec<Label>>,
    output: Vec<Label>,
    sizes: BTreeMap<Label, usize>,
}

pub fn einsum(call: &Call<'_>) -> Result<Tensor> {
    let operands = Vec::from_iter(call.inputs.iter().flatten());
    let equation = Equation::new(&String::from_utf8_lossy(call.text("equation")), &operands);
    let first = call.input(0)?;
    if first.is_float() {
        let sums = equation.sum(operands.iter().map(|x| x.floats()))?;
        return Ok(Tensor::of_floats(first.kind, sums));
    }
    let sums = equation.sum(operands.iter().map(|x| x.integers().mapv(Wrapping)))?;
    Ok(Tensor::of_integers(first.kind, sums.mapv(|sum| sum.0)))
}

impl Equation {
    fn new(text: &str, operands: &[&Tensor]) -> Equation {
        let text = text.replace(' ', "");
        let (left, right) = text.split_once("->").unzip();
        let (mut inputs, mut sizes) = (Vec::new(), BTreeMap::new());
        for (term, x) in left.unwrap_or(&text).split(',').zip(operands) {
            let own = labels(term, x.rank() - labels(term, 0).len());
            for (label, size) in own.iter().zip(x.shape()).filter(|(_, size)| **size != 1) {
                sizes.insert(*label, *size);
            }
            inputs.push(own);
        }
        let all = inputs.concat();
        all.iter().for_each(|label| _ = sizes.entry(*label).or_insert(1));
        let is_free =
            |label: &Label| *label < 0 || all.iter().filter(|each| *each == label).count() == 1;
        let output = match right {
            Some(term) => labels(term, sizes.range(..0).count()),
            None => sizes.keys().copied().filter(is_free).collect(),
        };
        Equation { inputs, output, sizes }
    }

    fn shape(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| self.sizes[label]).collect()
    }

    /// The cells with one axis for each wanted label. That takes diagonals, stretches axes of size
    /// 1, and sums over the labels that are not wanted.
    fn arranged<T: LinalgScalar>(
        &self,
        cells: &ArrayD<T>,
        own: &[Label],
        wanted: &[Label],
    ) -> ArrayD<T> {
        let summed = self.sizes.keys().filter(|each| own.contains(each) && !wanted.contains(each));
        let order = Vec::from_iter(wanted.iter().chain(summed).copied());
        let sources = own.iter().filter_map(|label| order.iter().position(|each| each == label));
        let (sources, mut source) = (Vec::from_iter(sources), IxDyn::zeros(own.len()));
        let all = ArrayD::from_shape_fn(self.shape(&order), |index| {
            for (axis, size) in cells.shape().iter().enumerate() {
                source[axis] = index[sources[axis]].min(size - 1);
            }
            cells[&source]
        });
        (wanted.len()..order.len()).rev().fold(all, |all, axis| all.sum_axis(Axis(axis)))
    }

    fn sum<T: LinalgScalar>(&self, operands: impl Iterator<Item = ArrayD<T>>) -> Result<ArrayD<T>> {
        let (mut result, mut held) = (ArrayD::ones(Vec::new()), Vec::new());
        for (at, (cells, own)) in operands.zip(&self.inputs).enumerate() {
            let needed = [self.inputs[at + 1..].concat(), self.output.clone()].concat();
            let those = |wanted: [bool; 3]| {
                let places = |label: &Label| [&held, own, &needed].map(|each| each.contains(label));
                Vec::from_iter(self.sizes.keys().copied().filter(|label| places(label) == wanted))
            };
            let (batch, inner) = (those([true, true, true]), those([true, true, false]));
            let (rows, columns) = (those([true, false, true]), those([false, true, true]));
            let stack = |cells: &ArrayD<T>, own: &[Label], groups: [&[Label]; 3]| {
                let shape = groups.map(|group| self.shape(group).iter().product::<usize>());
                let all = self.arranged(cells, own, &groups.concat());
                all.to_shape(&shape[..]).map(|stack| stack.into_owned())
            };
            let left = stack(&result, &held, [&batch, &rows, &inner])?;
            let right = stack(&cells, own, [&batch, &inner, &columns])?;
            held = [batch, rows, columns].concat();
            result = matmul(left, right)?.into_shape_with_order(self.shape(&held))?;
        }
        Ok(self.arranged(&result, &held, &self.output))
    }
}
