//! Numbers the kernels, so that equal nodes are compiled and tuned once.

use std::collections::HashMap;

use anyhow::{Context, Result};
use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::{Dag, Expr, Tensor, interval};

use super::fuse::merge;
use crate::formulas::{self, Instance};
use crate::sizes::{Sizes, is_stand_in};
use crate::{Call, Graph, Kernel, Node, Work};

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

/// The DAG with two neighbouring axes of these extents as one, if it never tells them apart. So
/// the rows of a product are all the tokens of a batch, however they are shared among its members.
fn joined(dag: &Dag, pair: &[i64], sizes: &Sizes) -> Option<Dag> {
    /// It stands for the two while the formula is searched for other uses of them.
    const BOTH: Var = Var(63);
    let place_in = |tensor: &Tensor| tensor.shape.windows(2).position(|own| own == pair);
    let places = Vec::from_iter(dag.tensors.iter().map(place_in));
    let (mut result, mut is_whole) = (dag.clone(), true);
    for (tensor, place) in result.tensors.iter_mut().zip(&places) {
        let own = place.map(|at| [Var(at as u32), Var(at as u32 + 1)]);
        if let Some(compute) = tensor.compute_mut() {
            compute.body.rewrite(&mut |part| {
                let (Expr::Load(read, index) | Expr::Lookup { tensor: read, index, .. }) = part
                else {
                    return;
                };
                let Some(at) = places[read.0] else { return };
                is_whole &= own.is_some_and(|own| index[at..at + 2] == own.map(Affine::from));
                index.splice(at..at + 2, [BOTH.into()]);
                if let Expr::Lookup { axis, .. } = part {
                    *axis -= usize::from(*axis > at);
                }
            });
            if let Some([first, second]) = own {
                is_whole &= !compute.body.indices().any(|it| it.uses(first) || it.uses(second));
                let renamed = |var: Var| match var {
                    BOTH => Some(first.into()),
                    _ => (second < var && var < BOTH).then(|| Var(var.0 - 1).into()),
                };
                compute.body = compute.body.map_indices(|index| index.substitute(&renamed));
                compute.axes.remove(second.0 as usize);
            }
        }
        if let Some(at) = *place {
            let both = sizes.of_extent(pair[0]) * sizes.of_extent(pair[1]);
            tensor.shape.splice(at..at + 2, [both.as_extent()]);
        }
    }
    is_whole.then_some(result)
}

fn with_symbolic_axes_joined(dag: Dag, sizes: &Sizes) -> Dag {
    let pairs = dag.tensors.iter().flat_map(|tensor| tensor.shape.windows(2));
    let mut pairs = pairs.filter(|pair| pair.iter().copied().all(is_stand_in));
    match pairs.find_map(|pair| joined(&dag, pair, sizes)) {
        Some(fewer) => with_symbolic_axes_joined(fewer, sizes),
        None => dag,
    }
}

#[derive(Default)]
struct Numbering {
    kernels: Vec<(String, Kernel, usize)>,
    numbers: HashMap<Kernel, usize>,
    calls: HashMap<Dag, Call>,
}

impl Numbering {
    fn number(&mut self, kernel: Kernel, operator: &str) -> usize {
        *self.numbers.entry(kernel).or_insert_with_key(|kernel| {
            self.kernels.push((format!("{} {operator}", self.kernels.len()), kernel.clone(), 0));
            self.kernels.len() - 1
        })
    }

    fn call(&mut self, graph: &Graph, node: &mut Node) -> Result<Option<Call>> {
        if let Work::Builtin(builtin) = node.work {
            let kernel = self.number(Kernel::Builtin(builtin), &node.operator);
            let sizes = builtin.sizes(graph, node);
            return Ok(Some(Call { kernel, sizes, unless_zero: Vec::new() }));
        }
        if node.dag().is_some() {
            *node = merge(&[node]);
        }
        let Work::Formulas(dag) = &mut node.work else { return Ok(None) };
        *dag = with_symbolic_axes_joined(squeezed(dag), &graph.sizes);
        if !self.calls.contains_key(dag) {
            let Instance { function, sizes, unless_zero } =
                formulas::instance_of_valid(dag, &graph.sizes)?;
            let kernel = self.number(Kernel::Expression(function), &node.operator);
            self.calls.insert(dag.clone(), Call { kernel, sizes, unless_zero });
        }
        Ok(Some(self.calls[dag].clone()))
    }

    fn visit(&mut self, graph: &mut Graph) -> Result<()> {
        for mut node in std::mem::take(&mut graph.nodes) {
            node.call = self
                .call(graph, &mut node)
                .with_context(|| format!("in the node '{}'", node.name))?;
            node.call.iter().for_each(|call| self.kernels[call.kernel].2 += 1);
            node.graphs_mut().iter_mut().try_for_each(|inner| self.visit(inner))?;
            graph.nodes.push(node);
        }
        Ok(())
    }
}

pub fn run(graph: &mut Graph) -> Result<()> {
    let mut numbering = Numbering::default();
    numbering.visit(graph)?;
    graph.kernels = numbering.kernels;
    Ok(())
}
