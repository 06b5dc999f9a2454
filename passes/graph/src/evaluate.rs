//! Computes nodes whose inputs are constants.

use std::sync::Arc;

use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::{self, Dag, Data, Expr};

use crate::graph::Pieces;
use crate::{Graph, Node, ValueId, Work, fixed, formulas};

/// The outputs of a valid DAG.
pub fn evaluate(dag: &Dag, inputs: &[&Data]) -> Vec<Data> {
    rearranged(dag, inputs).map_or_else(|| te::evaluate(dag, inputs), |moved| vec![moved])
}

/// The slope of an index along each of `rank` axes. `None` if it divides.
fn slopes(index: &Affine, rank: usize) -> Option<Vec<i64>> {
    (0..rank as u32).map(|axis| index.coefficient(Var(axis))).collect()
}

/// The result of a DAG that only moves the cells of one tensor, and perhaps pads them with zeros.
/// Weights are transposed and packed so, and their bytes need not become numbers on the way.
fn rearranged(dag: &Dag, inputs: &[&Data]) -> Option<Data> {
    let [source, target] = &dag.tensors[..] else { return None };
    let compute =
        target.compute().filter(|it| it.reduction.is_none() && source.compute().is_none())?;
    let body = match &compute.body {
        Expr::Cast(_, inner) => inner,
        body => body,
    };
    let (conditions, read) = match body {
        Expr::If(conditions, sides) if sides[1] == 0.0.into() => (&conditions[..], &sides[0]),
        _ => (&[][..], body),
    };
    let Expr::Load(_, index) = read else { return None };
    let (&length, outer) =
        target.shape.split_last().filter(|_| source.element == target.element)?;
    let flat = index
        .iter()
        .zip(&source.shape)
        .fold(Affine::default(), |at, (index, size)| at * *size + index);
    // Each of these is followed from row to row: the place in the source, and then the conditions.
    let followed = Vec::from_iter([&flat].into_iter().chain(conditions));
    let steps: Vec<Vec<i64>> =
        followed.iter().map(|it| slopes(it, outer.len() + 1)).collect::<Option<_>>()?;
    let mut starts = Vec::from_iter(followed.iter().map(|it| it.constant_term()));

    let (size, from) = (target.element.bytes() as usize, &inputs[0].bytes);
    let (mut bytes, mut point) = (vec![0; target.bytes() as usize], vec![0; outer.len()]);
    for row in bytes.chunks_mut(length as usize * size) {
        let (mut first, mut end) = (0, length);
        for (start, steps) in starts.iter().zip(&steps).skip(1) {
            match steps[outer.len()] {
                0 => end = if *start < 0 { 0 } else { end },
                slope @ 1.. => first = first.max(-start.div_euclid(slope)),
                slope => end = end.min(start.div_euclid(-slope) + 1),
            }
        }
        if first < end {
            let (row, step) =
                (&mut row[first as usize * size..end as usize * size], steps[0][outer.len()]);
            let copy = [gather::<1>, gather::<2>, gather::<4>, gather::<8>][size.ilog2() as usize];
            copy(row, from, starts[0] + first * step, step);
        }
        for axis in (0..outer.len()).rev() {
            point[axis] += 1;
            let moved = if point[axis] == outer[axis] { 1 - outer[axis] } else { 1 };
            starts.iter_mut().zip(&steps).for_each(|(start, steps)| *start += moved * steps[axis]);
            if point[axis] < outer[axis] {
                break;
            }
            point[axis] = 0;
        }
    }
    Some(Data { element: target.element, shape: target.shape.clone(), bytes })
}

/// Fills `row` with every `step`-th cell of `N` bytes, from number `first` on.
fn gather<const N: usize>(row: &mut [u8], from: &[u8], first: i64, step: i64) {
    let (row, from) = (row.as_chunks_mut::<N>().0, from.as_chunks::<N>().0);
    match step {
        1 => row.copy_from_slice(&from[first as usize..][..row.len()]),
        _ => row
            .iter_mut()
            .zip(0..)
            .for_each(|(cell, at)| *cell = from[(first + at * step) as usize]),
    }
}

impl Graph {
    /// The outputs of a node that has pieces. Row by row, they have the bytes of its inputs.
    fn move_bytes(&self, inputs: &[&Data], outputs: &[ValueId], rows: usize) -> Option<Vec<Data>> {
        let empty = |output: &ValueId| {
            let shape = fixed(&self[*output].shape)?;
            Some(Data { element: inputs[0].element, shape, bytes: Vec::new() })
        };
        let mut results: Vec<Data> = outputs.iter().map(empty).collect::<Option<_>>()?;
        for row in 0..rows {
            let own = inputs
                .iter()
                .filter_map(|data| data.bytes.chunks(data.bytes.len() / rows).nth(row));
            let mut bytes = own.flatten();
            for (data, output) in results.iter_mut().zip(outputs) {
                data.bytes
                    .extend(bytes.by_ref().take(self[*output].bytes().fixed()? as usize / rows));
            }
        }
        Some(results)
    }

    fn results_of(&self, node: &Node, constants: Vec<Arc<Data>>) -> Option<Vec<Arc<Data>>> {
        let inputs = Vec::from_iter(constants.iter().map(Arc::as_ref));
        let results = match (&node.work, self.pieces(node)) {
            (Work::Formulas(dag), _) if formulas::is_static(dag) => evaluate(dag, &inputs),
            (Work::Builtin(builtin), _) => {
                vec![builtin.evaluate(&fixed(&builtin.sizes(self, node))?, &inputs)]
            }
            (_, Some(Pieces { rows, .. })) => {
                self.move_bytes(&inputs, &node.outputs, rows.fixed()? as usize)?
            }
            (Work::Move, None) => return fixed(&self[node.outputs[0]].shape).map(|_| constants),
            _ => return None,
        };
        Some(results.into_iter().map(Arc::new).collect())
    }

    /// Makes a node's outputs constants. Says if it could: all its inputs have to be, and all its
    /// sizes.
    pub fn evaluate(&mut self, node: &Node) -> bool {
        if node.outputs.iter().all(|output| self[*output].constant.is_some()) {
            return true;
        }
        let inputs: Option<_> = node.inputs.iter().map(|it| self[*it].constant.clone()).collect();
        let Some(results) = inputs.and_then(|inputs| self.results_of(node, inputs)) else {
            return false;
        };
        node.outputs.iter().zip(results).for_each(|(it, data)| self[*it].constant = Some(data));
        true
    }
}
