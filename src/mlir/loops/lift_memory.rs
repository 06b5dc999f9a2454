//! From MLIR to the loop IR: buffers, accesses and calls.

use hopt_passes::ir::{self, Access, Affine, Block, Call, Lanes, Reduction, Stmt, Window};

use super::NAME;
use super::emit_memory::LOCALITIES;
use super::lift::{Lifter, Meaning};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Op, OpExt, OperationLike, Value, ValueLike, affine, attribute, definition, raw};

fn is_zero(value: Value) -> bool {
    let constant = definition(value).filter(|op| op.is("arith.constant"));
    constant.and_then(|op| attribute::as_number(op.get("value")?)) == Some(0.0)
}

impl Lifter {
    pub fn memory_op(&mut self, op: Op, inputs: &[Value], out: &mut Block) -> Option<()> {
        let is_outermost = op.parent_operation()?.is("func.func");
        match op.kind() {
            "memref.alloc" | "memref.alloca" if is_outermost => {
                let local = op.outputs()[0];
                let memref = MemRef::of(local.r#type())?;
                let mut dynamic = self.indices(inputs)?.into_iter();
                let size = |size: &Option<i64>| size.map(Affine::from).or_else(|| dynamic.next());
                let shape = memref.sizes.iter().map(size).collect::<Option<_>>()?;
                let name = op.string(NAME).unwrap_or("a local buffer".into());
                let id = self.kernel.add_local(&name, types::as_scalar(memref.element)?, &[]);
                self.kernel.buffers[id.0].shape = shape;
                self.bind(local, Meaning::Buffer(id));
            }
            "memref.dealloc" if is_outermost && definition(inputs[0]).is_some() => {
                _ = self.buffer(inputs[0])?
            }
            // A call reads these where it meets them.
            "memref.subview" | "memref.cast" => {}
            "func.call" if inputs.len() == 4 && op.outputs().is_empty() => {
                let callee =
                    op.string("callee").filter(|callee| callee.starts_with("hopt_blis_"))?;
                let [left, right, output] = [1, 2, 3].map(|at| self.window(inputs[at]));
                out.push(Stmt::Call(Box::new(Call {
                    callee,
                    scale: self.value(inputs[0])?,
                    left: left?,
                    right: right?,
                    output: output?,
                })));
            }
            "affine.prefetch" => {
                let is_write = op.get("isWrite")? == attribute::boolean(true);
                let hint = attribute::as_integer(op.get("localityHint")?)?;
                let (locality, ..) =
                    LOCALITIES.into_iter().find(|each| (each.1, each.2) == (is_write, hint))?;
                out.push(Stmt::Prefetch(
                    Access::new(self.buffer(inputs[0])?, self.mapped(op, &inputs[1..])?),
                    locality,
                ));
            }
            "affine.load"
            | "affine.vector_load"
            | "memref.load"
            | "vector.load"
            | "vector.maskedload"
            | "vector.transfer_read" => {
                let access = self.access(op, inputs, *op.outputs().first()?)?;
                self.define(op, ir::Op::Load(access), out)?;
            }
            "affine.store"
            | "affine.vector_store"
            | "memref.store"
            | "vector.store"
            | "vector.transfer_write" => {
                self.store(self.access(op, &inputs[1..], inputs[0])?, inputs[0], out)?;
            }
            "vector.maskedstore" => {
                let (stored, address) = inputs.split_last()?;
                self.store(self.access(op, address, *stored)?, *stored, out)?;
            }
            _ => return None,
        }
        Some(())
    }

    /// `operands` start with the buffer. `data` is what is loaded or stored.
    fn access(&self, op: Op, operands: &[Value], data: Value) -> Option<Access> {
        let (buffer, ty) = (self.buffer(operands[0])?, types::as_value_type(data.r#type())?);
        let rank = self.kernel.buffer(buffer).shape.len();
        let (index, rest) = match op.get("map") {
            Some(_) => (self.mapped(op, &operands[1..])?, &[][..]),
            None => (self.indices(operands.get(1..=rank)?)?, &operands[rank + 1..]),
        };
        // What follows the indices is a mask, and what inactive lanes read as.
        let mut active = Vec::new();
        for operand in rest.iter().filter(|operand| !is_zero(**operand)) {
            active = self.least(*operand)?;
        }
        let lanes = match op.get("permutation_map").and_then(raw::map_value) {
            _ if !ty.is_vector() => None,
            Some(map) if op.get("in_bounds")? == attribute::array(&[attribute::boolean(true)]) => {
                let axes: Vec<Affine> = (1..=rank as i64).map(Affine::from).collect();
                let axis = affine::apply(map, &axes, rank as i64).ok()?.first()?.as_constant()?;
                Some(Lanes { axis: (axis as usize).checked_sub(1)?, width: ty.lanes, active })
            }
            Some(_) => return None,
            None => Some(Lanes { axis: rank.checked_sub(1)?, width: ty.lanes, active }),
        };
        Some(Access { buffer, index, lanes })
    }

    /// In a kernel, `x = x + v` is part of a reduction, and so is free to be reordered.
    fn store(&self, access: Access, stored: Value, out: &mut Block) -> Option<()> {
        let value = self.value(stored)?;
        let since_write = out.iter().rev().take_while(|stmt| matches!(stmt, Stmt::Let(..)));
        let recent = |wanted: ir::Value| {
            since_write.clone().find_map(|stmt| match stmt {
                Stmt::Let(value, op) if *value == wanted => Some(op),
                _ => None,
            })
        };
        let update = || {
            let ir::Op::Binary(kind, a, b) = recent(value)? else { return None };
            // A product is how beta scales C, and has to stay in its place.
            let kind = Reduction::ALL
                .into_iter()
                .find(|reduction| reduction.binary() == *kind && *kind != ir::Binary::Mul)?;
            let is_cell = |value: &ir::Value| matches!(recent(*value), Some(ir::Op::Load(loaded)) if *loaded == access);
            let term = if is_cell(a) { *b } else { is_cell(b).then_some(*a)? };
            Some(Stmt::Update(access.clone(), kind, term))
        };
        let is_free = !self.is_foreign && self.kernel.may_reorder(value.ty.element);
        out.push(update().filter(|_| is_free).unwrap_or(Stmt::Store(access, value)));
        Some(())
    }

    fn window(&self, mut value: Value) -> Option<Window> {
        while let Some(cast) = definition(value).filter(|op| op.is("memref.cast")) {
            value = cast.inputs()[0];
        }
        let view = definition(value).filter(|op| op.is("memref.subview"))?;
        let inputs = view.inputs();
        let mut dynamic = inputs[1..].iter();
        let mut mixed = |name| -> Option<Vec<Vec<Affine>>> {
            let each = |number| {
                raw::extent(number).map_or_else(
                    || self.least(*dynamic.next()?),
                    |number| Some(vec![number.into()]),
                )
            };
            attribute::as_integers(view.get(name)?)?.into_iter().map(each).collect()
        };
        let (offsets, sizes, steps) =
            (mixed("static_offsets")?, mixed("static_sizes")?, mixed("static_strides")?);
        let (leading, sizes) = sizes.split_last_chunk()?;
        let is_plain = leading.iter().chain(&steps).all(|each| *each == [1.into()])
            && offsets.iter().all(|each| each.len() == 1);
        is_plain.then_some(Window {
            corner: Access::new(self.buffer(inputs[0])?, offsets.concat()),
            sizes: sizes.clone(),
        })
    }
}
