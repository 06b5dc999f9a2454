//! Blocked channels: `[N, C, H, W]` becomes `[N, C / B, H, W, B]`, with B the lanes of a vector.
//!
//! A convolution starts that layout. Any later node keeps it if, with its indices rewritten, it still
//! takes whole blocks. Other nodes get a plain copy. Weights need no rewriting: they are marked as
//! constants, and each kernel's schedule has them packed in the order in which it reads them.

use std::collections::HashMap;

use hopt_passes::ir::{Affine, Atom, Scalar, Var};
use hopt_passes::machine::Machine;
use hopt_passes::space::has_reuse;
use hopt_passes::te::{Compute, Dag, Definition, Expr, Tensor, axes, interval};

use crate::sizes::Sizes;
use crate::{Graph, Node, ValueId, Work, formulas};

fn has_blocks(shape: &[i64], block: i64) -> bool {
    shape.len() > 2 && shape[1] % block == 0
}

fn blocked_shape(shape: &[i64], block: i64) -> Vec<i64> {
    [&[shape[0], shape[1] / block], &shape[2..], &[block]].concat()
}

fn blocked_index(index: &[Affine], block: i64) -> Vec<Affine> {
    [&[index[0].clone(), index[1].floor_div(block)], &index[2..], &[index[1].modulo(block)]]
        .concat()
}

/// Whether it is a sum over channels and a window, with an operand that all places share.
fn is_convolution(tensor: &Tensor) -> bool {
    let (rank, reads) = (tensor.shape.len(), tensor.reads());
    let is_filter = |(_, index): &(_, &[Affine])| {
        index.len() == rank
            && !index.iter().any(|index| index.mentions(&|var| (2..rank as u32).contains(&var.0)))
    };
    rank > 2
        && tensor.extents().len() == 2 * rank - 1
        // Narrow weights come with their scales.
        && (2..=3).contains(&reads.len())
        && is_filter(&reads[1])
        && (has_reuse(tensor) || tensor.shape[2..].iter().all(|size| *size == 1))
}

/// The stage with its channels blocked. `is_blocked` says which of the tensors that it reads are.
fn block_stage(tensor: &Tensor, is_blocked: &[bool], block: i64) -> Option<Tensor> {
    let (compute, rank, old) = (tensor.compute()?, tensor.shape.len(), tensor.extents());
    let (shape, mut names) = (blocked_shape(&tensor.shape, block), compute.axes.clone());
    let (mut point, mut extents) =
        ([axes(0..rank), axes(rank + 1..old.len() + 1)].concat(), old[rank..].to_vec());
    point[1] = Var(1) * block + Var(rank as u32);
    names.insert(rank, "lane".into());
    // A sum over blocked channels goes block by block too.
    let runs_over_channels = |axis: usize| {
        tensor
            .reads()
            .iter()
            .any(|(read, index)| is_blocked[read.0] && index[1].uses(Var(axis as u32)))
    };
    if let Some(axis) =
        (rank..old.len()).find(|axis| runs_over_channels(*axis) && old[*axis] % block == 0)
    {
        point[axis] = point[axis].clone() * block + Var(names.len() as u32);
        extents[axis - rank] /= block;
        extents.push(block);
        names.push("channel".into());
    }
    let (mut body, all, mut is_whole) =
        (compute.body.at(&point), [&shape[..], &extents].concat(), true);
    body.rewrite(&mut |part| {
        if let Expr::Load(read, index) = part
            && is_blocked[read.0]
        {
            *index = blocked_index(index, block);
        }
        part.indices_mut().iter_mut().for_each(|index| *index = interval::simplify(index, &all));
        let is_lane = |index: &Affine| {
            index.constant_term() == 0
                && matches!(Vec::from_iter(index.terms())[..], [(Atom::Var(_), 1)])
        };
        is_whole &= match part {
            Expr::Load(read, index) if is_blocked[read.0] => index.last().is_some_and(is_lane),
            Expr::Load(_, index) => {
                index.iter().all(|index| index.coefficient(Var(rank as u32)).is_some())
            }
            Expr::Lookup { .. } | Expr::Index(_) => false,
            _ => true,
        };
    });
    let compute =
        Compute { axes: names, reduction: tensor.reduction().map(|kind| (kind, extents)), body };
    is_whole.then(|| Tensor { shape, definition: Definition::Computed(compute), ..tensor.clone() })
}

/// The DAG with all its outputs blocked, if it can be. `given` says which inputs are.
fn block_dag(dag: &Dag, given: &[bool], block: i64, sizes: &Sizes) -> Option<Dag> {
    let (mut result, mut is_blocked, mut given) = (Dag::default(), Vec::new(), given.iter());
    for tensor in &dag.tensors {
        let follows = tensor.reads().iter().any(|(read, _)| is_blocked[read.0]);
        let own = match tensor.compute() {
            None => given
                .next()?
                .then(|| Tensor { shape: blocked_shape(&tensor.shape, block), ..tensor.clone() }),
            Some(_)
                if has_blocks(&tensor.shape, block)
                    && (follows || is_convolution(tensor) && tensor.element.bytes() == 4) =>
            {
                Some(block_stage(tensor, &is_blocked, block)?)
            }
            Some(_) if follows || tensor.is_output => return None,
            Some(_) => None,
        };
        is_blocked.push(own.is_some());
        result.tensors.push(own.unwrap_or(tensor.clone()));
    }
    formulas::instance(&result, sizes).is_ok().then_some(result)
}

/// The node's DAG with its outputs blocked, if they can be, and which inputs it then takes blocked.
/// `given` says which could be.
fn block_node(
    graph: &Graph,
    node: &Node,
    given: Vec<bool>,
    block: i64,
) -> Option<(Work, Vec<bool>)> {
    let Some(dag) = node.dag() else {
        let are_whole = node
            .outputs
            .iter()
            .all(|output| has_blocks(&formulas::extents(&graph[*output].shape), block));
        return (graph.pieces(node).is_some() && are_whole && !given.contains(&false))
            .then_some((Work::Move, given));
    };
    let plain = vec![false; given.len()];
    [given, plain].into_iter().find_map(|given| {
        Some((Work::Formulas(block_dag(dag, &given, block, &graph.sizes)?), given))
    })
}

/// The node that copies `blocked` to `plain`.
fn unblock(graph: &Graph, blocked: ValueId, plain: ValueId, block: i64) -> Node {
    let index = blocked_index(&axes(0..graph[plain].shape.len()), block);
    Node::mapping(graph, "Unblock", &[blocked], plain, |given| given[0].at(index))
}

/// Each blocked value also gets a node that makes its plain form. Pruning drops those that are not read.
pub fn run(graph: &mut Graph, machine: &Machine) {
    let (block, mut twins) = (machine.lanes(Scalar::F32), HashMap::<ValueId, ValueId>::new());
    for mut node in std::mem::take(&mut graph.nodes) {
        let given: Vec<bool> = node.inputs.iter().map(|input| twins.contains_key(input)).collect();
        let Some((work, given)) = block_node(graph, &node, given, block) else {
            graph.nodes.push(node);
            continue;
        };
        node.inputs
            .iter_mut()
            .zip(given)
            .filter(|(_, is_blocked)| *is_blocked)
            .for_each(|(input, _)| *input = twins[input]);
        let plain = std::mem::take(&mut node.outputs);
        for &value in &plain {
            let own = graph[value].clone();
            node.outputs.push(*twins.entry(value).or_insert(graph.add(
                &format!("{}/blocked", own.name),
                own.kind,
                &graph.sizes.of_extents(&blocked_shape(&formulas::extents(&own.shape), block)),
            )));
        }
        graph.nodes.push(Node { work, ..node });
        plain
            .into_iter()
            .for_each(|value| graph.nodes.push(unblock(graph, twins[&value], value, block)));
    }
    super::prune::run(graph);
    for node in &mut graph.nodes {
        let Work::Formulas(dag) = &mut node.work else { continue };
        let weights = dag.inputs().into_iter().zip(&node.inputs).filter(|(_, value)| {
            graph.values[value.0].constant.as_ref().is_some_and(|it| !it.bytes.is_empty())
        });
        weights.for_each(|(id, _)| dag[id].definition = Definition::Constant);
    }
}
