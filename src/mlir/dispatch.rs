//! Picks one of the kernels of a product or an expression, by the sizes of a call.

use hopt_passes::ir::{Affine, Var};
use hopt_passes::product::Extent;

use super::{Builder, OpExt, Type, Value, affine, arguments, attribute, raw};

/// Has `call` write the call of each kernel, by its number. A call of the code goes to the first
/// whose upper `bounds` on the sizes hold. The last has none.
pub fn choose(
    mut at: Builder,
    sizes: &[Value],
    bounds: &[Vec<Extent>],
    mut call: impl FnMut(Builder, usize),
) {
    let symbols = Vec::from_iter((0..sizes.len() as u32).map(Var));
    for (number, up_to) in bounds.iter().enumerate() {
        let conditions = up_to.iter().zip(&symbols);
        let conditions = Vec::from_iter(
            conditions.filter_map(|(most, size)| Some(Affine::from((*most)?) - *size)),
        );
        if conditions.is_empty() {
            return call(at, number);
        }
        let condition = raw::set_attribute(affine::map(&conditions, &[], &symbols));
        let [then, otherwise] =
            at.op("affine.if", sizes).with("condition", condition).sides("affine.yield");
        call(then, number);
        at = otherwise;
    }
}

/// Defines `name`, which passes its arguments on to one of `kernels`. `sizes` finds those in them.
pub fn define(
    at: Builder,
    name: &str,
    inputs: &[Type],
    sizes: impl FnOnce(Builder, &[Value]) -> Vec<Value>,
    kernels: &[(String, Vec<Extent>)],
) {
    let function = at
        .function(name, inputs)
        .region(Some(inputs))
        .with("llvm.linkage", attribute::parse("#llvm.linkage<internal>"))
        .build(&[]);
    let (top, operands) =
        (Builder::inside(function, 0), arguments(function.entry(0).expect("it has a body")));
    let bounds = Vec::from_iter(kernels.iter().map(|(_, up_to)| up_to.clone()));
    choose(top, &sizes(top, &operands), &bounds, |at, number| {
        _ = at.call(&kernels[number].0, &operands)
    });
    top.op("func.return", &[]).finish();
}
