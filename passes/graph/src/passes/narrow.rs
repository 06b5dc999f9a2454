//! Rounds the large `f32` weights to a narrower type, which the kernels widen as they read it.

use std::collections::HashMap;

use hopt_passes::ir::{Affine, Binary, Reduction, Scalar, Var};
use hopt_passes::te::{Cells, Compute, Dag, Data, Definition, Expr, TensorId};

use crate::narrow::{Blocks, Site};
use crate::{Graph, Kind, Node, ValueId, Work, fixed};

/// Smaller weights cost little to read, and a model often depends on their precision.
const MIN_CELLS: i64 = 4096;
/// The cells that share a scale of `int4`.
const BLOCK: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F16,
    BF16,
    /// With a scale for each column of a product, filter of a convolution, or row of a table.
    Int8,
    /// In blocks. Weights that are not a matrix product's, or do not fill their blocks, get [`Precision::Int8`].
    Int4,
}

impl Precision {
    pub const ALL: [Precision; 4] = [Self::F16, Self::BF16, Self::Int8, Self::Int4];

    pub fn name(self) -> &'static str {
        ["f16", "bf16", "int8", "int4"][self as usize]
    }
}

/// A stage's one read of some weights.
struct Use {
    weights: TensorId,
    stage: TensorId,
    read: Expr,
}

/// What has been made of a value for some kind of use, so that nodes share it.
type Made = HashMap<(ValueId, Option<usize>, usize), ValueId>;

pub fn run(graph: &mut Graph, precision: Precision) {
    let mut made = Made::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        for value in node.inputs.clone() {
            narrow(graph, &mut node, value, precision, &mut made);
        }
        graph.nodes.push(node);
    }
    super::prune::run(graph);
}

fn only_use(node: &Node, value: ValueId) -> Option<Use> {
    let dag = node.dag()?;
    let weights = dag.inputs()[node.inputs.iter().position(|input| *input == value)?];
    let is_read = |part: &&Expr| matches!(part, Expr::Load(id, _) | Expr::Lookup { tensor: id, .. } if *id == weights);
    let of_stage = |stage: TensorId| {
        let parts = dag[stage].compute().into_iter().flat_map(|it| it.body.parts());
        parts.filter(is_read).map(move |read| Use { weights, stage, read: read.clone() })
    };
    <[Use; 1]>::try_from(Vec::from_iter(dag.ids().flat_map(of_stage))).ok().map(|[only]| only)
}

/// The axis whose slices each get a scale: the one that is looked up, or else the only one that no sum runs along.
fn own_axis(dag: &Dag, Use { stage, read, .. }: &Use) -> Option<usize> {
    match read {
        Expr::Lookup { axis, .. } => Some(*axis),
        Expr::Load(_, index) if dag[*stage].reduction() == Some(Reduction::Add) => {
            let is_own =
                |it: &Affine| it.mentions(&|var| (var.0 as usize) < dag[*stage].shape.len());
            let own = Vec::from_iter((0..index.len()).filter(|axis| is_own(&index[*axis])));
            <[usize; 1]>::try_from(own).ok().map(|[axis]| axis)
        }
        _ => None,
    }
}

fn narrow(
    graph: &mut Graph,
    node: &mut Node,
    value: ValueId,
    precision: Precision,
    made: &mut Made,
) -> Option<()> {
    let (source, shape) = (graph[value].constant.clone()?, fixed(&graph[value].shape)?);
    let is_large = shape.len() > 1 && shape.iter().product::<i64>() >= MIN_CELLS;
    let found = only_use(node, value).filter(|_| is_large && source.element == Scalar::F32)?;
    let axis = own_axis(node.dag()?, &found)?;
    let cells = Vec::from_iter(source.bytes.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it)));
    let most = if precision == Precision::F16 { 65504.0 } else { 3e38 };
    cells.iter().all(|cell| cell.abs() <= most).then_some(())?;

    // New inputs go after the node's tensors, until all is put in order.
    let (mut dag, name) =
        (node.dag()?.clone(), format!("{}/{}", graph[value].name, precision.name()));
    let mut added = Vec::new();
    let (old, mut compute) = (dag.clone(), dag[found.stage].compute()?.clone());
    let way = matches!(precision, Precision::Int8 | Precision::Int4).then_some(axis);
    let mut declare = |data: Data, way: Option<usize>| {
        let add = || graph.add_constant(&name, Kind::Plain(data.element), data);
        added.push(*made.entry((value, way, added.len())).or_insert_with(add));
        graph.operand(&mut dag, added[added.len() - 1])
    };
    let product =
        (precision == Precision::Int4).then(|| matrix_product(&old, &found, axis)).flatten();
    if let Some((input, column)) = product {
        let (first, columns) = (old[found.stage].shape.len(), shape[axis] as usize);
        let rows = shape[1 - axis];
        let cell = |row, column| {
            cells[if axis == 1 { row * columns + column } else { column * rows as usize + row }]
        };
        let site =
            Site { column, first, declare: &mut |data| declare(data, Some(shape.len() + axis)) };
        let at_row = |row: Affine| input.map_indices(|index| index.with(Var(first as u32), &row));
        let (extents, term) = Blocks::nearest([rows, shape[axis]], BLOCK, cell).sum(site, at_row);
        compute = Compute::numbered(first, Some((Reduction::Add, extents)), term);
    } else {
        let mut widened = found.read.clone();
        let (data, scales) = match precision {
            Precision::F16 => (rounded(&cells, &shape, Scalar::F16), None),
            Precision::BF16 => (rounded(&cells, &shape, Scalar::BF16), None),
            _ => in_bytes(&cells, &shape, axis),
        };
        let numbers = declare(data, way);
        widened.rename_tensors(|id| if id == found.weights { numbers } else { id });
        if let Some(scales) = scales {
            widened = widened.cast(Scalar::F32) * scale(&found.read, declare(scales, way), axis);
        }
        compute
            .body
            .rewrite(&mut |part| _ = (*part == found.read).then(|| *part = widened.clone()));
    }
    dag[found.stage].definition = Definition::Computed(compute);
    node.inputs.extend(added);
    node.work = Work::Formulas(with_inputs_first(&dag));
    node.drop_unused();
    Some(())
}

/// If the stage only sums the weights times another read, along whole blocks: that read, and the column.
fn matrix_product(dag: &Dag, found: &Use, axis: usize) -> Option<(Expr, Affine)> {
    let (stage, Expr::Load(_, index)) = (&dag[found.stage], &found.read) else { return None };
    let (Expr::Binary(Binary::Mul, pair), rank) = (&stage.compute()?.body, stage.shape.len())
    else {
        return None;
    };
    let input =
        pair.iter().find(|factor| **factor != found.read).filter(|_| pair.contains(&found.read))?;
    let is_whole = index.len() == 2
        && index[1 - axis] == Var(rank as u32).into()
        && stage.extents()[rank..] == [dag[found.weights].shape[1 - axis]]
        && stage.extents()[rank] % BLOCK == 0
        && !index[axis].uses(Var(rank as u32));
    is_whole.then(|| (input.clone(), index[axis].clone()))
}

fn rounded(cells: &[f32], shape: &[i64], element: Scalar) -> Data {
    let of_run = |run: &[f32]| {
        Data::new(
            element,
            &[run.len() as i64],
            Cells::Floats(run.iter().map(|it| f64::from(*it)).collect()),
        )
        .bytes
    };
    Data { element, shape: shape.into(), bytes: cells.chunks(1 << 16).flat_map(of_run).collect() }
}

/// The numbers from -127 to 127, and the scale of each slice along `axis`.
fn in_bytes(cells: &[f32], shape: &[i64], axis: usize) -> (Data, Option<Data>) {
    let (slices, run) = (shape[axis] as usize, shape[axis + 1..].iter().product::<i64>() as usize);
    let runs = || cells.chunks(run).zip((0..slices).cycle());
    let mut scales = vec![0.0_f32; slices];
    for (run, slice) in runs() {
        scales[slice] = run.iter().fold(scales[slice], |most, cell| most.max(cell.abs() / 127.0));
    }
    let number = |cell: &f32, scale: f32| (cell / scale).round() as i8 as u8;
    let bytes = runs().flat_map(|(run, slice)| {
        let scale = scales[slice];
        run.iter().map(move |cell| number(cell, scale))
    });
    let numbers = Data { element: Scalar::I8, shape: shape.into(), bytes: bytes.collect() };
    let bytes = scales.iter().flat_map(|scale| scale.to_le_bytes()).collect();
    (numbers, Some(Data { element: Scalar::F32, shape: vec![shape[axis]], bytes }))
}

/// The cell of `scales` that goes with a read of the weights.
fn scale(read: &Expr, scales: TensorId, axis: usize) -> Expr {
    match read.clone() {
        Expr::Lookup { index, position, .. } => {
            Expr::Lookup { tensor: scales, index: vec![index[axis].clone()], axis: 0, position }
        }
        load => scales.at([load.reads()[0].1[axis].clone()]),
    }
}

/// With its inputs named by their places, so that equal nodes stay equal.
fn with_inputs_first(dag: &Dag) -> Dag {
    let mut order = Vec::from_iter(dag.ids());
    order.sort_by_key(|id| dag[*id].compute().is_some());
    let place =
        |id: TensorId| TensorId(order.iter().position(|other| *other == id).expect("it is listed"));
    let moved = |id: &TensorId| {
        let mut tensor = dag[*id].clone();
        match tensor.compute_mut() {
            Some(compute) => compute.body.rename_tensors(place),
            None => tensor.name = format!("in{}", place(*id).0),
        }
        tensor
    };
    Dag { tensors: order.iter().map(moved).collect() }
}
