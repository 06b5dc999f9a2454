//! The operators that are supported, and the rule that gives each its tensor expression.

mod elementwise;
mod movement;
mod normalize;
mod numbers;
mod products;
mod shapes;
mod windows;

use anyhow::Result;

use super::context::Context;

pub type Rule = fn(&mut Context<'_, '_>) -> Result<()>;

/// Each group, and in it the names that share a rule.
const TABLE: &[(&str, &[(&str, Rule)])] = &[
    (
        "Products",
        &[("Conv", windows::conv), ("Gemm", products::gemm), ("MatMul", products::matmul)],
    ),
    (
        "Pooling",
        &[
            ("MaxPool", windows::max_pool),
            ("AveragePool", windows::average_pool),
            ("GlobalAveragePool GlobalMaxPool", normalize::global_pool),
        ],
    ),
    (
        "Normalization",
        &[
            ("BatchNormalization", normalize::batch_norm),
            ("LayerNormalization", normalize::layer_norm),
            ("InstanceNormalization", normalize::instance_norm),
            ("LRN", normalize::local_response),
            ("Softmax LogSoftmax", normalize::softmax),
        ],
    ),
    (
        "Reductions",
        &[(
            "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp",
            normalize::reduce,
        )],
    ),
    (
        "Arithmetic",
        &[
            ("Add Sub Mul Div Mod PRelu", elementwise::arithmetic),
            ("Pow", elementwise::pow),
            ("Sum Mean Min Max", elementwise::variadic),
            ("Neg Abs Sign Relu", elementwise::signed),
            ("Clip", elementwise::clip),
        ],
    ),
    (
        "Comparisons",
        &[
            ("Equal Less LessOrEqual Greater GreaterOrEqual", elementwise::compare),
            ("And Or Xor Not IsNaN", elementwise::logic),
            ("Where", elementwise::choose),
        ],
    ),
    (
        "Functions",
        &[(
            "LeakyRelu Sigmoid HardSigmoid HardSwish Tanh Erf Gelu Exp Log Sqrt Reciprocal Floor Ceil Sin Cos",
            elementwise::function,
        )],
    ),
    (
        "Shapes",
        &[
            ("Reshape", shapes::reshape),
            ("Flatten", shapes::flatten),
            ("Squeeze", shapes::squeeze),
            ("Unsqueeze", shapes::unsqueeze),
            ("Identity Dropout", shapes::identity),
            ("Shape Size", shapes::shape),
        ],
    ),
    (
        "Data",
        &[
            ("Transpose", movement::transpose),
            ("Concat", movement::concat),
            ("Split", movement::split),
            ("Slice", movement::slice),
            ("Gather", movement::gather),
            ("Expand", movement::expand),
            ("Tile", movement::tile),
            ("Pad", movement::pad),
            ("Cast CastLike", elementwise::cast),
            ("Range", shapes::range),
            ("Constant", shapes::constant),
            ("ConstantOfShape", shapes::constant_of_shape),
        ],
    ),
];

pub fn find(operator: &str) -> Option<Rule> {
    let mut rules = TABLE.iter().flat_map(|(_, rules)| *rules);
    rules.find(|(names, _)| names.split(' ').any(|name| name == operator)).map(|(_, rule)| *rule)
}

/// In Markdown, as `docs/onnx.md` has it.
pub fn table() -> String {
    let row = |(group, rules): &(&str, &[(&str, Rule)])| {
        let names: Vec<&str> = rules.iter().flat_map(|(names, _)| names.split(' ')).collect();
        format!("| {group} | {} |\n", names.join(", "))
    };
    format!("| group | operators |\n| --- | --- |\n{}", TABLE.iter().map(row).collect::<String>())
}

#[cfg(test)]
#[test]
fn the_manual_lists_these_operators() {
    assert!(
        include_str!("../../../docs/onnx.md").contains(&table()),
        "paste in 'hopt info --operators'"
    );
}
