//! Reads a run of nests as a kernel, whose parameters are the values that it takes from outside.

use std::collections::HashSet;

use hopt_passes::ir::{Kernel, Param, Var, visit};
use hopt_passes::pass::adopt;

use super::function_around;
use super::overlap::{self, Checks};
use crate::mlir::loops::{is_exact_constant, lift_foreign};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    BlockLike, Op, OpExt, TypeLike, Value, ValueLike, affine, arguments, constant_integer,
    definition, raw,
};
use crate::system::deadline;

pub use crate::mlir::loops::Obstacle;

/// The most ops that a nest may have. Its dependences take time in the square of its accesses.
const MAX_OPS: usize = 4096;

/// How far an index is followed through the ops that compute it outside the nest.
const MAX_TRACED: usize = 16;

pub struct Nest {
    /// Its parameters are `inputs`, and then a buffer of one cell for each of `results`.
    pub kernel: Kernel,
    pub inputs: Vec<Value>,
    pub(super) results: Vec<Value>,
    pub(super) ops: Vec<Op>,
    /// The ops outside that the kernel repeats, each after those that it uses.
    pub(super) prologue: Vec<Op>,
    /// Each other name for one of the inputs, with that input.
    pub(super) synonyms: Vec<(Value, Value)>,
    pub(super) checks: Checks,
}

impl Nest {
    /// `ops` are some neighbours in one of the [`super::runs`]. It changes nothing in the module.
    pub fn lift(ops: &[Op]) -> Result<Nest, Obstacle> {
        let refuse = |reason: String| Obstacle { op: ops[0], reason };
        let inside = Vec::from_iter(ops.iter().flat_map(|op| op.descendants()));
        if inside.len() > MAX_OPS {
            return Err(refuse(format!("it has {} ops; the limit is {MAX_OPS}", inside.len())));
        }
        let Captures { inputs, prologue, synonyms, .. } = Captures::of(&inside);
        let mut results = Vec::from_iter(ops.iter().flat_map(|op| op.outputs()));
        results.retain(|result| !raw::users(*result).is_empty());
        let is_sequential = |op: &Op| {
            [".for", ".if", ".while", ".func", ".module"].iter().any(|it| op.kind().ends_with(it))
        };
        if let Some(op) = ops[0].ancestors().find(|op| !results.is_empty() && !is_sequential(op)) {
            return Err(refuse(format!("it returns a value inside '{}'", op.kind())));
        }

        let named = Vec::from_iter(inputs.iter().copied().zip(names(&inputs, ops[0])));
        let all = [&prologue, ops].concat();
        let mut kernel = lift_foreign(&named, &synonyms, &all, &results)?;
        let overrun = deadline::within(|| {
            adopt::normalize(&mut kernel);
            Ok(adopt::overrun(&kernel).map(String::from))
        });
        if let Some(name) = overrun.map_err(|refusal| refuse(refusal.to_string()))? {
            return Err(refuse(format!("it reaches outside the sizes of {name}")));
        }
        let checks = overlap::checks(&memrefs(&kernel, &inputs)).map_err(refuse)?;
        Ok(Nest { kernel, inputs, results, ops: ops.to_vec(), prologue, synonyms, checks })
    }
}

/// The inputs whose cells the kernel touches.
fn memrefs<'a>(kernel: &'a Kernel, inputs: &[Value]) -> Vec<overlap::Operand<'a>> {
    let (mut touched, mut written) = (HashSet::new(), HashSet::new());
    visit(&kernel.body, &mut |stmt| {
        touched.extend(stmt.access().map(|access| access.buffer));
        written.extend(stmt.written().map(|access| access.buffer));
    });
    let operand = |(param, value): (&Param, &Value)| match param {
        Param::Buffer(id) if touched.contains(id) => Some(overlap::Operand {
            value: *value,
            name: &kernel.buffer(*id).name,
            is_written: written.contains(id),
        }),
        _ => None,
    };
    kernel.params.iter().zip(inputs).filter_map(operand).collect()
}

/// Names as MLIR prints them. The source's own would be lost between two processes.
fn names(inputs: &[Value], nest: Op) -> Vec<String> {
    let parameters = function_around(nest).entry(0).map(arguments).unwrap_or_default();
    let stem =
        |value: &Value| match (parameters.iter().position(|it| it == value), definition(*value)) {
            (Some(at), _) => format!("%arg{at}"),
            (_, Some(op)) if op.is("memref.get_global") => {
                format!("@{}", op.string("name").unwrap_or_default())
            }
            (_, Some(op)) => format!("%{}", op.kind().rsplit('.').next().unwrap_or_default()),
            (None, None) => "%arg".into(),
        };
    let stems = Vec::from_iter(inputs.iter().map(stem));
    let name =
        |(at, stem): (usize, &String)| match stems[..at].iter().filter(|it| *it == stem).count() {
            0 => stem.clone(),
            earlier => format!("{stem}_{}", earlier - 1),
        };
    stems.iter().enumerate().map(name).collect()
}

#[derive(Default)]
struct Captures {
    /// The values that are defined inside, or are accounted for.
    known: HashSet<usize>,
    inputs: Vec<Value>,
    prologue: Vec<Op>,
    synonyms: Vec<(Value, Value)>,
}

impl Captures {
    fn of(inside: &[Op]) -> Captures {
        let mut captures = Captures::default();
        let own: HashSet<_> = inside.iter().map(|op| op.to_raw().ptr).collect();
        for value in inside.iter().flat_map(|op| op.inputs()) {
            let owner = definition(value).or_else(|| raw::defining_block(value).parent_operation());
            if owner.is_none_or(|owner| !own.contains(&owner.to_raw().ptr)) {
                captures.add(value, MAX_TRACED);
            }
        }
        captures.inputs.sort_by_key(|value| !value.r#type().is_mem_ref());
        captures
    }

    fn add(&mut self, value: Value, reach: usize) {
        if !self.known.insert(raw::identity(value)) {
            return;
        }
        let global =
            |value: Value| definition(value).filter(|op| op.is("memref.get_global"))?.get("name");
        let same =
            self.inputs.iter().find(|it| global(value).is_some() && global(**it) == global(value));
        match (same, definition(value).filter(|op| reach > 0 && is_worth_repeating(*op))) {
            (Some(input), _) => self.synonyms.push((value, *input)),
            (_, Some(op)) => {
                op.inputs().into_iter().for_each(|input| self.add(input, reach - 1));
                self.prologue.push(op);
            }
            _ => self.inputs.push(value),
        }
    }
}

/// Whether the analyses learn from an op outside the nest what a parameter would hide.
fn is_worth_repeating(op: Op) -> bool {
    match op.kind() {
        "arith.constant" => is_exact_constant(op),
        "affine.apply" => op.get("map").and_then(raw::map_value).is_some_and(|map| {
            let inputs = (0..map.input_count() as u32).map(|at| Var(at).into());
            affine::apply(map, &Vec::from_iter(inputs), 1 << 20).is_ok()
        }),
        "memref.dim" => {
            let [memref, axis] = op.inputs()[..] else { return false };
            let element = MemRef::of(memref.r#type()).map(|it| it.element);
            constant_integer(axis).is_some() && element.and_then(types::as_scalar).is_some()
        }
        _ => false,
    }
}
