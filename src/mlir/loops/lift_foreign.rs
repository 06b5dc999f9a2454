//! From a user's own loops to the loop IR.
//!
//! A kernel's ops are hopt's, and mean what the emitter meant by them. A user's mean only what MLIR
//! says. So fewer are read, and none grants a freedom: which sums may be reordered is decided later.

use hopt_passes::ir::{self, Access, Affine, Binary, Block, Kernel, Packing, Scalar, Stmt};

use super::lift::{Lifter, Meaning, role, selection};
use super::{ROLE, UNROLL, unroll_factor};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Op, OpExt, TypeLike, Value, ValueLike, attribute, constant_integer, raw};

/// The largest number in an index expression. The passes multiply them.
const MAX_CONSTANT: i64 = 1 << 36;

/// The largest buffer that a nest may allocate in its loops.
const MAX_TEMPORARY_BYTES: i64 = 1 << 20;

/// Why a nest cannot be lifted, and where.
pub struct Obstacle {
    pub op: Op,
    pub reason: String,
}

/// The kernel that runs `ops`. It takes `inputs`, and then a cell to store each of `results` in.
pub fn lift_foreign(
    inputs: &[(Value, String)],
    synonyms: &[(Value, Value)],
    ops: &[Op],
    results: &[Value],
) -> Result<Kernel, Obstacle> {
    let last = ops[ops.len() - 1];
    let all = Vec::from_iter(ops.iter().flat_map(|op| op.descendants()));
    if let Some(obstacle) =
        all.iter().find_map(|op| Some(Obstacle { op: *op, reason: hazard(*op)? }))
    {
        return Err(obstacle);
    }
    let mut lifter = Lifter::new(MAX_CONSTANT);
    (lifter.is_foreign, lifter.kernel.is_adopted) = (true, true);
    lifter.kernel.is_strict = super::is_strict(last);
    // One that is of no use to the loop IR is reported where an op needs it.
    let mut taken = |(value, name): &(Value, String)| {
        let is_elsewhere = MemRef::of(value.r#type()).is_some_and(|it| it.space.is_some());
        !is_elsewhere && lifter.parameter(*value, name, Packing::default()).is_some()
    };
    let strays = Vec::from_iter(inputs.iter().filter(|input| !taken(input)).map(|(it, _)| *it));
    synonyms.iter().for_each(|(synonym, input)| lifter.alias(*synonym, *input));
    let refuse = |op: Op| {
        let stray = op.inputs().into_iter().find(|input| strays.contains(input));
        if stray.is_none() && (op.kind().ends_with(".load") || op.kind().ends_with(".store")) {
            return Obstacle {
                op,
                reason: format!("'{}' has an index that is not affine, or is too large", op.kind()),
            };
        }
        let what = stray
            .map_or("this use of".into(), |it| format!("a {} in", raw::type_text(it.r#type())));
        Obstacle { op, reason: format!("the loop IR cannot express {what} '{}'", op.kind()) }
    };
    let mut body =
        lifter.ops(ops.iter().copied()).ok_or_else(|| refuse(lifter.obstacle.unwrap_or(last)))?;
    if let Some(user) = all.iter().find(|op| op.inputs().iter().any(|it| strays.contains(it))) {
        return Err(refuse(*user));
    }
    for result in results {
        let value = lifter.value(*result).ok_or_else(|| refuse(last))?;
        let cell = lifter.kernel.add_argument("the result", value.ty.element, &[], false);
        body.push(Stmt::Store(Access::new(cell, Vec::new()), value));
    }
    lifter.kernel.body = body;
    Ok(lifter.kernel)
}

/// Whether the loop IR holds the value of an `arith.constant` to the last bit.
pub fn is_exact_constant(op: Op) -> bool {
    let (ty, value) = (op.outputs()[0].r#type(), op.get("value"));
    match value.and_then(attribute::as_number) {
        Some(number) if ty.is_index() => number.abs() <= MAX_CONSTANT as f64,
        Some(number) => {
            types::as_scalar(ty).is_some() && value == Some(attribute::number(ty, number))
        }
        None => false,
    }
}

/// Why an op that a kernel may hold cannot be taken from a user.
fn hazard(op: Op) -> Option<String> {
    let kind = op.kind();
    let has = |test: fn(Value) -> bool| op.inputs().into_iter().chain(op.outputs()).any(test);
    let is_narrow =
        |value: Value| matches!(types::as_scalar(value.r#type()), Some(Scalar::F16 | Scalar::BF16));
    let only_moves = kind.ends_with(".load") || kind.ends_with(".store") || kind == "arith.extf";
    let reason = match kind {
        "func.call" => {
            return Some(format!("'{kind}' of @{} may touch any memory", op.string("callee")?));
        }
        "arith.select" if selection(op).is_none() => {
            "has another condition than a plain <, <=, >, >=, == or !="
        }
        "affine.for" if op.get(UNROLL).is_some() && unroll_factor(op).is_none() => {
            "has a hopt.unroll that is not a whole number"
        }
        "affine.for" if op.get(ROLE).is_some() && role(op).is_none() => {
            "has a hopt.role that is none of block, tile, depth, register and copy"
        }
        "scf.if" => "has a condition that is not affine",
        "memref.subview" | "memref.cast" => "makes a view inside the loops",
        "affine.parallel" => "is parallel already",
        "arith.constant" if !is_exact_constant(op) => "has a value that the loop IR cannot hold",
        "arith.truncf" if op.get("roundingmode").is_some() => "has a rounding mode",
        // An idle lane, or a copy outside a loop that does not run, might divide by zero.
        "arith.divsi" if constant_integer(op.inputs()[1]).is_none_or(|divisor| divisor < 1) => {
            "may trap"
        }
        _ if has(|value| value.r#type().is_vector()) => "is vector code already",
        _ if has(is_narrow) && !only_moves => "computes on 16-bit floats",
        _ => return None,
    };
    Some(format!("'{kind}' {reason}"))
}

impl Lifter {
    /// Reads an op that has another meaning in a kernel, or none.
    pub fn foreign_op(&mut self, op: Op, inputs: &[Value], out: &mut Block) -> Option<()> {
        let result = *op.outputs().first()?;
        if result.r#type().is_index() {
            let index = self.index_arithmetic(op, inputs)?;
            self.bind(result, Meaning::Least(vec![index]));
            return Some(());
        }
        let what = match op.kind() {
            "arith.mulf" => {
                ir::Op::Binary(Binary::Mul, self.value(inputs[0])?, self.value(inputs[1])?)
            }
            "arith.negf" => {
                let value = self.value(inputs[0])?;
                let zero = self.kernel.define(out, value.ty, ir::Op::Constant((-0.0).into()));
                ir::Op::Binary(Binary::Sub, zero, value)
            }
            "arith.index_cast" if types::as_scalar(result.r#type())? != Scalar::I64 => {
                let index = ir::Op::Index(self.indices(inputs)?.pop()?);
                ir::Op::Convert(self.kernel.define(out, Scalar::I64, index))
            }
            "memref.alloca" => return self.temporary(result),
            _ => return None,
        };
        self.define(op, what, out)
    }

    fn index_arithmetic(&self, op: Op, inputs: &[Value]) -> Option<Affine> {
        let [a, b] = <[Affine; 2]>::try_from(self.indices(inputs)?).ok()?;
        let largest = |expr: &Affine| {
            expr.terms().map(|(_, factor)| factor.abs()).fold(expr.constant_term().abs(), i64::max)
        };
        let times = |expr: &Affine, factor: &Affine| {
            let factor = factor.as_constant()?;
            largest(expr)
                .checked_mul(factor)
                .and_then(i64::checked_abs)
                .map(|_| expr.clone() * factor)
        };
        let index = match op.kind() {
            "arith.addi" => a + b,
            "arith.subi" => a - b,
            "arith.muli" => times(&a, &b).or_else(|| times(&b, &a))?,
            _ => return None,
        };
        (largest(&index) <= MAX_CONSTANT).then_some(index)
    }

    /// Its cells start undefined in each iteration, so one buffer serves them all.
    fn temporary(&mut self, memref: Value) -> Option<()> {
        let ty = MemRef::of(memref.r#type()).filter(|ty| ty.is_row_major(memref.r#type()))?;
        let sizes: Vec<i64> = ty.sizes.into_iter().collect::<Option<_>>()?;
        let id = self.kernel.add_local("%alloca", types::as_scalar(ty.element)?, &sizes);
        self.kernel.buffer(id).bytes().filter(|bytes| *bytes <= MAX_TEMPORARY_BYTES)?;
        self.bind(memref, Meaning::Buffer(id));
        Some(())
    }
}
