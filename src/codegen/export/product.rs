//! `hopt build --matmul`: a library of one product.

use anyhow::Result;
use hopt_passes::product::{Extent, Factor, Major, Product};

use hopt_passes::te::Cells;

use super::{Code, interface};
use crate::codegen;
use crate::mlir::hop;
use crate::mlir::source::Source;

pub fn compile(product: &Product, name: &str, options: &codegen::Options) -> Result<Code> {
    for factor in [product.alpha, product.beta] {
        let (Factor::Constant(value), element) = (factor, product.c.element) else { continue };
        let stored = Cells::Floats(vec![value]).cast(element).into_floats()[0];
        let fits = if element.is_float() { stored.is_finite() } else { stored == value };
        anyhow::ensure!(
            fits,
            "alpha and beta must be finite numbers that {element} holds, but one is {value:?}"
        );
    }
    let source = Source { name: "--matmul".into(), text: hop::text::function(product, "") };
    let mut code = Code::of_source(&source, options)?;
    let function = &mut code.interface.functions[0];
    function.symbol = interface::symbol(name);
    let term = |factor: Factor, matrices: &str| match factor {
        Factor::Constant(0.0) => None,
        Factor::Constant(value) if value != 1.0 => Some(format!("{value} {matrices}")),
        _ => Some(matrices.into()),
    };
    let terms: Vec<String> =
        term(product.alpha, "A B").into_iter().chain(term(product.beta, "C")).collect();
    function.summary =
        vec![format!("C = {}", if terms.is_empty() { "0".into() } else { terms.join(" + ") })];

    let spell = |size: Extent, name: &str| size.map_or(name.into(), |size| size.to_string());
    let (m, n, k) = (spell(product.m, "m"), spell(product.n, "n"), spell(product.k, "k"));
    let matrices = [(product.a, &m, &k), (product.b, &k, &n), (product.c, &m, &n)];
    let parameters = function.prototype.iter_mut().flat_map(|(_, parameters)| parameters);
    for (remark, (operand, rows, columns)) in
        parameters.filter_map(|each| each.remark.as_mut()).zip(matrices)
    {
        let order = if operand.major == Major::Column { "column" } else { "row" };
        *remark = format!("{rows} x {columns} of {}, {order}-major", operand.element);
    }
    Ok(code)
}
