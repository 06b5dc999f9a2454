//! Builds ops at an insertion point.

use melior::ir::operation::OperationBuilder;
use melior::ir::{Identifier, Operation, Region};

use super::{
    Attribute, Block, BlockLike, Location, Op, OpExt, OperationLike, RegionLike, Type, Value,
    ValueLike,
};
use super::{attribute, context, types};

#[derive(Clone, Copy)]
pub struct Builder {
    block: Block,
    /// `None` for the end of the block.
    before: Option<Op>,
    pub location: Location,
}

impl Builder {
    pub fn at_end(block: Block, location: Location) -> Builder {
        Builder { block, before: None, location }
    }

    /// New ops get the location of `op`.
    pub fn before(op: Op) -> Builder {
        Builder {
            block: op.block().expect("the op is in a block"),
            before: Some(op),
            location: op.location(),
        }
    }

    /// At the end of the first block of region number `which` of `op`.
    pub fn inside(op: Op, which: usize) -> Builder {
        Builder::at_end(op.entry(which).expect("the region has a block"), op.location())
    }

    pub fn insert(self, op: Operation<'static>) -> Op {
        match self.before {
            Some(next) => self.block.insert_operation_before(next, op),
            None => self.block.append_operation(op),
        }
    }

    /// Moves an op here. This must be before another op.
    pub fn adopt(self, op: Op) {
        super::raw::move_before(op, self.before.expect("an op follows"));
    }

    pub fn op(self, kind: &str, operands: &[Value]) -> Draft {
        Draft { at: self, op: OperationBuilder::new(kind, self.location).add_operands(operands) }
    }

    pub fn constant(self, ty: Type, value: f64) -> Value {
        self.op("arith.constant", &[]).with("value", attribute::number(ty, value)).value(ty)
    }

    pub fn index(self, value: i64) -> Value {
        let ty = types::index();
        self.op("arith.constant", &[]).with("value", attribute::typed_integer(ty, value)).value(ty)
    }

    pub fn dim(self, memref: Value, axis: usize) -> Value {
        self.op("memref.dim", &[memref, self.index(axis as i64)]).value(types::index())
    }

    /// `predicate` is the number of one of `arith.cmpi`'s or `arith.cmpf`'s.
    pub fn compare(self, kind: &str, predicate: i64, left: Value, right: Value) -> Value {
        self.op(kind, &[left, right])
            .with("predicate", attribute::integer(predicate))
            .value(types::with_element(left.r#type(), types::integer(1)))
    }

    pub fn call(self, callee: &str, operands: &[Value]) -> Op {
        self.op("func.call", operands).with("callee", attribute::symbol(callee)).build(&[])
    }

    pub fn llvm_call(self, callee: &str, operands: &[Value]) -> Draft {
        (self.op("llvm.call", operands).with("callee", attribute::symbol(callee)))
            .segments(&[operands.len(), 0])
            .with("op_bundle_sizes", attribute::segments(&[]))
    }

    pub fn address_of(self, global: &str) -> Value {
        let address = self.op("llvm.mlir.addressof", &[]);
        address.with("global_name", attribute::symbol(global)).value(types::pointer())
    }

    /// A pointer to room on the stack for `count` values.
    pub fn slots(self, ty: Type, count: usize) -> Value {
        let count = self.constant(types::integer(64), count as f64);
        self.op("llvm.alloca", &[count])
            .with("elem_type", attribute::of_type(ty))
            .value(types::pointer())
    }

    /// The pointer that is an `i64` number of bytes further.
    pub fn advance(self, pointer: Value, bytes: Value) -> Value {
        (self.op("llvm.getelementptr", &[pointer, bytes]))
            .with("elem_type", attribute::of_type(types::integer(8)))
            .with("rawConstantIndices", attribute::parse(&format!("array<i32: {}>", i32::MIN)))
            .value(types::pointer())
    }

    /// Stores pointers in consecutive slots.
    pub fn store_all(self, slots: Value, pointers: impl IntoIterator<Item = Value>) {
        for (pointer, offset) in pointers.into_iter().zip((0..).step_by(8)) {
            let slot = self.advance(slots, self.constant(types::integer(64), offset.into()));
            self.op("llvm.store", &[pointer, slot]).finish();
        }
    }

    /// Calls one of LLVM's intrinsics, and returns its results.
    pub fn intrinsic(self, name: &str, operands: &[Value], results: &[Type]) -> Vec<Value> {
        (self.op("llvm.call_intrinsic", operands).segments(&[operands.len(), 0]))
            .with("intrin", attribute::string(name))
            .with("op_bundle_sizes", attribute::segments(&[]))
            .build(results)
            .outputs()
    }

    /// The cell that an `!llvm.ptr` points at, as a memref of rank 0.
    pub fn pointee(self, pointer: Value, element: Type) -> Value {
        let ty = types::parse("!llvm.struct<(ptr, ptr, i64)>");
        self.memref_at(pointer, ty, types::MemRef::dense(element, &[]))
    }

    /// A memref of static shape that starts at a pointer. `ty` is what lowering makes of it.
    pub fn memref_at(self, pointer: Value, ty: Type, memref: Type) -> Value {
        let insert = |descriptor, field: i64| {
            (self.op("llvm.insertvalue", &[descriptor, pointer]))
                .with("position", attribute::integers(&[field]))
                .value(ty)
        };
        let descriptor = [0, 1].into_iter().fold(self.op("llvm.mlir.zero", &[]).value(ty), insert);
        self.op("builtin.unrealized_conversion_cast", &[descriptor]).value(memref)
    }

    /// A private function without results, whose body is still to be added.
    pub fn function(self, name: &str, inputs: &[Type]) -> Draft {
        (self.op("func.func", &[]).with("sym_name", attribute::string(name)))
            .with("sym_visibility", attribute::string("private"))
            .with("function_type", attribute::of_type(types::function(inputs, &[])))
    }
}

/// An op that is not inserted yet.
#[must_use]
pub struct Draft {
    at: Builder,
    op: OperationBuilder<'static>,
}

impl Draft {
    pub fn with(self, name: &str, value: Attribute) -> Draft {
        Draft { op: self.op.add_attributes(&[(Identifier::new(context(), name), value)]), ..self }
    }

    /// Says how the operands divide among the op's variadic groups.
    pub fn segments(self, sizes: &[usize]) -> Draft {
        self.with("operandSegmentSizes", attribute::segments(sizes))
    }

    /// Adds a region of one block with these arguments, or of none.
    pub fn region(self, arguments: Option<&[Type]>) -> Draft {
        let region = Region::new();
        if let Some(arguments) = arguments {
            let located: Vec<_> = arguments.iter().map(|ty| (*ty, self.at.location)).collect();
            region.append_block(melior::ir::Block::new(&located));
        }
        Draft { op: self.op.add_regions([region]), ..self }
    }

    pub fn build(self, results: &[Type]) -> Op {
        self.at.insert(self.op.add_results(results).build().expect("ops with stated results build"))
    }

    /// Builds an op with two regions that end in `terminator`, and returns where the ops of each go.
    pub fn sides(self, terminator: &str) -> [Builder; 2] {
        let op = self.region(Some(&[])).region(Some(&[])).build(&[]);
        [0, 1].map(|side| Builder::before(Builder::inside(op, side).op(terminator, &[]).build(&[])))
    }

    pub fn value(self, ty: Type) -> Value {
        self.build(&[ty]).outputs()[0]
    }

    pub fn finish(self) {
        self.build(&[]);
    }
}
