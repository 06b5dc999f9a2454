//! Einsum, as a product of two operands at a time.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use hopt_passes::ir::{Affine, Reduction, Var};

use crate::Dim;
use crate::einsum::{Equation, Label, Step};
use crate::onnx::context::Context;
use crate::onnx::importer::Named;

#[derive(Clone)]
struct Term {
    named: Named,
    labels: Vec<Label>,
}

/// The product of `terms`, summed over all labels but those that are `kept`.
fn contract(node: &mut Context<'_, '_>, terms: &[Term], kept: Vec<Label>) -> Result<Term> {
    let mut sizes = BTreeMap::<Label, Dim>::new();
    for Term { named, labels } in terms {
        for (label, size) in labels.iter().zip(node.shape(*named)) {
            let known = sizes.get(label).cloned().unwrap_or(1.into());
            sizes.insert(*label, node.common_shape(&[&[known], &[size]])?.remove(0));
        }
    }
    let summed = Vec::from_iter(sizes.keys().copied().filter(|label| !kept.contains(label)));
    let [shape, extents] =
        [&kept, &summed].map(|all| Vec::from_iter(all.iter().map(|it| sizes[it].clone())));
    let order = [&kept[..], &summed].concat();
    let axis = |label: &Label| {
        Affine::from(Var(order.iter().position(|it| it == label).unwrap_or(0) as u32))
    };
    let inputs = Vec::from_iter(terms.iter().map(|term| term.named));
    let named = node.compute(&inputs, (inputs[0].kind, &shape), |node, given| {
        let cells = given
            .iter()
            .zip(terms)
            .map(|(it, term)| it.at(&Vec::from_iter(term.labels.iter().map(axis))));
        let product = cells.reduce(|a, b| a * b).context("it has no input")?;
        Ok(node.reduce(&shape, Reduction::Add, &extents, product)?.cell(shape.len()))
    })?;
    Ok(Term { named, labels: kept })
}

pub fn einsum(node: &mut Context<'_, '_>) -> Result<()> {
    let (text, kind) = (node.text("equation", ""), node.named(0)?.kind);
    let inputs = (0..node.input_count()).map(|at| node.named_like(at, kind));
    let inputs: Vec<Named> = inputs.collect::<Result<_>>()?;
    let shapes = Vec::from_iter(inputs.iter().map(|named| node.shape(*named)));
    let equation = Equation::parse(text, &Vec::from_iter(shapes.iter().map(Vec::len)))
        .with_context(|| format!("its equation '{text}' does not fit its inputs"))?;
    let steps = equation.steps(|wanted| {
        let axes = equation.operands.iter().flatten().zip(shapes.iter().flatten());
        axes.filter(|(label, _)| **label == wanted).map(|(_, it)| it.typical()).max().unwrap_or(1)
    });
    let terms = inputs.into_iter().zip(equation.operands);
    let mut terms = Vec::from_iter(terms.map(|(named, labels)| Term { named, labels }));
    for Step { terms: taken, kept } in steps {
        let taken = Vec::from_iter(taken.into_iter().map(|at| terms[at].clone()));
        terms.push(contract(node, &taken, kept)?);
    }
    node.give(0, terms[terms.len() - 1].named);
    Ok(())
}
