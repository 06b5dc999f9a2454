//! Computes a mask where it is read, if it follows from the positions alone.
//!
//! Exporters build a causal mask from a Range or a Trilu, with a cell for each pair of positions.

use std::collections::HashMap;

use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::{Dag, Expr, TensorId};

use crate::{Graph, Node, Value, ValueId, Work};

/// A longer formula would cost more for each score than the load that it saves.
const MAX_PARTS: usize = 48;

/// Puts the formulas of the tensors that are `known` in place of their reads.
fn substitute(body: &mut Expr, known: &HashMap<TensorId, Expr>) {
    body.rewrite(&mut |part| match part {
        Expr::Load(read, index) if known.contains_key(read) => *part = known[read].at(index),
        _ => {}
    });
}

fn of_inputs(node: &Node, dag: &Dag, formulas: &HashMap<ValueId, Expr>) -> HashMap<TensorId, Expr> {
    let inputs = dag.inputs().into_iter().zip(&node.inputs);
    inputs.filter_map(|(id, value)| Some((id, formulas.get(value)?.clone()))).collect()
}

/// The node's one result as a formula that reads nothing.
fn formula_of(node: &Node, formulas: &HashMap<ValueId, Expr>) -> Option<Expr> {
    let dag = node.dag().filter(|_| node.outputs.len() == 1)?;
    let mut known = of_inputs(node, dag, formulas);
    for (id, compute) in dag.ids().filter_map(|id| Some((id, dag[id].compute()?))) {
        let mut body = compute.body.clone();
        substitute(&mut body, &known);
        // Under a cast, arithmetic on bare constants would be done in `f64`.
        let is_bare =
            |part: &&Expr| matches!(part, Expr::Binary(..)) && part.element(dag).is_none();
        let parts = body.parts();
        let count = parts.iter().filter(|part| !matches!(part, Expr::Cast(..))).count();
        let is_small = count <= MAX_PARTS && !parts.iter().any(is_bare);
        (is_small && compute.reduction.is_none() && body.reads().is_empty()).then_some(())?;
        known.insert(id, body.cast(dag[id].element));
    }
    known.remove(&dag.outputs()[0])
}

/// The same for a view that only adds or drops axes of one cell.
fn formula_of_view(
    node: &Node,
    values: &[Value],
    formulas: &HashMap<ValueId, Expr>,
) -> Option<Expr> {
    let ([input], [output], true) = (&node.inputs[..], &node.outputs[..], node.is_view()) else {
        return None;
    };
    let (from, to) = (&values[input.0], &values[output.0]);
    let mut long = to.shape.iter().zip(0..).filter(|(size, _)| **size != 1);
    let index = from.shape.iter().map(|size| match *size == 1 {
        true => Some(Affine::default()),
        false => long.next().filter(|(other, _)| *other == size).map(|(_, axis)| Var(axis).into()),
    });
    let index: Vec<Affine> = index.collect::<Option<_>>()?;
    Some(formulas.get(input).filter(|_| from.kind == to.kind)?.at(&index))
}

pub fn compute_in_place(graph: &mut Graph) {
    let mut formulas = HashMap::new();
    for node in &mut graph.nodes {
        let of_view = || formula_of_view(node, &graph.values, &formulas);
        if let Some(formula) = formula_of(node, &formulas).or_else(of_view) {
            formulas.insert(node.outputs[0], formula);
        }
        let Some(dag) = node.dag().filter(|_| node.operator == "Attention") else { continue };
        let mut known = of_inputs(node, dag, &formulas);
        known.retain(|id, _| dag[*id].shape.iter().filter(|size| **size > 1).count() > 1);
        let Work::Formulas(dag) = &mut node.work else { continue };
        let stages = dag.tensors.iter_mut().filter_map(|tensor| tensor.compute_mut());
        stages.filter(|it| it.reduction.is_none()).for_each(|it| substitute(&mut it.body, &known));
    }
}
