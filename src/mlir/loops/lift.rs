//! From a kernel function to the loop IR: control flow and arithmetic.
//!
//! It reads all that [`super::emit`] writes, and what upstream's canonicalizer makes of that. Any
//! other op is a reason to leave the function alone.

use std::collections::HashMap;

use hopt_passes::ir::{
    self, Affine, Binary, Block, Branch, BufferId, Carried, Kernel, Loop, Marks,
};
use hopt_passes::ir::{Comparison, Packing, Reduction, Role, Stmt, Unary};
use melior::ir::AffineMap;

use super::emit::{BINARY_OPS, PREDICATES, contract, reduction_kind, unary_op};
use super::{ADOPTED, Description, NAME, PACK, ROLE, VECTORIZE, dot, unroll_factor};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    self, BlockLike, Op, OpExt, TypeLike, Value, ValueLike, affine, arguments, attribute, ops, raw,
};

/// The largest number in an index expression that is read.
const MAX_CONSTANT: i64 = 1 << 52;

/// Fails with what the loop IR cannot express.
pub fn lift(function: Op) -> Result<Kernel, String> {
    let entry = function.entry(0).filter(|entry| entry.next_in_region().is_none());
    let entry = entry.ok_or("its control flow is lowered already")?;
    let mut lifter = Lifter::new(MAX_CONSTANT);
    lifter.kernel.is_adopted = function.get(ADOPTED).is_some();
    lifter.kernel.is_strict = lifter.kernel.is_adopted && super::is_strict(function);
    let described = function.get("arg_attrs").and_then(attribute::as_array).unwrap_or_default();
    for (at, value) in arguments(entry).into_iter().enumerate() {
        let text = |name| attribute::as_string(attribute::entry(*described.get(at)?, name)?);
        let name = text(NAME).unwrap_or(format!("%arg{at}"));
        let packing =
            Packing::ALL.into_iter().find(|packing| text(PACK).as_deref() == Some(packing.name()));
        (lifter.parameter(value, &name, packing.unwrap_or_default()))
            .ok_or_else(|| format!("it takes a {}", raw::type_text(value.r#type())))?;
    }
    match lifter.block(entry) {
        Some(body) => {
            lifter.kernel.body = body;
            if let Some(product) = Description::read(function) {
                hopt_passes::product::share_sizes(&mut lifter.kernel, product.transposed);
            }
            hopt_passes::primitives::remove_dead_values(&mut lifter.kernel);
            Ok(lifter.kernel)
        }
        None => Err(format!(
            "the loop IR cannot express this use of '{}'",
            lifter.obstacle.map_or("", OpExt::kind)
        )),
    }
}

/// What an SSA value is in the loop IR.
#[derive(Clone)]
pub(super) enum Meaning {
    Buffer(BufferId),
    /// An index, or the number of active lanes of a mask: the least of these.
    Least(Vec<Affine>),
    Value(ir::Value),
}

#[derive(Default)]
pub(super) struct Lifter {
    pub kernel: Kernel,
    meanings: HashMap<usize, Meaning>,
    /// The innermost op that could not be lifted.
    pub obstacle: Option<Op>,
    /// Whether the ops are a user's own.
    pub is_foreign: bool,
    max_constant: i64,
}

impl Lifter {
    pub fn new(max_constant: i64) -> Lifter {
        Lifter { max_constant, ..Lifter::default() }
    }

    /// Gives `value` the meaning of `other`, if that has one.
    pub fn alias(&mut self, value: Value, other: Value) {
        let meaning = self.meanings.get(&raw::identity(other)).cloned();
        meaning.into_iter().for_each(|meaning| self.bind(value, meaning));
    }

    pub fn bind(&mut self, value: Value, meaning: Meaning) {
        self.meanings.insert(raw::identity(value), meaning);
    }

    pub fn buffer(&self, value: Value) -> Option<BufferId> {
        if let Meaning::Buffer(id) = self.meanings.get(&raw::identity(value))? {
            Some(*id)
        } else {
            None
        }
    }

    pub fn least(&self, value: Value) -> Option<Vec<Affine>> {
        if let Meaning::Least(exprs) = self.meanings.get(&raw::identity(value))? {
            Some(exprs.clone())
        } else {
            None
        }
    }

    pub fn value(&self, value: Value) -> Option<ir::Value> {
        if let Meaning::Value(value) = self.meanings.get(&raw::identity(value))? {
            Some(*value)
        } else {
            None
        }
    }

    pub fn indices(&self, values: &[Value]) -> Option<Vec<Affine>> {
        values
            .iter()
            .map(|value| <[Affine; 1]>::try_from(self.least(*value)?).ok().map(|[only]| only))
            .collect()
    }

    fn apply(&self, map: AffineMap<'static>, operands: &[Value]) -> Option<Vec<Affine>> {
        affine::apply(map, &self.indices(operands)?, self.max_constant).ok()
    }

    /// The results of the op's `map` attribute.
    pub fn mapped(&self, op: Op, operands: &[Value]) -> Option<Vec<Affine>> {
        self.apply(raw::map_value(op.get("map")?)?, operands)
    }

    pub fn parameter(&mut self, value: Value, name: &str, packing: Packing) -> Option<()> {
        let ty = value.r#type();
        let meaning = if let Some(memref) = MemRef::of(ty) {
            let unit_stride = memref.strides.last() == Some(&Some(1));
            let id = self.kernel.add_argument(
                name,
                types::as_scalar(memref.element)?,
                &memref.sizes,
                unit_stride,
            );
            self.kernel.buffers[id.0].packing = packing;
            Meaning::Buffer(id)
        } else if ty.is_index() {
            Meaning::Least(vec![self.kernel.add_index().into()])
        } else {
            Meaning::Value(self.kernel.add_scalar(types::as_scalar(ty)?))
        };
        self.bind(value, meaning);
        Some(())
    }

    fn block(&mut self, block: mlir::Block) -> Option<Block> {
        self.ops(ops(block))
    }

    pub fn ops(&mut self, ops: impl Iterator<Item = Op>) -> Option<Block> {
        let mut out = Block::new();
        for op in ops {
            if self.op(op, &mut out).is_none() {
                self.obstacle.get_or_insert(op);
                return None;
            }
        }
        Some(out)
    }

    fn fresh(&mut self, value: Value) -> Option<ir::Value> {
        let fresh = self.kernel.fresh_value(types::as_value_type(value.r#type())?);
        self.bind(value, Meaning::Value(fresh));
        Some(fresh)
    }

    pub fn define(&mut self, op: Op, what: ir::Op, out: &mut Block) -> Option<()> {
        out.push(Stmt::Let(self.fresh(op.outputs()[0])?, what));
        Some(())
    }

    fn op(&mut self, op: Op, out: &mut Block) -> Option<()> {
        let inputs = op.inputs();
        if let Some(least) = self.index_op(op, &inputs) {
            self.bind(op.outputs()[0], Meaning::Least(least));
            return Some(());
        }
        if self.is_foreign && self.foreign_op(op, &inputs, out).is_some() {
            return Some(());
        }
        match op.kind() {
            // A select reads its comparison where it meets it.
            "affine.yield" | "arith.cmpf" | "arith.cmpi" => {}
            "func.return" if inputs.is_empty() => {}
            "affine.for" | "affine.parallel" => out.push(Stmt::For(self.repeat(op, &inputs)?)),
            "affine.if" if op.outputs().is_empty() => {
                let conditions = self.apply(raw::set_value(op.get("condition")?)?, &inputs)?;
                let then = self.block(op.entry(0)?)?;
                let otherwise =
                    op.entry(1).map_or(Some(Block::new()), |block| self.block(block))?;
                out.push(Stmt::If(Branch { conditions, then, otherwise }));
            }
            _ => match self.arithmetic(op, &inputs, out) {
                Some(what) => self.define(op, what, out)?,
                None => self.memory_op(op, &inputs, out)?,
            },
        }
        Some(())
    }

    fn index_op(&self, op: Op, inputs: &[Value]) -> Option<Vec<Affine>> {
        match op.kind() {
            "affine.apply" | "affine.min" => self.mapped(op, inputs),
            "arith.constant" if op.outputs()[0].r#type().is_index() => {
                let value = attribute::as_integer(op.get("value")?)?;
                (value.unsigned_abs() <= MAX_CONSTANT as u64).then(|| vec![value.into()])
            }
            "memref.dim" => {
                let axis = usize::try_from(mlir::constant_integer(inputs[1])?).ok()?;
                Some(vec![self.kernel.buffer(self.buffer(inputs[0])?).shape.get(axis)?.clone()])
            }
            "vector.constant_mask" => {
                match attribute::as_integers(op.get("mask_dim_sizes")?)?[..] {
                    [lanes] => Some(vec![lanes.into()]),
                    _ => None,
                }
            }
            "vector.create_mask" if inputs.len() == 1 => {
                let (_, lanes) = raw::shape(op.outputs()[0].r#type())?;
                let mut active = self.least(inputs[0])?;
                if active.len() > 1 {
                    active.retain(|expr| expr.as_constant() != lanes[0]);
                }
                Some(active)
            }
            _ => None,
        }
    }

    fn repeat(&mut self, op: Op, inputs: &[Value]) -> Option<Loop> {
        let parallel = op.is("affine.parallel");
        let names = if parallel {
            ["lowerBoundsMap", "upperBoundsMap"]
        } else {
            ["lowerBoundMap", "upperBoundMap"]
        };
        let [lower, upper] = names.map(|name| raw::map_value(op.get(name)?));
        let (from, rest) = inputs.split_at_checked(lower?.input_count())?;
        let (to, initial) = rest.split_at_checked(upper?.input_count())?;
        let (mut lower, mut upper) = (self.apply(lower?, from)?, self.apply(upper?, to)?);
        let steps =
            if parallel { attribute::as_array(op.get("steps")?)? } else { vec![op.get("step")?] };
        let [step] = steps[..] else { return None };
        let step = attribute::as_integer(step).filter(|step| (1..1 << 20).contains(step))?;

        let var = self.kernel.fresh_var();
        let mut index = Affine::from(var);
        if step != 1 {
            let [start] =
                <[Affine; 1]>::try_from(std::mem::replace(&mut lower, vec![Affine::default()]))
                    .ok()?;
            upper.iter_mut().for_each(|end| *end = (&*end - &start).ceil_div(step));
            index = start + var * step;
        }
        let (block, results) = (op.entry(0)?, op.outputs());
        let params = arguments(block);
        self.bind(params[0], Meaning::Least(vec![index]));
        let current: Vec<_> =
            params[1..].iter().map(|param| self.fresh(*param)).collect::<Option<_>>()?;
        let body = self.block(block)?;
        let yielded = block.terminator()?.inputs();
        let carry = |at: usize| {
            let (initial, next) = (self.value(*initial.get(at)?)?, self.value(yielded[at])?);
            Some(Carried { initial, current: current[at], next, result: self.fresh(results[at])? })
        };
        let carried = (0..results.len()).map(carry).collect::<Option<_>>()?;
        let marks = Marks {
            role: role(op),
            vectorize: op.get(VECTORIZE).is_some(),
            unroll: unroll_factor(op),
            parallel,
        };
        let has_team =
            !parallel || lower.iter().chain(&upper).all(|bound| bound.as_constant().is_some());
        has_team.then_some(Loop { var, lower, upper, marks, carried, body })
    }

    fn arithmetic(&self, op: Op, inputs: &[Value], out: &mut Block) -> Option<ir::Op> {
        let input = |at: usize| self.value(*inputs.get(at)?);
        Some(match op.kind() {
            "arith.constant" => ir::Op::Constant(attribute::as_number(op.get("value")?)?.into()),
            "arith.extf" | "arith.extsi" => ir::Op::Widen(input(0)?),
            "vector.broadcast" => {
                ir::Op::Broadcast(input(0).filter(|value| !value.ty.is_vector())?)
            }
            "vector.fma" => {
                let product =
                    self.kernel.define(out, input(0)?.ty, ir::Op::FusableMul(input(0)?, input(1)?));
                ir::Op::Binary(Binary::Add, input(2)?, product)
            }
            dot::DOT => {
                let (words, sum) = (ir::Op::Dot(dot::read(op)?.0, input(0)?, input(1)?), input(2)?);
                ir::Op::Binary(Binary::Add, sum, self.kernel.define(out, sum.ty, words))
            }
            "llvm.bitcast" if !self.is_foreign => ir::Op::Bitcast(input(0)?),
            "arith.andi" if !self.is_foreign => ir::Op::Binary(Binary::And, input(0)?, input(1)?),
            "math.roundeven" => {
                let one = self.kernel.define(out, input(0)?.ty, ir::Op::Constant(1.0.into()));
                ir::Op::Binary(Binary::Round, input(0)?, one)
            }
            "arith.muli" => ir::Op::FusableMul(input(0)?, input(1)?),
            "arith.mulf" if op.get("fastmath") == Some(contract()) => {
                ir::Op::FusableMul(input(0)?, input(1)?)
            }
            "vector.reduction" if inputs.len() == 1 => {
                let is_float = input(0)?.ty.element.is_float();
                let kind = Reduction::ALL
                    .into_iter()
                    .find(|kind| op.get("kind") == Some(reduction_kind(*kind, is_float)));
                ir::Op::Reduce(kind?, input(0)?)
            }
            "vector.shuffle" | "vector.extract" => {
                let picks = attribute::as_integers(op.get("mask").or(op.get("static_position"))?)?;
                let second = if inputs.len() == 1 { input(0)? } else { input(1)? };
                (!picks.is_empty() && picks.iter().all(|pick| *pick >= 0))
                    .then_some(ir::Op::Shuffle(input(0)?, second, picks))?
            }
            "arith.select" => match self.least(inputs[0]) {
                Some(active) => ir::Op::Select { active, first: input(1)?, rest: input(2)? },
                None => {
                    let (test, [a, b, yes, no]) = selection(op)?;
                    let (yes, no) = (self.value(yes)?, self.value(no)?);
                    let is_count = test == Comparison::Less && mlir::constant_integer(a) == Some(0);
                    match self.least(b).filter(|_| is_count && !yes.ty.is_vector()) {
                        Some(active) => ir::Op::Select { active, first: yes, rest: no },
                        None => ir::Op::Choose(test, [self.value(a)?, self.value(b)?, yes, no]),
                    }
                }
            },
            "arith.trunci" | "arith.sitofp" | "arith.fptosi" | "arith.truncf" => {
                ir::Op::Convert(input(0)?)
            }
            "arith.index_cast" if op.outputs()[0].r#type() == types::integer(64) => {
                ir::Op::Index(self.indices(inputs)?.pop()?)
            }
            "vector.from_elements" => {
                ir::Op::Assemble((0..inputs.len()).map(input).collect::<Option<_>>()?)
            }
            kind => match as_unary(kind) {
                Some(function) => ir::Op::Unary(function, input(0)?),
                None => ir::Op::Binary(as_binary(kind)?, input(0)?, input(1)?),
            },
        })
    }
}

pub(super) fn role(op: Op) -> Option<Role> {
    Role::ALL.into_iter().find(|role| op.string(ROLE).as_deref() == Some(role.name()))
}

pub fn as_unary(kind: &str) -> Option<Unary> {
    Unary::ALL.into_iter().find(|function| kind.starts_with("math.") && unary_op(*function) == kind)
}

pub fn as_binary(kind: &str) -> Option<Binary> {
    const ONLY_WRITTEN: [&str; 3] = ["math.ipowi", "arith.andi", "arith.remf"];
    BINARY_OPS
        .iter()
        .find(|(_, names)| names.contains(&kind) && !ONLY_WRITTEN.contains(&kind))
        .map(|(kind, _)| *kind)
}

/// An `arith.select` as a test, its two sides, and the values for where it holds and where it fails.
pub fn selection(select: Op) -> Option<(Comparison, [Value; 4])> {
    /// Greater, and at least, for floats and for integers.
    const MIRRORED: [[i64; 2]; 2] = [[2, 4], [3, 5]];
    let [condition, yes, no] = select.inputs().try_into().ok()?;
    let op = mlir::definition(condition)?;
    let kind = ["arith.cmpf", "arith.cmpi"].iter().position(|kind| op.is(kind))?;
    let [a, b] = op.inputs().try_into().ok()?;
    // A test that holds for NaN is the opposite of an ordered one, as `ne` is of `eq`.
    let (predicate, yes, no) = match (kind, attribute::as_integer(op.get("predicate")?)?) {
        (0, unordered @ 9..=13) => (14 - unordered, no, yes),
        (1, 1) => (0, no, yes),
        (_, predicate) => (predicate, yes, no),
    };
    let among = |table: &[[i64; 2]]| {
        table.iter().position(|row| row[kind] == predicate).map(|at| Comparison::ALL[at])
    };
    let mirrored = || among(&MIRRORED).map(|test| (test, [b, a, yes, no]));
    among(&PREDICATES).map(|test| (test, [a, b, yes, no])).or_else(mirrored)
}
