//! Writes a product as a function, for the users who give it by its sizes.

use hopt_passes::ir::{Affine, Var};
use hopt_passes::product::{Batching, Extent, Factor, Major, Operand, Product, Reading};

use super::attributes::{UNSIGNED, ZERO_POINT};

/// A module whose function `product` takes an index for each dynamic size, in the order M, N, K,
/// and then A, B and C as memrefs of rank 0: that is, as pointers.
///
/// An operand with no leading dimension is dense. The factors and any batch must be constants.
pub fn function(product: &Product, attributes: &str) -> String {
    let [m, n, k] = [(product.m, "%m"), (product.n, "%n"), (product.k, "%k")];
    let sizes = [m, n, k].into_iter().filter(|(size, _)| size.is_none());
    let mut parameters: Vec<String> = sizes.map(|(_, name)| format!("{name}: index")).collect();
    let (mut views, mut types) = (String::new(), Vec::new());
    for (name, operand, sizes) in
        [("A", product.a, [m, k]), ("B", product.b, [k, n]), ("C", product.c, [m, n])]
    {
        let (element, (sizes, strides)) = (operand.element, layout(product, operand, sizes));
        let known = |(size, _): &Size| size.map_or("?".into(), |size| size.to_string());
        let given = |(size, name): &Size| size.map_or((*name).into(), |size| size.to_string());
        let list = |items: &[Size], spell: &dyn Fn(&Size) -> String, separator| {
            items.iter().map(spell).collect::<Vec<_>>().join(separator)
        };
        let (shape, layout) = (list(&sizes, &known, "x"), list(&strides, &known, ", "));
        let ty = format!("memref<{shape}x{element}, strided<[{layout}]>>");
        let (sizes, strides) = (list(&sizes, &given, ", "), list(&strides, &given, ", "));
        parameters.push(format!("%{name}: memref<{element}>"));
        views += &format!(
            "  %view{name} = memref.reinterpret_cast %{name} to offset: [0], sizes: [{sizes}], strides: [{strides}] : memref<{element}> to {ty}\n"
        );
        types.push(ty);
    }
    let factor = |(name, factor)| match factor {
        Factor::Constant(1.0) | Factor::RunTime => None,
        Factor::Constant(value) => Some(format!("{name} = {:#x} : f64", f64::to_bits(value))),
    };
    let factors = [("alpha", product.alpha), ("beta", product.beta)].into_iter().filter_map(factor);
    let readings = [product.a, product.b].into_iter().enumerate().flat_map(|(side, operand)| {
        let Reading { is_unsigned, zero_point } = operand.reading;
        let zero = (zero_point != 0).then(|| format!("{} = {zero_point}", ZERO_POINT[side]));
        is_unsigned.then(|| UNSIGNED[side].to_owned()).into_iter().chain(zero)
    });
    let attributes: Vec<String> = factors
        .chain(readings)
        .chain((!attributes.is_empty()).then(|| attributes.into()))
        .collect();
    format!(
        "func.func @product({}) {{\n{views}  hop.matmul %viewA, %viewB, %viewC {{{}}} : ({})\n  return\n}}\n",
        parameters.join(", "),
        attributes.join(", "),
        types.join(", ")
    )
}

/// The sizes and the strides of A, B and C. Dynamic size number `n` is `Var(n)` in them.
pub fn layouts(product: &Product) -> [[Vec<Affine>; 2]; 3] {
    let all @ [m, n, k] = [(product.m, "m"), (product.n, "n"), (product.k, "k")];
    let value = |(size, name): Size| {
        let earlier = all.iter().take_while(|(_, other)| *other != name);
        let number = earlier.filter(|(size, _)| size.is_none()).count();
        size.map_or(Var(number as u32).into(), Affine::from)
    };
    [(product.a, [m, k]), (product.b, [k, n]), (product.c, [m, n])].map(|(operand, sizes)| {
        let (sizes, strides) = layout(product, operand, sizes);
        [sizes, strides].map(|list| list.into_iter().map(value).collect())
    })
}

/// A size, and the value that holds it if it is dynamic.
type Size = (Extent, &'static str);

/// The sizes and the strides.
fn layout(product: &Product, operand: Operand, matrix: [Size; 2]) -> (Vec<Size>, Vec<Size>) {
    let along = usize::from(operand.major != Major::Column);
    let mut strides = vec![(Some(1), ""); 2];
    strides[1 - along] = (operand.leading.or(matrix[along].0), matrix[along].1);
    let mut sizes = matrix.to_vec();
    if operand.batching != Batching::Absent {
        let count =
            if operand.batching == Batching::Each { product.batch.flatten() } else { Some(1) };
        let span = strides[1 - along].0.zip(matrix[1 - along].0).map(|(step, runs)| step * runs);
        sizes.insert(0, (count, ""));
        strides.insert(0, (span, ""));
    }
    (sizes, strides)
}
