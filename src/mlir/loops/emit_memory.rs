//! From the loop IR to MLIR: buffers, accesses and calls.
//!
//! An access is an affine op where one exists. A masked one is a `vector.maskedload` or
//! `vector.maskedstore`, and a strided one a `vector.transfer_*`.

use std::collections::BTreeSet;

use hopt_passes::ir::{
    self, Access, Affine, Call, Lanes, Locality, Storage, Var, Window, visit_mut,
};
use hopt_passes::machine::CACHE_LINE;

use super::NAME;
use super::emit::Emitter;
use crate::mlir::raw::DYNAMIC;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    Builder, Draft, OpExt, OperationLike, Type, Value, ValueLike, affine, attribute, ops, raw,
};

/// Each locality as `affine.prefetch` has it: whether it is for a write, and its hint.
pub(super) const LOCALITIES: [(Locality, bool, i64); 3] =
    [(Locality::ReadL1, false, 3), (Locality::ReadL2, false, 2), (Locality::WriteL1, true, 3)];

impl Emitter<'_> {
    /// Allocates the local buffers that the body uses.
    pub fn allocate_locals(&mut self, at: Builder) -> Vec<Value> {
        let mut used = BTreeSet::new();
        visit_mut(&mut self.kernel.body.clone(), &mut |stmt| {
            used.extend(stmt.accesses_mut().iter().map(|access| access.buffer))
        });
        used.retain(|id| self.kernel.buffer(*id).storage == Storage::Local);
        // All the sizes come first, so that lowering can make one allocation of them.
        let dynamic = |id: &ir::BufferId| {
            let open = self.kernel.buffer(*id).shape.iter().filter(|it| it.as_constant().is_none());
            Vec::from_iter(open.map(|size| self.least(at, std::slice::from_ref(size))))
        };
        let dynamic = Vec::from_iter(used.iter().map(dynamic));
        let allocate = |(id, dynamic): (_, Vec<Value>)| {
            let buffer = self.kernel.buffer(id);
            let sizes: Vec<_> = buffer.shape.iter().map(Affine::as_constant).collect();
            let local = (at.op("memref.alloc", &dynamic).segments(&[dynamic.len(), 0]))
                .with("alignment", attribute::integer(CACHE_LINE))
                .with(NAME, attribute::string(&buffer.name))
                .value(MemRef::dense(types::scalar(buffer.element), &sizes));
            self.buffers.insert(id, local);
            local
        };
        used.into_iter().zip(dynamic).map(allocate).collect()
    }

    pub fn mask(&self, at: Builder, active: &[Affine], width: i64) -> Value {
        let ty = types::vector(width, types::integer(1));
        let constants: Option<Vec<i64>> = active.iter().map(Affine::as_constant).collect();
        match constants {
            Some(constants) => {
                let lanes = constants.into_iter().fold(width, i64::min).max(0);
                at.op("vector.constant_mask", &[])
                    .with("mask_dim_sizes", attribute::integers(&[lanes]))
                    .value(ty)
            }
            // The lowering compares in 32 bits, so the count must not be left to grow.
            None => at
                .op("vector.create_mask", &[self.least(at, &[active, &[width.into()]].concat())])
                .value(ty),
        }
    }

    /// The buffer, and an index for each of its axes.
    pub fn address(&self, at: Builder, access: &Access) -> Vec<Value> {
        let indices = access.index.iter().map(|index| self.least(at, std::slice::from_ref(index)));
        std::iter::once(self.buffers[&access.buffer]).chain(indices).collect()
    }

    fn is_strided(&self, access: &Access, lanes: &Lanes) -> bool {
        !self.kernel.buffer(access.buffer).is_contiguous_along(lanes.axis)
    }

    fn transfer(draft: Draft, access: &Access, lanes: &Lanes) -> Draft {
        let axes: Vec<Var> = (0..access.index.len() as u32).map(Var).collect();
        let along = affine::map(&[axes[lanes.axis].into()], &axes, &[]);
        draft
            .with("permutation_map", raw::map_attribute(along))
            .with("in_bounds", attribute::array(&[attribute::boolean(true)]))
    }

    fn optional_mask(&self, at: Builder, lanes: &Lanes) -> Vec<Value> {
        (!lanes.active.is_empty())
            .then(|| self.mask(at, &lanes.active, lanes.width))
            .into_iter()
            .collect()
    }

    pub fn load(&self, at: Builder, access: &Access) -> Value {
        let (memref, element) =
            (self.buffers[&access.buffer], self.kernel.buffer(access.buffer).element);
        let ty = types::of(ir::Type { element, lanes: access.width() });
        if self.device.is_some() {
            return self.load_on_device(at, access, ty);
        }
        let op = match &access.lanes {
            None => self.mapped(at, "affine.load", &[memref], &access.index),
            Some(lanes) if self.is_strided(access, lanes) => {
                self.transfer_read(at, self.address(at, access), access, lanes)
            }
            Some(lanes) if lanes.active.is_empty() => {
                self.mapped(at, "affine.vector_load", &[memref], &access.index)
            }
            Some(lanes) => {
                let operands = [
                    self.address(at, access),
                    self.optional_mask(at, lanes),
                    vec![at.constant(ty, 0.0)],
                ];
                at.op("vector.maskedload", &operands.concat())
            }
        };
        op.value(ty)
    }

    pub fn lookup(&self, at: Builder, access: &Access, axis: usize, position: Value) -> Value {
        let (buffer, index) = (self.kernel.buffer(access.buffer), types::index());
        let mut address = self.address(at, access);
        // An index may have fewer bits than the position.
        let (long, last) = (types::integer(64), self.least(at, &[&buffer.shape[axis] - 1]));
        let widen = |kind, value: Value| {
            if value.r#type() == long { value } else { at.op(kind, &[value]).value(long) }
        };
        let (position, last) = (widen("arith.extsi", position), widen("arith.index_cast", last));
        let raised = at.op("arith.maxsi", &[position, at.constant(long, 0.0)]).value(long);
        let clamped = at.op("arith.minsi", &[raised, last]).value(long);
        address[1 + axis] = at.op("arith.index_cast", &[clamped]).value(index);
        let ty = types::of(ir::Type { element: buffer.element, lanes: access.width() });
        match &access.lanes {
            None => at.op("memref.load", &address).value(ty),
            Some(lanes) => self.transfer_read(at, address, access, lanes).value(ty),
        }
    }

    fn transfer_read(
        &self,
        at: Builder,
        address: Vec<Value>,
        access: &Access,
        lanes: &Lanes,
    ) -> Draft {
        let padding = at.constant(types::scalar(self.kernel.buffer(access.buffer).element), 0.0);
        let mask = self.optional_mask(at, lanes);
        let op = at.op("vector.transfer_read", &[&address[..], &[padding], &mask].concat());
        Self::transfer(op.segments(&[1, access.index.len(), 1, mask.len()]), access, lanes)
    }

    pub fn store(&self, at: Builder, access: &Access, value: Value) {
        if self.device.is_some() {
            return self.store_on_device(at, access, value);
        }
        let leading = [value, self.buffers[&access.buffer]];
        let op = match &access.lanes {
            None => self.mapped(at, "affine.store", &leading, &access.index),
            Some(lanes) if self.is_strided(access, lanes) => {
                let (address, mask) = (self.address(at, access), self.optional_mask(at, lanes));
                let op = at.op("vector.transfer_write", &[&[value], &address[..], &mask].concat());
                Self::transfer(op.segments(&[1, 1, access.index.len(), mask.len()]), access, lanes)
            }
            Some(lanes) if lanes.active.is_empty() => {
                self.mapped(at, "affine.vector_store", &leading, &access.index)
            }
            Some(lanes) => at.op(
                "vector.maskedstore",
                &[self.address(at, access), self.optional_mask(at, lanes), vec![value]].concat(),
            ),
        };
        op.finish();
    }

    pub fn prefetch(&self, at: Builder, access: &Access, locality: Locality) {
        let (_, is_write, hint) = LOCALITIES[locality as usize];
        (self.mapped(at, "affine.prefetch", &[self.buffers[&access.buffer]], &access.index))
            .with("isWrite", attribute::boolean(is_write))
            .with("localityHint", attribute::typed_integer(types::integer(32), hint))
            .with("isDataCache", attribute::boolean(true))
            .finish();
    }

    /// The window as a matrix of which nothing is static, so that one routine takes them all.
    fn window(&self, at: Builder, window: &Window) -> Value {
        let mut operands = self.address(at, &window.corner);
        operands.extend(window.sizes.iter().map(|sizes| self.least(at, sizes)));
        let rank = window.corner.index.len();
        let source = MemRef::of(operands[0].r#type()).expect("a kernel's buffers are strided");
        let view = MemRef {
            sizes: vec![None; 2],
            strides: source.strides[rank - 2..].to_vec(),
            offset: None,
            ..source
        };
        let value = (at.op("memref.subview", &operands).segments(&[1, rank, 2, 0]))
            .with("static_offsets", attribute::integers(&vec![DYNAMIC; rank]))
            .with(
                "static_sizes",
                attribute::integers(&[vec![1; rank - 2], vec![DYNAMIC; 2]].concat()),
            )
            .with("static_strides", attribute::integers(&vec![1; rank]))
            .value(view.build());
        at.op("memref.cast", &[value]).value(MemRef { strides: vec![None; 2], ..view }.build())
    }

    pub fn call(&self, at: Builder, call: &Call) {
        let windows = call.windows().map(|window| self.window(at, window));
        let operands = [&[self.values[&call.scale]], &windows[..]].concat();
        at.call(&call.callee, &operands);
        let module = self.function.block().expect("a kernel is in a module");
        if !ops(module).any(|op| op.string("sym_name").as_ref() == Some(&call.callee)) {
            let inputs: Vec<Type> = operands.iter().map(ValueLike::r#type).collect();
            Builder::before(self.function).function(&call.callee, &inputs).region(None).finish();
        }
    }
}
