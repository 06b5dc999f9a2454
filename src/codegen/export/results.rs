//! Hands the memrefs that a function returns to the caller of its entry point.

use hopt_graph::Kind;
use hopt_passes::ir::Scalar;

use super::entry::{self, Entry};
use super::signature::{Access, Array, Parameter, Role};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Builder, Type, Value, ValueLike, attribute};

/// The name of the array in which an entry point for this process reports the dynamic sizes of its results.
pub const SIZES: &str = "hopt.sizes";

/// What upstream's lowering gives a global in place of the pointer that `malloc` returned.
const NOT_ALLOCATED: i64 = 0xdead_beef;

const EQUAL: i64 = 0;
const UNEQUAL: i64 = 1;

pub fn sizes_parameter(count: usize) -> Parameter {
    let array = Array::dense(Kind::Plain(Scalar::I64), &[count as i64], Access::Write);
    Parameter::new(SIZES, Role::Array(array))
}

/// The type of the copy that the caller gets.
pub fn dense_like(ty: Type) -> Option<Type> {
    let memref = MemRef::of(ty).filter(|memref| memref.space.is_none())?;
    Some(MemRef::dense(memref.element, &memref.sizes))
}

fn all(at: Builder, conditions: impl Iterator<Item = Value>) -> Value {
    let truth = types::integer(1);
    conditions
        .fold(at.constant(truth, 1.0), |all, one| at.op("arith.andi", &[all, one]).value(truth))
}

fn only_if(at: Builder, condition: Value) -> Builder {
    at.op("scf.if", &[condition]).sides("scf.yield")[0]
}

/// Copies each result to the parameter whose number it comes with.
///
/// Where the signature has the sizes of that room, a result of other sizes is only reported.
pub fn copy(entry: &Entry<'_>, results: &[(Value, usize)]) {
    let (at, parameters) = (entry.at, &entry.signature.parameters);
    let report = parameters.last().filter(|last| last.name == SIZES).and_then(Parameter::array);
    let report = report.map(|array| {
        let ty = MemRef::dense(types::integer(64), &[array.shape[0].as_constant()]);
        entry.operand(parameters.len() - 1, ty)
    });
    let mut slots = 0..;
    for &(result, number) in results {
        let ty = dense_like(result.r#type()).expect("it has a parameter");
        let sizes = MemRef::of(ty).expect("it is a memref").sizes;
        let open = (0..sizes.len()).filter(|axis| sizes[*axis].is_none());
        let mut fits = Vec::new();
        for (report, (nth, axis)) in
            report.iter().flat_map(|it| std::iter::repeat(it).zip(open.clone().enumerate()))
        {
            let size = at.dim(result, axis);
            let word = at.op("arith.index_cast", &[size]).value(types::integer(64));
            let slot = at.index(slots.next().expect("the numbers do not end"));
            at.op("memref.store", &[word, *report, slot]).finish();
            fits.push(at.compare("arith.cmpi", EQUAL, size, entry.values[number + 1 + nth]));
        }
        let at = if fits.is_empty() { at } else { only_if(at, all(at, fits.into_iter())) };
        let stride = |_| unreachable!("it is row-major");
        let room = entry::view(at, entry.values[number], ty, |axis| at.dim(result, axis), stride);
        at.op("memref.copy", &[result, room]).finish();
    }
}

/// The address that a memref, or the one that it is a view of, was allocated at.
fn allocation(at: Builder, memref: Value) -> Value {
    let extents = match MemRef::of(memref.r#type()).expect("it is a memref").sizes.len() {
        0 => String::new(),
        rank => format!(", array<{rank} x i64>").repeat(2),
    };
    let descriptor = (at.op("builtin.unrealized_conversion_cast", &[memref]))
        .value(types::parse(&format!("!llvm.struct<(ptr, ptr, i64{extents})>")));
    let field =
        at.op("llvm.extractvalue", &[descriptor]).with("position", attribute::integers(&[0]));
    address(at, field.value(types::pointer()))
}

fn address(at: Builder, pointer: Value) -> Value {
    at.op("llvm.ptrtoint", &[pointer]).value(types::integer(64))
}

/// As MLIR has it, a caller owns what a function returns. But a result may be a view of an argument,
/// of a global or of an earlier result, which only the call shows.
pub fn free(entry: &Entry<'_>, results: &[Value]) {
    let at = entry.at;
    let given = entry.values.iter().filter(|value| value.r#type() == types::pointer());
    let mut others = Vec::from_iter(given.map(|pointer| address(at, *pointer)));
    others.push(at.constant(types::integer(64), NOT_ALLOCATED as f64));
    for result in results {
        let own = allocation(at, *result);
        let differs = others.iter().map(|other| at.compare("arith.cmpi", UNEQUAL, *other, own));
        only_if(at, all(at, differs)).op("memref.dealloc", &[*result]).finish();
        others.push(own);
    }
}
