//! Has a product read its operands through the nodes that only move them, or scale them.

use hopt_passes::ir::{Affine, Atom, Binary};
use hopt_passes::te::{Compute, Expr, interval};

use crate::{Dim, Graph, Node, ValueId, formulas};

/// A factor further from 1 than this might be what keeps the sum from overflowing.
const MAX_FACTOR: f64 = 256.0;

/// Where the cells of an operand are, and what each is multiplied by.
#[derive(Clone)]
struct Source {
    value: ValueId,
    index: Vec<Affine>,
    factor: f64,
}

/// The index in `from` of the cell at `index` in its view `to`. `None` if that is not affine.
fn index_before_view(from: &[Dim], to: &[Dim], index: &[Affine]) -> Option<Vec<Affine>> {
    let mut result = vec![Affine::default(); from.len()];
    let mut sources = (0..from.len()).filter(|axis| from[*axis] != 1);
    let mut targets = (0..to.len()).filter(|axis| to[*axis] != 1);
    while let Some(first) = sources.next() {
        // A group of axes on each side, which have the same cells.
        let target = targets.next()?;
        let (mut group, mut flat) = (vec![first], index[target].clone());
        let (mut cells, mut others) = (from[first].clone(), to[target].clone());
        while cells != others {
            if cells.typical() < others.typical() {
                group.push(sources.next()?);
                cells = cells * from[*group.last()?].fixed()?;
            } else {
                let target = targets.next()?;
                let size = to[target].fixed()?;
                (flat, others) = (flat * size + &index[target], others * size);
            }
        }
        for axis in group[1..].iter().rev() {
            let size = from[*axis].fixed()?;
            (result[*axis], flat) = (flat.modulo(size), flat.floor_div(size));
        }
        result[first] = flat;
    }
    Some(result)
}

/// One step back, through `node`.
fn step(graph: &Graph, node: &Node, source: &Source, may_scale: bool) -> Option<Source> {
    let [value] = node.inputs[..] else { return None };
    if node.is_view() {
        let index =
            index_before_view(&graph[value].shape, &graph[source.value].shape, &source.index)?;
        return Some(Source { value, index, ..*source });
    }
    let dag = node.dag().filter(|_| graph[value].kind == graph[source.value].kind)?;
    let output = dag.outputs()[node.outputs.iter().position(|it| *it == source.value)?];
    let Compute { reduction: None, body, .. } = dag[output].compute()? else { return None };
    let (read, factor) = match body {
        Expr::Binary(Binary::Mul, pair) if may_scale => match (&pair[1], pair[1].operands()) {
            (Expr::Cast(..), [Expr::Constant(number)]) => (&pair[0], number.get()),
            _ => return None,
        },
        read => (read, 1.0),
    };
    let Expr::Load(tensor, index) = read.at(&source.index) else { return None };
    let factor = source.factor * factor;
    let is_moderate = (1.0 / MAX_FACTOR..=MAX_FACTOR).contains(&factor.abs());
    (dag[tensor].compute().is_none() && is_moderate).then_some(Source { value, index, factor })
}

/// `is_outside` says which operands may be replaced. If it `may_scale`, the sum is multiplied by
/// what its operands were.
pub fn read_in_place(
    graph: &Graph,
    producers: &[Option<usize>],
    product: &mut Node,
    is_outside: &dyn Fn(ValueId) -> bool,
    may_scale: bool,
) {
    let (inputs, crate::Work::Formulas(dag)) = (&mut product.inputs, &mut product.work) else {
        return;
    };
    let sum = dag.outputs()[0];
    let (extents, batch) = (dag[sum].extents(), dag[sum].shape.len() as u32 - 2);
    let mut factor = 1.0;
    for (id, value) in dag.inputs().into_iter().zip(inputs).filter(|(_, it)| is_outside(**it)) {
        let reads = Vec::from_iter(dag[sum].reads().into_iter().filter(|(read, _)| *read == id));
        let [(_, index)] = reads[..] else { continue };
        let mut best = Source { value: *value, index: index.into(), factor: 1.0 };
        let mut last = best.clone();
        while let Some(node) = producers[last.value.0].map(|at| &graph.nodes[at])
            && let Some(mut source) = step(graph, node, &last, may_scale)
        {
            source.index.iter_mut().for_each(|index| *index = interval::simplify(index, &extents));
            // Grouped heads divide an axis of the batch. A tile's loops must stay linear.
            let is_linear = |(atom, _): (&Atom, i64)| {
                matches!(atom, Atom::Var(_)) || !atom.mentions(&|var| var.0 >= batch)
            };
            let long =
                |value: ValueId| graph[value].shape.iter().filter(|size| **size != 1).count();
            // A view is free as it is, but one of axes of size 1 would hide a cache behind it.
            let gains = !node.is_view() || long(source.value) == long(last.value);
            if gains && source.index.iter().flat_map(Affine::terms).all(is_linear) {
                best = source.clone();
            }
            last = source;
        }
        (*value, factor) = (best.value, factor * best.factor);
        dag[id].shape = formulas::extents(&graph[best.value].shape);
        dag[sum].compute_mut().expect("it is a sum").body.rewrite(&mut |part| {
            if matches!(part, Expr::Load(read, _) if *read == id) {
                *part = Expr::Load(id, best.index.clone());
            }
        });
    }
    if factor != 1.0 {
        let (shape, cell) = (dag[sum].shape.clone(), sum.at(dag[sum].identity()) * factor);
        let scaled = dag.define("scaled", &shape, Compute::numbered(shape.len(), None, cell));
        (dag[sum].is_output, dag[scaled].is_output) = (false, true);
    }
}
