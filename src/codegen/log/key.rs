//! What a log knows a kernel by. Logs outlive releases, so the texts behind a key must not change.

use hopt_passes::ir::{Binary, Scalar};
use hopt_passes::product::{Factor, Major, Product, Request};
use hopt_passes::te::{Dag, Expr, Function};

use crate::mlir::hop::{self, Matmul};
use crate::system::digest;

pub fn of_expression(dag: &Dag) -> String {
    digest(as_released(dag).to_string())
}

pub fn of_function(function: &Function) -> String {
    if function.is_plain() {
        of_expression(function.typical())
    } else {
        digest(function.to_string())
    }
}

pub fn of_product(product: &Product) -> String {
    digest(hop::text::function(product, ""))
}

/// Whether all about the product is static, and its attributes leave every choice open.
pub fn is_tunable(matmul: &Matmul) -> bool {
    let product = &matmul.product;
    let is_plain = [product.a, product.b, product.c]
        .iter()
        .all(|operand| operand.major != Major::Neither && operand.leading > Some(0));
    let is_static =
        product.operations() > Some(0) && ![product.alpha, product.beta].contains(&Factor::RunTime);
    let is_open = matmul.request == Request::default() && matmul.variants.is_empty();
    is_plain && is_static && is_open
}

/// ONNX's Gelu is now `gate * 0.5 * max(x, lowest)`. It was `gate * x * 0.5`, which overflowed.
fn released_gelu(formula: &Expr) -> Option<Expr> {
    let [halved, bounded] = sides(formula, Binary::Mul)?;
    let ([gate, half], [x, lowest]) = (sides(halved, Binary::Mul)?, sides(bounded, Binary::Max)?);
    (*half == 0.5.into() && *lowest == f64::from(f32::MIN).into())
        .then(|| gate.clone() * x.clone() * 0.5)
}

/// `math.fma` now goes through `f64`. It was `a * b + c`, which no longer fuses.
fn released_fma(formula: &Expr) -> Option<Expr> {
    let uncast = |expr: &Expr, wanted| match expr {
        Expr::Cast(target, operand) if *target == wanted => Some((**operand).clone()),
        _ => None,
    };
    let narrow = |expr| uncast(expr, Scalar::F64);
    let sum = uncast(formula, Scalar::F32)?;
    let [product, c] = sides(&sum, Binary::Add)?;
    let product = narrow(product)?;
    let [a, b] = sides(&product, Binary::Mul)?;
    Some(narrow(a)? * narrow(b)? + narrow(c)?)
}

fn sides(formula: &Expr, wanted: Binary) -> Option<&[Expr; 2]> {
    match formula {
        Expr::Binary(kind, sides) if *kind == wanted => Some(sides),
        _ => None,
    }
}

/// The DAG as release 0.1.0 wrote it. Schedules for that suit today's, so the two have one key.
fn as_released(dag: &Dag) -> Dag {
    let mut dag = dag.clone();
    for compute in dag.tensors.iter_mut().filter_map(|tensor| tensor.compute_mut()) {
        compute.body.rewrite(&mut |part| {
            if let Some(released) = released_gelu(part).or_else(|| released_fma(part)) {
                *part = released;
            }
        });
    }
    dag
}
