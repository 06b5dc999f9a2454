//! Lifts a whole MLIR function to one tensor expression, for a device that can run nothing else.

use hopt_passes::ir::{Affine, Reduction, Var};
use hopt_passes::product::{Batching, Factor, Major, Operand, Product};
use hopt_passes::te::{Compute, Dag, TensorId, axes};

use super::{BYSTANDERS, Run, body};
use crate::diagnostic::Failed;
use crate::mlir::hop::{self, Matmul};
use crate::mlir::{Op, OpExt, Value, error_at, ops};

pub struct Lifted {
    pub dag: Dag,
    /// The memref behind each input.
    pub inputs: Vec<Value>,
    /// The number of the argument behind each output. Results count on from the last argument.
    pub outputs: Vec<usize>,
}

/// The shape in memory, and the index into that, of the matrix of a batch that an operand has.
fn in_memory<T: Clone>(operand: &Operand, each: T, one: T, mut sides: [T; 2]) -> Vec<T> {
    if operand.major == Major::Column {
        sides.reverse();
    }
    let batch = match operand.batching {
        Batching::Absent => None,
        Batching::Broadcast => Some(one),
        Batching::Each => Some(each),
    };
    batch.into_iter().chain(sides).collect()
}

/// Adds the stages of `alpha A B + beta C`. `read` gives A, B or C by its number and its shape.
/// `None` unless all about the product is static.
pub fn define_product(
    dag: &mut Dag,
    product: &Product,
    mut read: impl FnMut(&mut Dag, usize, &[i64]) -> Option<TensorId>,
) -> Option<TensorId> {
    let (Factor::Constant(alpha), Factor::Constant(beta)) = (product.alpha, product.beta) else {
        return None;
    };
    let (batch, [m, n, k]) =
        (product.batch.unwrap_or(Some(1))?, [product.m?, product.n?, product.k?]);
    let (shape, element) = (in_memory(&product.c, batch, 1, [m, n]), product.c.element);
    let (cell, rank) = (axes(0..shape.len()), shape.len());
    let [i, j] = if product.c.major == Major::Column { [1, 2] } else { [2, 1] }
        .map(|back| &cell[rank - back]);
    let term = Affine::from(Var(rank as u32));
    let mut factor = |number: usize, operand: &Operand, sizes, index: [&Affine; 2]| {
        let tensor = read(dag, number, &in_memory(operand, batch, 1, sizes))?;
        let load = tensor.at(in_memory(operand, &cell[0], &Affine::default(), index));
        Some(if operand.element.is_float() || operand.element == element {
            load
        } else {
            operand
                .reading
                .steps()
                .fold(load.cast(element), |cell, (kind, by)| cell.combine(kind, by))
        })
    };
    let body =
        factor(0, &product.a, [m, k], [i, &term])? * factor(1, &product.b, [k, n], [&term, j])?;
    let before = if beta == 0.0 { None } else { Some(read(dag, 2, &shape)?) };
    let mut define = |reduction, body| {
        dag.define(&dag.fresh_name("product"), &shape, Compute::numbered(rank, reduction, body))
    };
    let sum = define(Some((Reduction::Add, vec![k])), body);
    let scaled = |tensor: TensorId, by: f64| match by {
        1.0 => tensor.at(cell.clone()),
        _ => tensor.at(cell.clone()) * by,
    };
    Some(match before {
        None if alpha == 1.0 => sum,
        None => define(None, scaled(sum, alpha)),
        Some(before) => define(None, scaled(sum, alpha) + scaled(before, beta)),
    })
}

fn lift_product(op: Op, run: &mut Run) -> Option<()> {
    let (mut product, memrefs) = (Matmul::read(op).ok()?.product, op.inputs());
    // What lifts is row-major, though a single column counts as column-major too.
    [&mut product.a, &mut product.b, &mut product.c]
        .into_iter()
        .for_each(|it| it.major = Major::Row);
    let wanted = if product.beta == Factor::Constant(0.0) { 2 } else { 3 };
    let tensors: Vec<TensorId> =
        memrefs[..wanted].iter().map(|it| run.read(*it)).collect::<Option<_>>()?;
    run.describe(memrefs[2])?;
    let result = define_product(&mut run.dag, &product, |_, number, _| Some(tensors[number]))?;
    run.write(memrefs[2], result);
    Some(())
}

fn copy_of(run: &mut Run, memref: Value) -> Option<TensorId> {
    let (source, name) = (run.read(memref)?, run.next_name());
    let tensor = run.dag[source].clone();
    let body = source.at(tensor.identity()).cast(tensor.element);
    let name = run.dag.fresh_name(&name);
    Some(run.dag.define(&name, &tensor.shape, Compute::numbered(tensor.shape.len(), None, body)))
}

/// Its linalg ops must be prepared; see `pipeline::prepare_linalg`.
pub fn lift(function: Op) -> Result<Lifted, Failed> {
    let entry = function.entry(0).expect("it has a body");
    let (mut run, mut results) = (Run::default(), Vec::new());
    for op in ops(entry).filter(|op| !BYSTANDERS.contains(&op.kind()) && !op.is("memref.dealloc")) {
        let memrefs = op.inputs();
        let lifted = match op.kind() {
            hop::MATMUL => lift_product(op, &mut run),
            "memref.copy" => (run.describe(memrefs[1]).and_then(|_| copy_of(&mut run, memrefs[0])))
                .map(|copy| run.write(memrefs[1], copy)),
            "func.return" => {
                memrefs.iter().try_for_each(|it| copy_of(&mut run, *it).map(|it| results.push(it)))
            }
            kind if kind.starts_with("linalg.") => body::lift(op, &mut run),
            _ => None,
        };
        lifted.ok_or_else(|| {
            error_at(op, format!(
                "'{}' op cannot run on a GPU, which takes hop.matmul, linalg ops and copies, on whole row-major memrefs or tensors of static shape",
                op.kind()
            ))
        })?;
    }
    let arguments = crate::mlir::arguments(entry);
    let written = arguments.iter().map(|argument| run.written(*argument));
    let numbered = written.chain(results.into_iter().map(Some)).enumerate();
    let mut outputs =
        Vec::from_iter(numbered.filter_map(|(number, tensor)| Some((tensor?, number))));
    outputs.sort();
    let (dag, inputs) = run.finish(outputs.iter().map(|(tensor, _)| *tensor));
    dag.check()
        .map_err(|reason| error_at(function, format!("it cannot run on a GPU: {reason}")))?;
    Ok(Lifted { dag, inputs, outputs: outputs.into_iter().map(|(_, number)| number).collect() })
}
