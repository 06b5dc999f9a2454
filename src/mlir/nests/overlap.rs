//! In a kernel, a buffer that is written overlaps neither another nor itself. This proves that of a
//! nest's memrefs, or else checks it at run time.

use crate::mlir::hop::aliasing;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    BlockLike, Builder, Op, OpExt, Value, ValueLike, arguments, attribute, definition, raw,
};

// Predicates of `arith.cmpi`.
const AT_MOST: i64 = 3;
const GREATER: i64 = 4;
const UNSIGNED_AT_MOST: i64 = 7;

pub struct Operand<'a> {
    pub value: Value,
    pub name: &'a str,
    pub is_written: bool,
}

/// What only a call can tell.
#[derive(Default)]
pub struct Checks {
    /// Memrefs that must lie apart.
    pairs: Vec<[Value; 2]>,
    /// Memrefs whose strides must give each index a cell of its own.
    layouts: Vec<Value>,
}

/// Fails where an overlap is certain.
pub fn checks(operands: &[Operand<'_>]) -> Result<Checks, String> {
    let mut checks = Checks::default();
    for (at, this) in operands.iter().enumerate() {
        match aliasing::overlaps_itself(this.value).filter(|_| this.is_written) {
            Some(true) => return Err(format!("the cells of {} overlap each other", this.name)),
            None if this.is_written => checks.layouts.push(this.value),
            _ => {}
        }
        for that in operands[..at].iter().filter(|that| this.is_written || that.is_written) {
            if are_apart(this.value, that.value) {
                continue;
            }
            if aliasing::overlap(this.value, that.value) {
                return Err(format!("{} overlaps {}, and one is written", that.name, this.name));
            }
            checks.pairs.push([that.value, this.value]);
        }
    }
    Ok(checks)
}

/// Where the memory of a view comes from.
#[derive(PartialEq)]
enum Source {
    Allocation,
    Global(Option<String>),
    Argument { is_unique: bool },
    Unknown,
}

impl Source {
    fn of(root: Value) -> Source {
        let Some(op) = definition(root) else {
            return Source::of_argument(root).unwrap_or(Source::Unknown);
        };
        match op.kind() {
            "memref.alloc" | "memref.alloca" => Source::Allocation,
            "memref.get_global" => Source::Global(op.string("name")),
            _ => Source::Unknown,
        }
    }

    fn of_argument(root: Value) -> Option<Source> {
        let function =
            raw::defining_block(root).parent_operation().filter(|op| op.is("func.func"))?;
        let at = arguments(function.entry(0)?).iter().position(|each| *each == root)?;
        let all = function.get("arg_attrs").and_then(attribute::as_array).unwrap_or_default();
        let mark = all.get(at).and_then(|own| attribute::entry(*own, "llvm.noalias"));
        Some(Source::Argument { is_unique: mark.is_some() })
    }
}

fn are_apart(first: Value, second: Value) -> bool {
    let roots = [first, second].map(aliasing::root);
    match roots.map(Source::of) {
        _ if roots[0] == roots[1] => false,
        [Source::Unknown, _] | [_, Source::Unknown] => false,
        [Source::Allocation, _] | [_, Source::Allocation] => true,
        [Source::Global(this), Source::Global(that)] => this != that,
        sources => sources.contains(&Source::Argument { is_unique: true }),
    }
}

impl Checks {
    /// An `i1` that holds if all of them pass, if there are any.
    pub fn emit(&self, at: Builder) -> Option<Value> {
        let mut measured: Vec<(Value, Extent)> = Vec::new();
        for memref in self.pairs.iter().flatten().chain(&self.layouts) {
            if !measured.iter().any(|(other, _)| other == memref) {
                measured.push((*memref, Extent::of(at, *memref)));
            }
        }
        let extent =
            |memref: &Value| &measured.iter().find(|it| it.0 == *memref).expect("it is measured").1;
        let apart = self.pairs.iter().map(|pair| {
            let [this, that] = pair.each_ref().map(extent);
            let before = |a: &Extent, b: &Extent| compare(at, UNSIGNED_AT_MOST, a.end, b.start);
            apply(at, "arith.ori", before(this, that), before(that, this))
        });
        let distinct = self.layouts.iter().flat_map(|memref| extent(memref).steps_past(at));
        apart.chain(distinct).reduce(|a, b| apply(at, "arith.andi", a, b))
    }
}

fn apply(at: Builder, kind: &str, a: Value, b: Value) -> Value {
    at.op(kind, &[a, b]).value(a.r#type())
}

fn compare(at: Builder, predicate: i64, a: Value, b: Value) -> Value {
    at.compare("arith.cmpi", predicate, a, b)
}

/// The addresses between which a memref lies. Those of an empty one mean nothing, and it is never
/// touched.
struct Extent {
    start: Value,
    end: Value,
    /// The size and the stride of each axis, unless all that is in the type.
    axes: Vec<[Value; 2]>,
}

impl Extent {
    fn of(at: Builder, memref: Value) -> Extent {
        let ty = MemRef::of(memref.r#type()).expect("it was lifted");
        let bytes = types::as_scalar(ty.element).expect("it was lifted").bytes();
        let base =
            at.op("memref.extract_aligned_pointer_as_index", &[memref]).value(types::index());
        let fixed = ty.sizes.iter().try_fold(bytes, |bytes, size| bytes.checked_mul((*size)?));
        if let Some(total) = fixed.filter(|_| ty.is_row_major(memref.r#type())) {
            let end = apply(at, "arith.addi", base, at.index(total));
            return Extent { start: base, end, axes: Vec::new() };
        }
        let fields = metadata(at, memref, &ty).outputs();
        let (sizes, strides) = fields[2..].split_at(ty.sizes.len());
        let axes = Vec::from_iter(sizes.iter().zip(strides).map(|(size, stride)| [*size, *stride]));
        let (zero, one) = (at.index(0), at.index(1));
        let (mut first, mut last) = (fields[1], fields[1]);
        for [size, stride] in &axes {
            let reach = apply(at, "arith.muli", apply(at, "arith.subi", *size, one), *stride);
            first = apply(at, "arith.addi", first, apply(at, "arith.minsi", reach, zero));
            last = apply(at, "arith.addi", last, apply(at, "arith.maxsi", reach, zero));
        }
        let address =
            |cell| apply(at, "arith.addi", base, apply(at, "arith.muli", cell, at.index(bytes)));
        Extent { start: address(first), end: address(apply(at, "arith.addi", last, one)), axes }
    }

    /// For each axis, that it has one cell, or steps past all that the axes of no longer steps reach.
    fn steps_past(&self, at: Builder) -> Vec<Value> {
        let (zero, one) = (at.index(0), at.index(1));
        let length =
            |stride| apply(at, "arith.maxsi", stride, apply(at, "arith.subi", zero, stride));
        let axes = Vec::from_iter(self.axes.iter().map(|[size, stride]| [*size, length(*stride)]));
        let holds = |(axis, &[size, step]): (usize, &[Value; 2])| {
            let others = axes.iter().enumerate().filter(|(other, _)| *other != axis);
            let reached = others.fold(zero, |sum, (_, &[size, other])| {
                let reach = apply(at, "arith.muli", apply(at, "arith.subi", size, one), other);
                let operands = [compare(at, AT_MOST, other, step), reach, zero];
                apply(at, "arith.addi", sum, at.op("arith.select", &operands).value(types::index()))
            });
            apply(
                at,
                "arith.ori",
                compare(at, AT_MOST, size, one),
                compare(at, GREATER, step, reached),
            )
        };
        axes.iter().enumerate().map(holds).collect()
    }
}

fn metadata(at: Builder, memref: Value, ty: &MemRef) -> Op {
    let mut results = vec![types::index(); 2 + 2 * ty.sizes.len()];
    results[0] = MemRef::dense(ty.element, &[]);
    at.op("memref.extract_strided_metadata", &[memref]).build(&results)
}
