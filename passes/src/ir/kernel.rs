//! A kernel: one function's parameters, buffers and body.

use std::cell::Cell;
use std::collections::HashMap;

use super::{
    Affine, Block, Op, Scalar, Stmt, Type, Value, Var, rename_values, substitute, visit_mut,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(pub usize);

/// A buffer that is written overlaps no other.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    /// What messages call it.
    pub name: String,
    pub element: Scalar,
    /// Each size is affine in the symbols: index parameters, and the dynamic sizes of arguments.
    pub shape: Vec<Affine>,
    /// Whether neighbours along the last axis are known to be neighbours in memory.
    pub unit_stride: bool,
    pub storage: Storage,
    pub packing: Packing,
}

/// How `-hopt-copy` should treat a buffer. It has no bearing on the kernel's meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// Each block is copied before the loops that use it.
    #[default]
    Block,
    /// The first pass over a panel stores what it loads, and later passes read that.
    Fused,
    Never,
    /// It does not change, so it is packed whole, ahead of the calls.
    Once,
}

impl Packing {
    pub const ALL: [Packing; 4] = [Self::Block, Self::Fused, Self::Never, Self::Once];

    pub fn name(self) -> &'static str {
        ["block", "fused", "never", "once"][self as usize]
    }
}

impl Buffer {
    pub fn static_shape(&self) -> Option<Vec<i64>> {
        self.shape.iter().map(Affine::as_constant).collect()
    }

    pub fn bytes(&self) -> Option<i64> {
        let shape = self.static_shape()?;
        Some(shape.into_iter().fold(self.element.bytes(), i64::saturating_mul))
    }

    pub fn is_contiguous_along(&self, axis: usize) -> bool {
        self.unit_stride && axis + 1 == self.shape.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Argument,
    /// Allocated once for each call, outside all loops, and aligned to a cache line.
    Local,
    /// On a GPU: each block has its own, or each thread.
    Shared,
    Private,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Param {
    Buffer(BufferId),
    Scalar(Value),
    Index(Var),
}

impl From<Value> for Param {
    fn from(value: Value) -> Param {
        Param::Scalar(value)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Kernel {
    pub params: Vec<Param>,
    pub buffers: Vec<Buffer>,
    pub body: Block,
    /// Whether a user wrote its loops, which then need not be a product's.
    pub is_adopted: bool,
    /// Whether its floats have to keep their bits: none of its sums is reordered or fused.
    pub is_strict: bool,
    next_id: Cell<u32>,
}

impl Kernel {
    fn fresh_id(&self) -> u32 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    pub fn fresh_var(&self) -> Var {
        Var(self.fresh_id())
    }

    pub fn fresh_value(&self, ty: impl Into<Type>) -> Value {
        Value { id: self.fresh_id(), ty: ty.into() }
    }

    /// Appends `let value = op` to `block`.
    pub fn define(&self, block: &mut Block, ty: impl Into<Type>, op: Op) -> Value {
        let value = self.fresh_value(ty);
        block.push(Stmt::Let(value, op));
        value
    }

    /// Whether its sums of this type may take their terms in any order.
    pub fn may_reorder(&self, element: Scalar) -> bool {
        !(self.is_strict && element.is_float())
    }

    /// What messages call it.
    pub fn noun(&self) -> &'static str {
        if self.is_adopted { "the nest" } else { "the product" }
    }

    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }

    /// Adds a buffer parameter. A size of `None` is dynamic, and gets a symbol.
    pub fn add_argument(
        &mut self,
        name: &str,
        element: Scalar,
        shape: &[Option<i64>],
        unit_stride: bool,
    ) -> BufferId {
        let size = |size: &Option<i64>| size.map_or_else(|| self.fresh_var().into(), Affine::from);
        let shape = shape.iter().map(size).collect();
        let (storage, packing) = (Storage::Argument, Packing::default());
        let id =
            self.add(Buffer { name: name.into(), element, shape, unit_stride, storage, packing });
        self.params.push(Param::Buffer(id));
        id
    }

    pub fn add_local(&mut self, name: &str, element: Scalar, shape: &[i64]) -> BufferId {
        let shape = shape.iter().copied().map(Affine::from).collect();
        let (storage, packing) = (Storage::Local, Packing::default());
        self.add(Buffer { name: name.into(), element, shape, unit_stride: true, storage, packing })
    }

    fn add(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    pub fn add_scalar(&mut self, element: Scalar) -> Value {
        let value = self.fresh_value(element);
        self.params.push(Param::Scalar(value));
        value
    }

    pub fn add_index(&mut self) -> Var {
        let var = self.fresh_var();
        self.params.push(Param::Index(var));
        var
    }

    /// A copy of `block` in which all that it defines has a new name, and the values' new names.
    pub fn duplicate(&self, block: &Block) -> (Block, HashMap<Value, Value>) {
        let mut copy = block.clone();
        let mut values = HashMap::new();
        let mut vars = HashMap::new();
        visit_mut(&mut copy, &mut |stmt| {
            for value in stmt.defined_mut() {
                let renamed = self.fresh_value(value.ty);
                values.insert(std::mem::replace(value, renamed), renamed);
            }
            if let Stmt::For(inner) = stmt {
                let renamed = self.fresh_var();
                vars.insert(std::mem::replace(&mut inner.var, renamed), renamed);
            }
        });
        rename_values(&mut copy, &values);
        if !vars.is_empty() {
            substitute(&mut copy, &|var| vars.get(&var).copied().map(Affine::from));
        }
        (copy, values)
    }
}
