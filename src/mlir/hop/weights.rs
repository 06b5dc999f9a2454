//! Finds the place to pack a B that does not change: at load time for a constant, and else
//! before the loops around its product.

use crate::mlir::{
    BlockLike, Builder, Op, OpExt, OperationLike, Type, Value, attribute, definition, ops, raw,
    types,
};

/// The first that is not reserved, so that a program's own constructors may multiply.
const PRIORITY: i64 = 101;

const VIEWS: [&str; 5] = [
    "memref.cast",
    "memref.transpose",
    "memref.subview",
    "memref.collapse_shape",
    "memref.expand_shape",
];

/// The value that `value` is a static view of, and the ops that lead from there to it.
fn origin(mut value: Value) -> (Value, Vec<Op>) {
    let mut views = Vec::new();
    while let Some(view) =
        definition(value).filter(|op| VIEWS.contains(&op.kind()) && op.inputs().len() == 1)
    {
        views.insert(0, view);
        value = view.inputs()[0];
    }
    (value, views)
}

/// The ops at the top of the innermost module around an op.
pub fn members_of_module(op: Op) -> impl Iterator<Item = Op> {
    let module = op.ancestors().skip(1).find(|op| op.is("builtin.module"));
    module.and_then(|module| module.entry(0)).into_iter().flat_map(ops)
}

/// The global that an op gets, if that is declared constant.
pub fn constant_global(access: Op) -> Option<Op> {
    let name = access.string("name").filter(|_| access.is("memref.get_global"))?;
    members_of_module(access)
        .find(|op| op.is("memref.global") && op.string("sym_name").as_ref() == Some(&name))
        .filter(|global| global.get("constant").is_some())
}

/// Whether `value` is a view of such a global.
pub fn is_constant(value: Value) -> bool {
    definition(origin(value).0).and_then(constant_global).is_some()
}

/// Builds `views` again, on `value`.
fn replay(at: Builder, value: Value, views: &[Op]) -> Value {
    views.iter().fold(value, |source, view| {
        let copy = at.insert(raw::duplicate(*view));
        raw::set_operands(copy, &[source]);
        copy.outputs()[0]
    })
}

/// A kernel that packs B, which takes B and a buffer of type `packed`.
pub struct Packer<'a> {
    pub name: &'a str,
    pub packed: Type,
}

impl Packer<'_> {
    /// Calls the packer as early as it can, and returns the buffer for use at `product`. Globals go to
    /// `at_module`, with names that start like the packer's.
    pub fn call_ahead(&self, product: Op, b: Value, at_module: Builder) -> Value {
        let (root, views) = origin(b);
        match definition(root) {
            Some(access) if is_constant(b) => {
                self.at_load_time(at_module, &[&[access], &views[..]].concat(), product)
            }
            _ => self.before_loops(product, root, &views),
        }
    }

    fn at_load_time(&self, at_module: Builder, chain: &[Op], product: Op) -> Value {
        let (buffer, constructor) =
            (format!("{}_buffer", self.name), format!("{}_at_load", self.name));
        (at_module.op("memref.global", &[]).with("sym_name", attribute::string(&buffer)))
            .with("sym_visibility", attribute::string("private"))
            .with("type", attribute::of_type(self.packed))
            .with("initial_value", attribute::unit())
            .with("alignment", attribute::integer(hopt_passes::machine::CACHE_LINE))
            .finish();
        let get = |at: Builder| {
            at.op("memref.get_global", &[])
                .with("name", attribute::symbol(&buffer))
                .value(self.packed)
        };
        // The list of constructors can name only a function of LLVM's dialect.
        let ty = types::parse("!llvm.func<void ()>");
        let function =
            (at_module.op("llvm.func", &[]).with("sym_name", attribute::string(&constructor)))
                .with("function_type", attribute::of_type(ty))
                .with("linkage", attribute::parse("#llvm.linkage<internal>"));
        let inside = Builder::inside(function.region(Some(&[])).build(&[]), 0);
        let weights = inside.insert(raw::duplicate(chain[0])).outputs()[0];
        inside.call(self.name, &[replay(inside, weights, &chain[1..]), get(inside)]);
        inside.op("llvm.return", &[]).finish();
        (at_module
            .op("llvm.mlir.global_ctors", &[])
            .with("ctors", attribute::array(&[attribute::symbol(&constructor)])))
        .with(
            "priorities",
            attribute::array(&[attribute::typed_integer(types::integer(32), PRIORITY)]),
        )
        .with("data", attribute::array(&[attribute::parse("#llvm.zero")]))
        .finish();
        get(Builder::before(product))
    }

    fn before_loops(&self, product: Op, root: Value, views: &[Op]) -> Value {
        let home = raw::defining_block(root).parent_operation();
        let is_passed = |op: &Op| {
            ["scf.for", "affine.for", "scf.while"].contains(&op.kind()) && Some(*op) != home
        };
        let outermost = product.ancestors().skip(1).take_while(is_passed).last().unwrap_or(product);
        let at = Builder::before(outermost);
        let allocation = at.op("memref.alloc", &[]).segments(&[0, 0]);
        let buffer = allocation
            .with("alignment", attribute::integer(hopt_passes::machine::CACHE_LINE))
            .value(self.packed);
        at.call(self.name, &[replay(at, root, views), buffer]);
        let after = outermost.next_in_block().expect("a terminator follows it");
        Builder::before(after).op("memref.dealloc", &[buffer]).finish();
        buffer
    }
}
