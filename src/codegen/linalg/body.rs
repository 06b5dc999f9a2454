//! Lifts one linalg op, by its indexing maps and its body, to the tensors that it computes.

use std::collections::HashMap;

use hopt_passes::ir::{Affine, Binary, Comparison, Reduction, Scalar, Unary, Var};
use hopt_passes::te::{Compute, Dag, Expr, MAX_CELLS, TensorId, axes};

use super::Run;
use crate::mlir::hop::usage;
use crate::mlir::loops::{as_binary, as_unary, selection};
use crate::mlir::{
    BlockLike, Op, OpExt, TypeLike, Value, ValueLike, affine, arguments, attribute, definition,
    ops, raw, types,
};

/// A formula of more parts than this is left to plain loops.
const MAX_PARTS: usize = 1024;
const MAX_LOOPS: u32 = 64;

fn define(
    run: &mut Run,
    shape: &[i64],
    reduction: Option<(Reduction, Vec<i64>)>,
    body: Expr,
) -> TensorId {
    run.dag.define(&run.next_name(), shape, Compute::numbered(shape.len(), reduction, body))
}

fn softmax(op: Op, run: &mut Run) -> Option<()> {
    let ([input, output], axis) =
        (op.inputs().try_into().ok()?, attribute::as_integer(op.get("dimension")?)? as usize);
    let (element, shape) = run.describe(output).filter(|(element, _)| element.is_float())?;
    let (input, mut rows, mut row) = (
        run.read(input).filter(|input| run.dag[*input].element == element)?,
        shape.clone(),
        axes(0..shape.len()),
    );
    run.sizes
        .of(op.inputs()[0])
        .into_iter()
        .zip(&shape)
        .try_for_each(|(a, b)| run.sizes.equate(a, *b))?;
    let (length, mut term) = (rows.remove(axis), axes(0..shape.len()));
    row.remove(axis);
    term[axis..].rotate_right(1);
    let most = define(run, &rows, Some((Reduction::Max, vec![length])), input.at(term.clone()));
    let powers = define(
        run,
        &shape,
        None,
        (input.at(axes(0..shape.len())) - most.at(row.clone())).apply(Unary::Exp),
    );
    let sum = define(run, &rows, Some((Reduction::Add, vec![length])), powers.at(term));
    let share = powers.at(axes(0..shape.len())) / sum.at(row);
    let result = define(
        run,
        &shape,
        None,
        if element == element.arithmetic() { share } else { share.cast(element) },
    );
    run.write(output, result);
    Some(())
}

/// Each operand's index, in terms of the op's loops.
fn indices(op: Op) -> Option<Vec<Vec<Affine>>> {
    if op.is("linalg.map") {
        return op
            .inputs()
            .iter()
            .map(|operand| Some(axes(0..raw::shape(operand.r#type())?.1.len())))
            .collect();
    }
    if op.is("linalg.transpose") {
        let order = attribute::as_integers(op.get("permutation")?)?;
        let source = |axis| Some(Var(order.iter().position(|it| *it == axis)? as u32).into());
        let index = (0..order.len() as i64).map(source).collect::<Option<_>>()?;
        return Some(vec![index, axes(0..order.len())]);
    }
    let index = |map| {
        raw::map_value(map)
            .and_then(|map| affine::apply(map, &axes(0..map.dim_count()), MAX_CELLS).ok())
    };
    attribute::as_array(op.get("indexing_maps").filter(|_| op.is("linalg.generic"))?)?
        .into_iter()
        .map(index)
        .collect()
}

/// Whether each cell is this constant, which every type of its kind must hold exactly.
fn is_filled_with(dag: &Dag, tensor: TensorId, constant: &Expr) -> bool {
    let Some(Compute { reduction: None, body, .. }) = dag[tensor].compute() else { return false };
    let (element, mut body) = (dag[tensor].element, body);
    while let Expr::Cast(target, _) = body
        && (*target == element || target.is_float() && element.is_float())
    {
        body = &body.operands()[0];
    }
    match body {
        Expr::Load(source, _) if element.is_float() && dag[*source].element.is_float() => {
            is_filled_with(dag, *source, constant)
        }
        _ => body == constant,
    }
}

pub fn lift(op: Op, run: &mut Run) -> Option<()> {
    if op.is("linalg.softmax") {
        return softmax(op, run);
    }
    let (indices, operands, inputs) = (indices(op)?, op.inputs(), usage::linalg_inputs(op)?);
    let [output] = operands[inputs..] else { return None };
    let (element, shape) = run.describe(output)?;
    // An op that reads cells which it may have written depends on the order of its loops.
    if (0..inputs).any(|at| operands[at] == output && indices[at] != indices[inputs]) {
        return None;
    }

    // The output's axes come first, and the other loops are the reduction.
    let mut extents: HashMap<Var, i64> = HashMap::new();
    let as_loop = |index: &Affine| (0..MAX_LOOPS).map(Var).find(|var| *index == (*var).into());
    for (operand, index) in operands.iter().zip(&indices) {
        for (index, size) in index.iter().zip(run.sizes.of(*operand)) {
            let Some(var) = as_loop(index) else { continue };
            run.sizes.equate(*extents.entry(var).or_insert(size), size)?;
        }
    }
    // An axis that a reduction keeps, with one cell, has no loop. It gets one that nothing uses.
    let mut spare = (MAX_LOOPS..).map(Var);
    let axis = |(index, size): (&Affine, &i64)| {
        as_loop(index)
            .or_else(|| spare.next().filter(|_| *size == 1 && index.as_constant() == Some(0)))
    };
    let mut order: Vec<Var> =
        indices[inputs].iter().zip(&shape).map(axis).collect::<Option<_>>()?;
    let loops = extents.len();
    let reduced: Vec<Var> = (0..loops as u32).map(Var).filter(|var| !order.contains(var)).collect();
    order.extend(&reduced);
    let is_complete = order.iter().filter(|var| var.0 < MAX_LOOPS).count() == loops;
    if !is_complete || !reduced.is_empty() && operands[..inputs].contains(&output) {
        return None;
    }
    let position =
        |var: u32| order.iter().position(|other| other.0 == var).map(|at| Var(at as u32).into());
    let point: Vec<Affine> = (0..loops as u32).map(position).collect::<Option<_>>()?;

    let block = op.entry(0)?;
    let ([yielded], parameters) = (block.terminator()?.inputs().try_into().ok()?, arguments(block));
    let is_pure = |op: Op| {
        ["arith.", "math.", "linalg.index", "linalg.yield"]
            .iter()
            .any(|prefix| op.kind().starts_with(prefix))
    };
    let mut body = Body {
        run,
        operands: &operands,
        parameters: &parameters,
        indices: &indices,
        point: &point,
        parts: 0,
    };
    ops(block).all(is_pure).then_some(())?;
    let result = if reduced.is_empty() {
        let formula = body.formula(yielded)?;
        define(run, &shape, None, formula)
    } else {
        let (combine, own) = (definition(yielded)?, *parameters.get(inputs)?);
        let kind = Reduction::ALL
            .into_iter()
            .find(|kind| as_binary(combine.kind()) == Some(kind.binary()))?;
        let sides = combine.inputs();
        let term =
            sides[1 - sides.iter().position(|side| *side == own && raw::users(own).len() == 1)?];
        let (term, extents) = (
            body.formula(term)?,
            reduced.iter().map(|var| extents.get(var).copied()).collect::<Option<_>>()?,
        );
        let before = run.read(output).filter(|_| element.arithmetic() == element)?;
        let sum = define(run, &shape, Some((kind, extents)), term);
        match is_filled_with(&run.dag, before, &Expr::Constant(kind.identity(element))) {
            true => sum,
            false => define(
                run,
                &shape,
                None,
                sum.at(axes(0..shape.len()))
                    .combine(kind.binary(), before.at(axes(0..shape.len()))),
            ),
        }
    };
    run.dag[result].element = element;
    run.write(output, result);
    Some(())
}

struct Body<'a> {
    run: &'a mut Run,
    operands: &'a [Value],
    parameters: &'a [Value],
    indices: &'a [Vec<Affine>],
    point: &'a [Affine],
    parts: usize,
}

impl Body<'_> {
    fn formula(&mut self, value: Value) -> Option<Expr> {
        self.parts += 1;
        let element =
            if value.r#type().is_index() { Scalar::I64 } else { types::as_scalar(value.r#type())? };
        let formula = match self.parameters.iter().position(|parameter| *parameter == value) {
            _ if self.parts > MAX_PARTS => return None,
            Some(at) if self.operands[at].r#type().is_mem_ref() => {
                self.run.read(self.operands[at])?.at(self.indices[at].clone()).at(self.point)
            }
            Some(at) => self.formula(self.operands[at])?,
            None => self.operation(definition(value)?, element)?,
        };
        // Each op on a narrow float rounds to it.
        let is_exact = element.arithmetic() == element
            || matches!(formula, Expr::Cast(target, _) if target == element);
        Some(if is_exact { formula } else { formula.cast(element) })
    }

    fn operation(&mut self, op: Op, element: Scalar) -> Option<Expr> {
        let inputs = op.inputs();
        let mut input = |at: usize| self.formula(*inputs.get(at)?);
        Some(match op.kind() {
            "arith.constant" => {
                let value = attribute::as_number(op.get("value")?)
                    .filter(|value| element.is_float() || value.abs() < 9e15)?;
                Expr::from(value).cast(element)
            }
            "linalg.index" => Expr::Index(
                self.point.get(attribute::as_integer(op.get("dim")?)? as usize)?.clone(),
            ),
            "arith.extf" | "arith.extsi" | "arith.truncf" | "arith.trunci" | "arith.sitofp"
            | "arith.fptosi" | "arith.index_cast" => input(0)?.cast(element),
            "arith.negf" => -input(0)?,
            "math.roundeven" => input(0)?.round(),
            "math.rsqrt" => Expr::from(1.0) / input(0)?.apply(Unary::Sqrt),
            // An f64 holds the product unrounded. Nothing does so for a product of f64s.
            "math.fma" if element != Scalar::F64 => {
                let [a, b, c] = [input(0)?, input(1)?, input(2)?].map(|x| x.cast(Scalar::F64));
                ((a * b).cast(Scalar::F64) + c).cast(Scalar::F32)
            }
            "arith.maxnumf" | "arith.minnumf" => {
                let (a, b) = (input(0)?, input(1)?);
                let both = a.clone().combine(
                    if op.is("arith.maxnumf") { Binary::Max } else { Binary::Min },
                    b.clone(),
                );
                let unless_nan = |x: &Expr, then: Expr, otherwise: &Expr| {
                    x.clone().select(Comparison::Equal, x.clone(), then, otherwise.clone())
                };
                self.parts += 4 * (a.parts().len() + b.parts().len());
                unless_nan(&a, unless_nan(&b, both, &a), &b)
            }
            "arith.select" => {
                let (test, [a, b, then, otherwise]) = selection(op)?;
                let (then, otherwise) = (self.formula(then)?, self.formula(otherwise)?);
                self.formula(a)?.select(test, self.formula(b)?, then, otherwise)
            }
            kind => match as_unary(kind) {
                Some(function) => input(0)?.apply(function),
                None => input(0)?.combine(as_binary(kind)?, input(1)?),
            },
        })
    }
}
