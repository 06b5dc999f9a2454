//! Exports one product that is given by its sizes.

use anyhow::Result;
use hopt_graph::Kind;
use hopt_passes::product::{Extent, Factor, Major, Product};
use hopt_passes::te::Cells;

use super::interface::{Function, Interface};
use super::signature::{Access, Array, Parameter, Returns, Role, Signature, Size};
use super::{Caller, Exported};
use crate::codegen::Options;
use crate::codegen::pipeline::{self, Own, Step};
use crate::diagnostic::Failed;
use crate::mlir::hop;
use crate::mlir::source::Source;

/// A header would promise other factors than the code has.
pub fn check_factors(product: &Product) -> Result<()> {
    for factor in [product.alpha, product.beta] {
        let (Factor::Constant(value), element) = (factor, product.c.element) else { continue };
        let stored = Cells::Floats(vec![value]).cast(element).into_floats()[0];
        let fits = if element.is_float() { stored.is_finite() } else { stored == value };
        anyhow::ensure!(
            fits,
            "alpha and beta must be finite numbers that {element} holds, but one is {value:?}"
        );
    }
    Ok(())
}

fn summary(product: &Product) -> String {
    let term = |factor: Factor, matrices: &str| match factor {
        Factor::Constant(0.0) => None,
        Factor::Constant(value) if value != 1.0 => Some(format!("{value} {matrices}")),
        _ => Some(matrices.into()),
    };
    let terms: Vec<String> =
        term(product.alpha, "A B").into_iter().chain(term(product.beta, "C")).collect();
    format!("C = {}", if terms.is_empty() { "0".into() } else { terms.join(" + ") })
}

/// Each dynamic size, and then A, B and C.
pub fn signature(product: &Product, returns: Returns) -> Signature {
    let sizes = [(product.m, "m"), (product.n, "n"), (product.k, "k")];
    let open = sizes.iter().filter(|(size, _)| size.is_none());
    let open = open.map(|(_, name)| Parameter::new(*name, Role::Size(Size::ANY)));
    let spell = |(size, name): (Extent, &str)| size.map_or(name.into(), |size| size.to_string());
    let [m, n, k] = sizes.map(spell);
    let matrices = [
        ("A", product.a, [&m, &k], Access::Read),
        ("B", product.b, [&k, &n], Access::Read),
        ("C", product.c, [&m, &n], Access::Update),
    ];
    let matrices = matrices.into_iter().zip(hop::text::layouts(product)).map(
        |((name, operand, [rows, columns], access), [shape, strides])| {
            let (kind, strides) = (Kind::Plain(operand.element), Some(strides));
            let array = Array { kind, shape, strides, offset: 0, access, packer: None };
            let order = if operand.major == Major::Column { "column" } else { "row" };
            Parameter::new(name, Role::Array(array))
                .saying(format!("{rows} x {columns} of {kind}, {order}-major"))
        },
    );
    Signature { parameters: open.chain(matrices).collect(), returns }
}

/// `attributes` are those of `hop.matmul`, as text.
pub fn export(
    product: &Product,
    attributes: &str,
    symbol: &str,
    caller: Caller,
    options: &Options,
) -> Result<Exported, Failed> {
    let text = hop::text::function(product, attributes);
    let mut module = Source { name: "product".into(), text }.parse(&options.reporter)?;
    pipeline::run(&mut module, &Step::Own(Own::All), options)?;
    let function =
        Function::new(symbol.into(), vec![summary(product)], signature(product, caller.returns()));
    function.define(&module, |entry| entry.forward(module.symbols()["product"]));
    Ok(Exported {
        module,
        interface: Interface { functions: vec![function], ..Interface::default() },
    })
}
