//! The operators that are supported: what each has at each opset, and the rule that gives its tensor
//! expression.

mod elementwise;
mod movement;
mod normalize;
mod numbers;
mod products;
mod shapes;
mod windows;

use anyhow::{Result, ensure};

use super::context::Context;
use super::proto;
use super::signature::Type::{Float, Floats, Int, Ints, SparseTensor, Strings, Tensor};
use super::signature::{self, Part, Type, attribute, input, output};

/// The most operands that one kernel joins, splits or combines. The time to compile it grows far
/// faster than their number.
const MAX_OPERANDS: usize = 64;

pub type Rule = fn(&mut Context<'_, '_>) -> Result<()>;

/// Operators that are declared alike.
pub struct Operator {
    /// With spaces between them.
    names: &'static str,
    /// The first opset that has them or, if that is later, at which they have today's meaning.
    since: i64,
    pub rule: Rule,
    parts: &'static [Part],
}

const fn operator(names: &'static str, since: i64, rule: Rule, parts: &'static [Part]) -> Operator {
    Operator { names, since, rule, parts }
}

impl Operator {
    pub fn check(&self, node: &proto::Node, opset: i64) -> Result<()> {
        let since = self.since;
        ensure!(
            opset >= since,
            "it is supported from opset {since} on, and the model has opset {opset}"
        );
        signature::check(node, self.parts, opset)
    }
}

const X: Part = input("X");
const DATA: Part = input("data");
const AXIS: Part = attribute("axis", Int);
const ALPHA: Part = attribute("alpha", Float);
const BETA: Part = attribute("beta", Float);
const EPSILON: Part = attribute("epsilon", Float);
const AUTO_PAD: Part = attribute("auto_pad", Type::String);
const KERNEL_SHAPE: Part = attribute("kernel_shape", Ints);
const PADS: Part = attribute("pads", Ints);
const STRIDES: Part = attribute("strides", Ints);
const DILATIONS: Part = attribute("dilations", Ints);
const CEIL_MODE: Part = attribute("ceil_mode", Int).since(10);
/// These two matter only for floats of 8 bits.
const SATURATE: Part = attribute("saturate", Int).since(19);
const ROUND_MODE: Part = attribute("round_mode", Type::String).since(24);
/// A hint for reusing memory, which changes no result.
const CONSUMED: Part = attribute("consumed_inputs", Ints).until(6);

const UNARY: &[Part] = &[X, CONSUMED];
const BINARY: &[Part] = &[input("A"), input("B")];

/// The axes became an input at this opset.
const fn reduction(opset: i64) -> [Part; 5] {
    [
        DATA,
        input("axes").optional().since(opset),
        attribute("axes", Ints).until(opset),
        attribute("keepdims", Int),
        attribute("noop_with_empty_axes", Int).since(opset),
    ]
}

const PRODUCTS: &[Operator] = &[
    operator(
        "Conv",
        1,
        windows::conv,
        &[
            X,
            input("W"),
            input("B").optional(),
            attribute("group", Int),
            AUTO_PAD,
            DILATIONS,
            KERNEL_SHAPE,
            PADS,
            STRIDES,
        ],
    ),
    operator(
        "Gemm",
        7,
        products::gemm,
        &[
            input("A"),
            input("B"),
            input("C").optional_since(11),
            ALPHA,
            BETA,
            attribute("transA", Int),
            attribute("transB", Int),
        ],
    ),
    operator("MatMul", 1, products::matmul, BINARY),
];

const POOLING: &[Operator] = &[
    operator(
        "MaxPool",
        1,
        windows::max_pool,
        &[
            X,
            output("Indices").since(8),
            attribute("storage_order", Int).since(8),
            AUTO_PAD,
            CEIL_MODE,
            DILATIONS.since(10),
            KERNEL_SHAPE.required(),
            PADS,
            STRIDES,
        ],
    ),
    operator(
        "AveragePool",
        1,
        windows::average_pool,
        &[
            X,
            attribute("count_include_pad", Int).since(7),
            AUTO_PAD,
            CEIL_MODE,
            DILATIONS.since(19),
            KERNEL_SHAPE.required(),
            PADS,
            STRIDES,
        ],
    ),
    operator("GlobalAveragePool GlobalMaxPool", 1, normalize::global_pool, &[X]),
];

const NORMALIZATION: &[Operator] = &[
    operator(
        "BatchNormalization",
        7,
        normalize::batch_norm,
        &[
            X,
            input("scale"),
            input("B"),
            input("mean"),
            input("var"),
            output("running_mean"),
            output("running_var"),
            output("saved_mean").until(14),
            output("saved_var").until(14),
            EPSILON,
            attribute("momentum", Float),
            attribute("spatial", Int).until(9),
            attribute("training_mode", Int).since(14),
        ],
    ),
    // The standard has it from opset 17 on, but onnxruntime's optimizer writes it at any.
    operator(
        "LayerNormalization",
        1,
        normalize::layer_norm,
        &[
            X,
            input("Scale"),
            input("B").optional(),
            output("Mean"),
            output("InvStdDev"),
            AXIS,
            EPSILON,
            attribute("stash_type", Int),
        ],
    ),
    operator(
        "InstanceNormalization",
        1,
        normalize::instance_norm,
        &[X, input("scale"), input("B"), EPSILON, CONSUMED],
    ),
    operator(
        "LRN",
        1,
        normalize::local_response,
        &[X, ALPHA, BETA, attribute("bias", Float), attribute("size", Int).required()],
    ),
    operator("Softmax LogSoftmax", 1, normalize::softmax, &[X, AXIS]),
];

const REDUCTIONS: &[Operator] = &[
    operator("ReduceSum", 1, normalize::reduce, &reduction(13)),
    operator("ReduceMean ReduceMax ReduceMin ReduceProd", 1, normalize::reduce, &reduction(18)),
    operator("ReduceL1 ReduceL2 ReduceSumSquare", 1, normalize::reduce, &reduction(18)),
    operator("ReduceLogSum ReduceLogSumExp", 1, normalize::reduce, &reduction(18)),
];

const ARITHMETIC: &[Operator] = &[
    operator("Add Sub Mul Div", 7, elementwise::arithmetic, BINARY),
    operator("Mod", 10, elementwise::arithmetic, &[input("A"), input("B"), attribute("fmod", Int)]),
    operator("PRelu", 7, elementwise::arithmetic, &[X, input("slope")]),
    operator("Pow", 7, elementwise::pow, &[X, input("Y")]),
    operator("Sum Mean Min Max", 1, elementwise::variadic, &[DATA.repeated(), CONSUMED]),
    operator("Neg Abs", 1, elementwise::signed, UNARY),
    operator("Sign", 9, elementwise::signed, UNARY),
    operator("Relu", 1, elementwise::signed, UNARY),
    operator(
        "Clip",
        1,
        elementwise::clip,
        &[
            X,
            input("min").optional().since(11),
            input("max").optional().since(11),
            attribute("min", Float).until(11),
            attribute("max", Float).until(11),
            CONSUMED,
        ],
    ),
];

const COMPARISONS: &[Operator] = &[
    operator("Equal Less Greater", 7, elementwise::compare, BINARY),
    operator("LessOrEqual GreaterOrEqual", 12, elementwise::compare, BINARY),
    operator("And Or Xor", 7, elementwise::logic, BINARY),
    operator("Not", 1, elementwise::logic, &[X]),
    operator("IsNaN", 9, elementwise::logic, &[X]),
    operator("Where", 9, elementwise::choose, &[input("condition"), X, input("Y")]),
];

const FUNCTIONS: &[Operator] = &[
    operator("LeakyRelu", 1, elementwise::function, &[X, ALPHA, CONSUMED]),
    operator("HardSigmoid", 1, elementwise::function, &[X, ALPHA, BETA, CONSUMED]),
    operator("HardSwish", 14, elementwise::function, UNARY),
    operator("Gelu", 20, elementwise::function, &[X, attribute("approximate", Type::String)]),
    operator("Erf", 9, elementwise::function, UNARY),
    operator("Sigmoid Tanh Exp Log Sqrt Reciprocal Floor Ceil", 1, elementwise::function, UNARY),
    operator("Sin Cos", 7, elementwise::function, UNARY),
];

const SHAPES: &[Operator] = &[
    operator(
        "Reshape",
        7,
        shapes::reshape,
        &[DATA, input("shape"), attribute("allowzero", Int).since(14)],
    ),
    operator("Flatten", 1, shapes::flatten, &[X, AXIS]),
    operator(
        "Squeeze",
        1,
        shapes::squeeze,
        &[DATA, input("axes").optional().since(13), attribute("axes", Ints).until(13)],
    ),
    operator(
        "Unsqueeze",
        1,
        shapes::unsqueeze,
        &[DATA, input("axes").since(13), attribute("axes", Ints).required().until(13)],
    ),
    operator("Identity", 1, shapes::identity, &[X]),
    operator(
        "Dropout",
        7,
        shapes::identity,
        &[
            DATA,
            input("ratio").optional().since(12),
            input("training_mode").optional().since(12),
            output("mask"),
            attribute("ratio", Float).until(12),
            attribute("seed", Int).since(12),
        ],
    ),
    operator(
        "Shape",
        1,
        shapes::shape,
        &[DATA, attribute("start", Int).since(15), attribute("end", Int).since(15)],
    ),
    operator("Size", 1, shapes::shape, &[DATA]),
];

const MOVEMENT: &[Operator] = &[
    operator("Transpose", 1, movement::transpose, &[DATA, attribute("perm", Ints)]),
    operator("Concat", 7, movement::concat, &[input("inputs").repeated(), AXIS.required()]),
    operator(
        "Split",
        7,
        movement::split,
        &[
            X,
            input("split").optional().since(13),
            output("outputs").repeated(),
            AXIS,
            attribute("split", Ints).until(13),
            attribute("num_outputs", Int).since(18),
        ],
    ),
    operator(
        "Slice",
        1,
        movement::slice,
        &[
            DATA,
            input("starts").since(10),
            input("ends").since(10),
            input("axes").optional().since(10),
            input("steps").optional().since(10),
            attribute("starts", Ints).required().until(10),
            attribute("ends", Ints).required().until(10),
            attribute("axes", Ints).until(10),
        ],
    ),
    operator("Gather", 1, movement::gather, &[DATA, input("indices"), AXIS]),
    operator("Expand", 8, movement::expand, &[X, input("shape")]),
    operator("Tile", 7, movement::tile, &[X, input("repeats")]),
    operator(
        "Pad",
        7,
        movement::pad,
        &[
            DATA,
            input("pads").since(11),
            input("constant_value").optional().since(11),
            input("axes").optional().since(18),
            attribute("mode", Type::String),
            PADS.required().until(11),
            attribute("value", Float).until(11),
        ],
    ),
    operator(
        "Cast",
        7,
        elementwise::cast,
        &[X, attribute("to", Int).required(), SATURATE, ROUND_MODE],
    ),
    operator("CastLike", 15, elementwise::cast, &[X, input("target_type"), SATURATE, ROUND_MODE]),
    operator(
        "Range",
        11,
        shapes::range,
        &[input("start"), input("limit"), input("delta"), attribute("stash_type", Int).since(27)],
    ),
    operator(
        "Constant",
        1,
        shapes::constant,
        &[
            attribute("value", Tensor).optional_since(11),
            attribute("sparse_value", SparseTensor).since(11),
            attribute("value_float", Float).since(12),
            attribute("value_floats", Floats).since(12),
            attribute("value_int", Int).since(12),
            attribute("value_ints", Ints).since(12),
            attribute("value_string", Type::String).since(12),
            attribute("value_strings", Strings).since(12),
        ],
    ),
    operator(
        "ConstantOfShape",
        9,
        shapes::constant_of_shape,
        &[input("shape"), attribute("value", Tensor)],
    ),
];

const GROUPS: &[(&str, &[Operator])] = &[
    ("Products", PRODUCTS),
    ("Pooling", POOLING),
    ("Normalization", NORMALIZATION),
    ("Reductions", REDUCTIONS),
    ("Arithmetic", ARITHMETIC),
    ("Comparisons", COMPARISONS),
    ("Functions", FUNCTIONS),
    ("Shapes", SHAPES),
    ("Data", MOVEMENT),
];

pub fn find(wanted: &str) -> Option<&'static Operator> {
    let mut operators = GROUPS.iter().flat_map(|(_, operators)| *operators);
    operators.find(|operator| operator.names.split(' ').any(|name| name == wanted))
}

/// In Markdown, as `docs/onnx.md` has it.
pub fn table() -> String {
    let row = |(group, operators): &(&str, &[Operator])| {
        let names: Vec<&str> = operators.iter().flat_map(|each| each.names.split(' ')).collect();
        format!("| {group} | {} |\n", names.join(", "))
    };
    format!("| group | operators |\n| --- | --- |\n{}", GROUPS.iter().map(row).collect::<String>())
}

#[cfg(test)]
#[test]
fn the_manual_lists_these_operators() {
    assert!(
        include_str!("../../../../../docs/onnx.md").contains(&table()),
        "paste in 'hopt info --operators'"
    );
}
