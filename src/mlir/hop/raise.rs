//! `-hopt-raise`: turns linalg ops that are matrix products into `hop.matmul`.
//!
//! An op is judged by its indexing maps and its body, not by its name. One that `hop.matmul` would
//! refuse stays as it is.

use hopt_passes::ir::{Affine, Var};

use super::{MATMUL, aliasing, operands};
use crate::diagnostic::Severity;
use crate::mlir::types::MemRef;
use crate::mlir::{
    Builder, Module, Op, OpExt, TypeLike, Value, ValueLike, affine, arguments, attribute,
    definition, ops, raw,
};

/// Marks a linalg op that is to become plain loops.
pub const PLAIN: &str = "hopt.plain";

const CANDIDATES: [&str; 4] =
    ["linalg.matmul", "linalg.batch_matmul", "linalg.contract", "linalg.generic"];

/// Each product, and for each of its operands the order of axes that `hop.matmul` wants.
fn products(module: &Module) -> impl Iterator<Item = (Op, [Vec<usize>; 3])> {
    let candidates =
        module.root().descendants().into_iter().filter(|op| CANDIDATES.contains(&op.kind()));
    candidates
        .filter(|op| op.get(PLAIN).is_none() && sums_products(*op) == Some(true))
        .filter_map(|op| Some((op, axis_orders(op)?)))
}

pub fn is_product(op: Op) -> bool {
    CANDIDATES.contains(&op.kind()) && sums_products(op) == Some(true) && axis_orders(op).is_some()
}

pub fn has_products(module: &Module) -> bool {
    products(module).next().is_some()
}

/// Whether a product must be bufferized before it can be raised.
pub fn has_tensor_products(module: &Module) -> bool {
    products(module).any(|(op, _)| op.inputs()[2].r#type().is_tensor())
}

pub fn run(module: &Module) {
    for (op, orders) in products(module).collect::<Vec<_>>() {
        let inputs = op.inputs();
        let [Some(a), Some(b), Some(c)] =
            [0, 1, 2].map(|at| permuted_type(inputs[at], &orders[at]))
        else {
            continue;
        };
        if let Err(reason) = operands::of_types([a, b, c]).and_then(|_| aliasing::check(&inputs)) {
            module.report(
                op,
                Severity::Remark,
                format!("-hopt-raise: the product is left alone, since '{MATMUL}' {reason}"),
            );
        } else {
            let at = Builder::before(op);
            let views: Vec<Value> = inputs
                .iter()
                .zip(&orders)
                .map(|(input, order)| permute(at, *input, order))
                .collect();
            at.op(MATMUL, &views).finish();
            raw::erase(op);
        }
    }
}

fn permuted_type(memref: Value, order: &[usize]) -> Option<crate::mlir::Type> {
    let source = MemRef::of(memref.r#type())?;
    let pick = |extents: &[Option<i64>]| order.iter().map(|axis| extents[*axis]).collect();
    Some(MemRef { sizes: pick(&source.sizes), strides: pick(&source.strides), ..source }.build())
}

/// The view of a strided memref whose axes are its axes in `order`.
pub(super) fn permute(at: Builder, memref: Value, order: &[usize]) -> Value {
    let Some(ty) = permuted_type(memref, order).filter(|_| !order.is_sorted()) else {
        return memref;
    };
    let axes: Vec<Var> = (0..order.len() as u32).map(Var).collect();
    let results: Vec<Affine> = order.iter().map(|axis| axes[*axis].into()).collect();
    at.op("memref.transpose", &[memref])
        .with("permutation", raw::map_attribute(affine::map(&results, &axes, &[])))
        .value(ty)
}

/// Whether the body is `c + a * b` and nothing else, with or without signed widening of a and b.
fn sums_products(op: Op) -> Option<bool> {
    let body = op.entry(0)?;
    let [a, b, c] = arguments(body)[..] else { return None };
    let operands_of = |value: Value, kinds: [&str; 2]| {
        definition(value).filter(|op| kinds.contains(&op.kind())).map(OpExt::inputs)
    };
    let [yielded] = ops(body).last()?.inputs()[..] else { return None };
    let terms = operands_of(yielded, ["arith.addf", "arith.addi"])?;
    let product = terms[1 - terms.iter().position(|term| *term == c)?];
    let factors = operands_of(product, ["arith.mulf", "arith.muli"])?;
    let narrow = |value: &Value| {
        operands_of(*value, ["arith.extf", "arith.extsi"]).map_or(*value, |inputs| inputs[0])
    };
    let sources: Vec<Value> = factors.iter().map(narrow).collect();
    let widenings =
        sources.iter().zip(&factors).filter(|(source, factor)| source != factor).count();
    Some(
        (sources == [a, b] || sources == [b, a])
            && ops(body).count() == 3 + widenings
            && op.inputs().len() == 3,
    )
}

fn axis_orders(op: Op) -> Option<[Vec<usize>; 3]> {
    let maps = attribute::as_array(op.get("indexing_maps")?)?;
    let loops_of = |at: usize| -> Option<Vec<usize>> {
        let map = raw::map_value(*maps.get(at)?).filter(|map| map.is_projected_permutation())?;
        (0..map.result_count())
            .map(|axis| {
                map.result(axis).ok().filter(|expr| expr.is_dim()).map(|expr| expr.dim_position())
            })
            .collect()
    };
    let (a, b, c) = (loops_of(0)?, loops_of(1)?, loops_of(2)?);
    let last_only_in = |this: &[usize], that: &[usize]| {
        c.iter().copied().rfind(|each| this.contains(each) && !that.contains(each))
    };
    let (i, j) = (last_only_in(&a, &b)?, last_only_in(&b, &a)?);
    let k = a.iter().copied().find(|each| b.contains(each) && !c.contains(each))?;
    let batch = c.iter().copied().find(|each| ![i, j].contains(each));
    let order = |loops: &[usize], matrix: [usize; 2]| {
        let axes: Vec<usize> = batch
            .into_iter()
            .chain(matrix)
            .filter_map(|each| loops.iter().position(|other| *other == each))
            .collect();
        (axes.len() == loops.len()).then_some(axes)
    };
    Some([order(&a, [i, k])?, order(&b, [k, j])?, order(&c, [i, j])?])
}
