//! The few ways in which hopt reads and builds MLIR, on top of melior.
//!
//! Each thread has one context, which lives as long as the thread does. Handles cannot leave their
//! thread, so they carry no lifetime. A handle to an op is good until that op is erased.

pub mod affine;
pub mod attribute;
mod builder;
pub mod constants;
pub mod dispatch;
#[allow(unsafe_code)]
pub mod extras;
pub mod features;
pub mod hop;
pub mod loops;
pub mod nests;
#[allow(unsafe_code)]
pub mod raw;
pub mod source;
pub mod types;

pub use melior::ir::attribute::AttributeLike;
pub use melior::ir::operation::OperationLike;
pub use melior::ir::{BlockLike, RegionLike, TypeLike, ValueLike};
use melior::ir::{BlockRef, OperationRef};

use crate::diagnostic::{self, Diagnostic, Failed, Severity};

pub use builder::{Builder, Draft};
pub use raw::{Module, context};

/// MLIR recurses on nested input. This is many times what the deepest allowed input takes.
pub const STACK_BYTES: usize = 64 << 20;

pub type Op = OperationRef<'static, 'static>;
pub type Block = BlockRef<'static, 'static>;
pub type Value = melior::ir::Value<'static, 'static>;
pub type Type = melior::ir::Type<'static>;
pub type Attribute = melior::ir::Attribute<'static>;
pub type Location = melior::ir::Location<'static>;

pub fn error_at(op: Op, message: impl Into<String>) -> Failed {
    diagnostic::error(raw::position(op.location()), message)
}

pub fn ops(block: Block) -> impl Iterator<Item = Op> {
    std::iter::successors(block.first_operation(), |op| op.next_in_block())
}

impl Module {
    /// A warning or a remark on one of its ops.
    pub fn report(&self, op: Op, severity: Severity, message: impl Into<String>) {
        self.reporter.report(Diagnostic::new(severity, raw::position(op.location()), message));
    }

    pub fn top_level(&self) -> impl Iterator<Item = Op> + use<> {
        self.root().entry(0).into_iter().flat_map(ops)
    }

    pub fn symbols(&self) -> std::collections::HashMap<String, Op> {
        self.top_level().filter_map(|op| Some((op.string("sym_name")?, op))).collect()
    }
}

pub fn arguments(block: Block) -> Vec<Value> {
    (0..block.argument_count()).filter_map(|at| block.argument(at).ok()).map(Value::from).collect()
}

/// The op of which `value` is a result.
pub fn definition(value: Value) -> Option<Op> {
    raw::owner(value)
}

/// The number that `value` is, if an `arith.constant` of integer type defines it.
pub fn constant_integer(value: Value) -> Option<i64> {
    let constant = definition(value).filter(|op| op.is("arith.constant"))?;
    attribute::as_integer(constant.get("value")?)
}

pub trait OpExt: Copy {
    fn kind(self) -> &'static str;
    fn get(self, name: &str) -> Option<Attribute>;
    fn inputs(self) -> Vec<Value>;
    fn outputs(self) -> Vec<Value>;
    /// The first block of region number `which`.
    fn entry(self, which: usize) -> Option<Block>;
    /// The blocks of all its regions.
    fn blocks(self) -> impl Iterator<Item = Block>;
    /// This op and all around it, from the inside out.
    fn ancestors(self) -> impl Iterator<Item = Op>;
    /// This op and all in it, each before those nested in it.
    fn descendants(self) -> Vec<Op>;

    fn is(self, kind: &str) -> bool {
        self.kind() == kind
    }

    fn string(self, name: &str) -> Option<String> {
        attribute::as_string(self.get(name)?)
    }

    fn find_all(self, kind: &str) -> Vec<Op> {
        self.descendants().into_iter().filter(|op| op.is(kind)).collect()
    }
}

impl OpExt for Op {
    fn kind(self) -> &'static str {
        raw::identifier_text(self.name())
    }

    fn get(self, name: &str) -> Option<Attribute> {
        self.attribute(name).ok()
    }

    fn inputs(self) -> Vec<Value> {
        self.operands().collect()
    }

    fn outputs(self) -> Vec<Value> {
        self.results().map(Value::from).collect()
    }

    fn entry(self, which: usize) -> Option<Block> {
        // For a region that is not there, `region` would verify the module and print the op.
        self.regions().nth(which)?.first_block()
    }

    fn blocks(self) -> impl Iterator<Item = Block> {
        let firsts = Vec::from_iter(self.regions().map(|region| region.first_block()));
        firsts.into_iter().flat_map(|first| std::iter::successors(first, |it| it.next_in_region()))
    }

    fn ancestors(self) -> impl Iterator<Item = Op> {
        std::iter::successors(Some(self), |op| op.parent_operation())
    }

    fn descendants(self) -> Vec<Op> {
        let (mut found, mut pending) = (Vec::new(), vec![self]);
        while let Some(op) = pending.pop() {
            found.push(op);
            let first = pending.len();
            pending.extend(op.blocks().flat_map(ops));
            pending[first..].reverse();
        }
        found
    }
}
