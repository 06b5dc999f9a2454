//! Reads what a `hop.matmul` computes from the types of its operands.

use hopt_passes::ir::Scalar;
use hopt_passes::product::{Batching, Extent, Factor, Operand, Product};

use super::attributes::{read_bytes, read_factor};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Op, OpExt, Type, TypeLike, ValueLike, raw};

pub const NAMES: [&str; 3] = ["A", "B", "C"];

/// The largest static size, which keeps index arithmetic far from overflow.
pub const MAX_SIZE: i64 = 1 << 40;

/// Two sizes that must agree: what they count, and for each the operand and its axis from the end.
pub struct Agreement {
    pub sides: [(usize, usize); 2],
}

impl Agreement {
    pub fn noun(from_end: usize) -> &'static str {
        ["columns", "rows", "matrices"][from_end]
    }

    pub fn all(product: &Product) -> Vec<Agreement> {
        let mut pairs = vec![[(0, 0), (1, 1)], [(0, 1), (2, 1)], [(1, 0), (2, 0)]];
        for (at, operand) in [product.a, product.b].into_iter().enumerate() {
            pairs.extend((operand.batching == Batching::Each).then_some([(at, 2), (2, 2)]));
        }
        pairs.into_iter().map(|sides| Agreement { sides }).collect()
    }
}

fn matrix(name: &str, ty: Type) -> Result<(MemRef, Scalar), String> {
    let text = raw::type_text(ty);
    let memref = MemRef::of(ty).ok_or_else(|| match () {
        () if ty.is_mem_ref() => format!("needs a strided layout, but {name} is {text}"),
        () if ty.is_tensor() => {
            format!("takes memrefs, but {name} is {text}; on tensors, use linalg.matmul")
        }
        () => format!("takes ranked memrefs, but {name} is {text}"),
    })?;
    if !matches!(memref.sizes.len(), 2 | 3) {
        return Err(format!(
            "needs rank 2, or 3 for a batch, but {name} is {text}, of rank {}",
            memref.sizes.len()
        ));
    }
    if let Some(size) = memref.sizes.iter().flatten().find(|size| **size > MAX_SIZE) {
        return Err(format!("has a size of {size} in {name}; the limit is {MAX_SIZE}"));
    }
    let element = types::as_scalar(memref.element)
        .filter(|element| Scalar::FACTORS.contains(element))
        .ok_or_else(|| {
            let text = raw::type_text(memref.element);
            let hint = if text == "ui8" {
                ", which hopt.unsigned_a or hopt.unsigned_b makes unsigned"
            } else {
                ""
            };
            format!(
                "does not support {name}'s element type {text}; use f64, f32, f16, bf16 or i8{hint}"
            )
        })?;
    Ok((memref, element))
}

fn check_elements([a, b, c]: [Scalar; 3]) -> Result<(), String> {
    if a != b {
        return Err(format!("needs one element type for A and B, but A has {a} and B has {b}"));
    }
    if c != a.accumulator() {
        return Err(format!(
            "needs element type {} in C when A and B have {a}, but C has {c}",
            a.accumulator()
        ));
    }
    Ok(())
}

/// The product of operands with these types, with both factors 1.
pub fn of_types(operands: [Type; 3]) -> Result<Product, String> {
    let [a, b, c] = [0, 1, 2].map(|at| matrix(NAMES[at], operands[at]));
    let all = [a?, b?, c?];
    check_elements([0, 1, 2].map(|at| all[at].1))?;
    let size = |(at, from_end): (usize, usize)| all[at].0.sizes.iter().rev().nth(from_end).copied();
    let operand = |at: usize| {
        let (memref, element) = &all[at];
        let batching = match size((at, 2)) {
            None => Batching::Absent,
            Some(_) if size((2, 2)).is_none() => {
                return Err(format!("has a batch dimension in {} but none in C", NAMES[at]));
            }
            Some(Some(1)) if at < 2 => Batching::Broadcast,
            Some(_) => Batching::Each,
        };
        let last_two = |extents: &[Extent]| *extents.last_chunk().expect("it is a matrix");
        Ok(Operand::new(*element, batching, last_two(&memref.sizes), last_two(&memref.strides)))
    };
    let (a, b, c) = (operand(0)?, operand(1)?, operand(2)?);
    let known = |sides: &[(usize, usize)]| sides.iter().find_map(|side| size(*side).flatten());
    let batches: Vec<_> =
        (0..3).filter(|at| [a, b, c][*at].batching == Batching::Each).map(|at| (at, 2)).collect();
    let product = Product {
        batch: size((2, 2)).map(|_| known(&batches)),
        m: known(&[(0, 1), (2, 1)]),
        n: known(&[(1, 0), (2, 0)]),
        k: known(&[(0, 0), (1, 1)]),
        a,
        b,
        c,
        alpha: Factor::Constant(1.0),
        beta: Factor::Constant(1.0),
        nesting: Default::default(),
    };
    let between_inputs = (batches.len() == 3).then_some(Agreement { sides: [(0, 2), (1, 2)] });
    for Agreement { sides } in Agreement::all(&product).into_iter().chain(between_inputs) {
        if let [Some(first), Some(second)] = sides.map(|side| size(side).flatten())
            && first != second
        {
            let [this, that] =
                [(first, sides[0]), (second, sides[1])].map(|(size, (at, from_end))| {
                    format!("{} has {size} {}", NAMES[at], Agreement::noun(from_end))
                });
            return Err(format!("has mismatched sizes: {this} but {that}"));
        }
    }
    Ok(product)
}

pub fn read(op: Op) -> Result<Product, String> {
    let types: Vec<Type> = op.inputs().iter().map(ValueLike::r#type).collect();
    let (matrices, factors) = (types.split_first_chunk().filter(|(_, factors)| factors.len() <= 2))
        .ok_or_else(|| {
            format!("takes A, B, C and optionally alpha and beta, but has {} operands", types.len())
        })?;
    let product = of_types(*matrices)?;
    let element = product.c.element;
    let factor = |at: usize, name: &str| match factors.get(at) {
        None => read_factor(op, name, element),
        Some(_) if op.get(name).is_some() => {
            Err(format!("has {name} both as an operand and as an attribute"))
        }
        Some(ty) if *ty == types::scalar(element) => Ok(Factor::RunTime),
        Some(ty) => Err(format!(
            "needs {name} of C's element type {element}, but it is {}",
            raw::type_text(*ty)
        )),
    };
    let (a, b) = (read_bytes(op, 0, product.a)?, read_bytes(op, 1, product.b)?);
    Ok(Product { a, b, alpha: factor(0, "alpha")?, beta: factor(1, "beta")?, ..product })
}
