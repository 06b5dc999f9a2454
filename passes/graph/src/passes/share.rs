//! Numbers the kernels, so that equal nodes are compiled and tuned once.

use std::collections::HashMap;

use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::{Dag, Expr, interval};

use super::fuse::merge;
use crate::graph::Graph;

/// The DAG without its axes of size 1. No cell moves, and the last axis is then the contiguous one.
fn squeezed(dag: &Dag) -> Dag {
    let bodies =
        || dag.tensors.iter().filter_map(|tensor| tensor.compute()).map(|compute| &compute.body);
    let keeps_all: Vec<bool> = dag.ids().map(|id| bodies().any(|body| body.looks_up(id))).collect();
    let mut result = dag.clone();
    for (tensor, keeps_all_own) in result.tensors.iter_mut().zip(&keeps_all) {
        let extents = tensor.extents();
        tensor.shape.retain(|size| *size > 1 || *keeps_all_own);
        let Some(compute) = tensor.compute_mut() else { continue };
        let renamed = |axis: usize| {
            Affine::from(Var(extents[..axis].iter().filter(|size| **size > 1).count() as u32))
        };
        let point: Vec<Affine> = (0..extents.len()).map(renamed).collect();
        compute.body =
            compute.body.map_indices(|index| interval::simplify(index, &extents)).at(&point);
        compute.body.rewrite(&mut |part| {
            if let Expr::Load(read, index) = part
                && !keeps_all[read.0]
            {
                let mut sizes = dag[*read].shape.iter();
                index.retain(|_| sizes.next() > Some(&1));
            }
        });
        let mut sizes = extents.iter();
        compute.axes.retain(|_| sizes.next() > Some(&1));
        compute.reduction.iter_mut().for_each(|(_, extents)| extents.retain(|size| *size > 1));
    }
    result
}

pub fn run(graph: &mut Graph) {
    let mut numbers = HashMap::new();
    for node in graph.nodes.iter_mut().filter(|node| node.dag.is_some()) {
        *node = merge(&[node]);
        node.dag = node.dag.as_ref().map(squeezed);
        let next = numbers.len();
        node.kernel = Some(*numbers.entry(node.dag.clone()).or_insert(next));
    }
}
