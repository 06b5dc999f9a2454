//! Spells `linalg.softmax` as plain linalg ops, for the reference of `--verify`.
//!
//! Upstream has no loops for it, and hopt's own would check the compiler against itself.

use crate::mlir::types::{self, MemRef};
use crate::mlir::{Builder, Module, Op, OpExt, Value, ValueLike, arguments, attribute, raw};

pub fn expand_all(module: &Module) {
    module.root().find_all("linalg.softmax").into_iter().for_each(|op| _ = expand(op));
}

/// Leaves alone what lowering will refuse.
fn expand(op: Op) -> Option<()> {
    let [input, output] = op.inputs().try_into().ok()?;
    let axis = attribute::as_integer(op.get("dimension")?)? as usize;
    let MemRef { element, mut sizes, .. } = MemRef::of(input.r#type())?;
    let scalar = types::as_scalar(element).filter(|scalar| scalar.is_float())?;
    if MemRef::of(output.r#type())?.element != element {
        return None;
    }
    sizes[axis] = Some(1);
    let (at, wide) = (Builder::before(op), types::scalar(scalar.arithmetic()));
    let open = (0..sizes.len()).filter(|axis| sizes[*axis].is_none());
    let open = Vec::from_iter(open.map(|axis| at.dim(input, axis)));
    let [most, sum] = [f64::NEG_INFINITY, 0.0].map(|start| {
        let rows = at
            .op("memref.alloc", &open)
            .segments(&[open.len(), 0])
            .value(MemRef::dense(wide, &sizes));
        each_cell(at, &[(rows, None)], &|at, _| at.constant(wide, start));
        (rows, Some(axis))
    });
    let convert = |at: Builder, kind, value: Value, ty| match element == wide {
        true => value,
        false => at.op(kind, &[value]).value(ty),
    };
    let widen = |at, value| convert(at, "arith.extf", value, wide);
    let apply = |at: Builder, kind, operands: &[Value]| at.op(kind, operands).value(wide);
    let power = |at, cells: &[Value]| {
        apply(at, "math.exp", &[apply(at, "arith.subf", &[widen(at, cells[0]), cells[1]])])
    };
    each_cell(at, &[(input, None), most], &|at, cells| {
        apply(at, "arith.maximumf", &[widen(at, cells[0]), cells[1]])
    });
    each_cell(at, &[(input, None), most, sum], &|at, cells| {
        apply(at, "arith.addf", &[power(at, cells), cells[2]])
    });
    each_cell(at, &[(input, None), most, sum, (output, None)], &|at, cells| {
        convert(at, "arith.truncf", apply(at, "arith.divf", &[power(at, cells), cells[2]]), element)
    });
    [most, sum].into_iter().for_each(|(rows, _)| at.op("memref.dealloc", &[rows]).finish());
    raw::erase(op);
    Some(())
}

/// Sets the last of `operands` to `formula` of them all. Each may have an axis that stays at 0.
fn each_cell(
    at: Builder,
    operands: &[(Value, Option<usize>)],
    formula: &dyn Fn(Builder, &[Value]) -> Value,
) {
    let memrefs = Vec::from_iter(operands.iter().map(|(memref, _)| *memref));
    let shapes = Vec::from_iter(memrefs.iter().filter_map(|memref| raw::shape(memref.r#type())));
    let list = |each: &dyn Fn(usize) -> String| {
        Vec::from_iter((0..shapes[0].1.len()).map(each)).join(", ")
    };
    let map = |fixed: Option<usize>| {
        let index = list(&|axis| if fixed == Some(axis) { "0".into() } else { format!("d{axis}") });
        attribute::parse(&format!(
            "affine_map<({}) -> ({index})>",
            list(&|axis| format!("d{axis}"))
        ))
    };
    let maps = Vec::from_iter(operands.iter().map(|(_, fixed)| map(*fixed)));
    let reduced = operands[operands.len() - 1].1;
    let kinds = list(&|axis| {
        let kind = if reduced == Some(axis) { "reduction" } else { "parallel" };
        format!("#linalg.iterator_type<{kind}>")
    });
    let generic = (at.op("linalg.generic", &memrefs).segments(&[memrefs.len() - 1, 1]))
        .with("indexing_maps", attribute::array(&maps))
        .with("iterator_types", attribute::parse(&format!("[{kinds}]")))
        .region(Some(&Vec::from_iter(shapes.iter().map(|(element, _)| *element))))
        .build(&[]);
    let inside = Builder::inside(generic, 0);
    let cell = formula(inside, &arguments(generic.entry(0).expect("it has a body")));
    inside.op("linalg.yield", &[cell]).finish();
}
