//! What each operator has at each opset, and its rule.

use super::{
    attention, control, conv_transpose, einsum, elementwise, functions, indexing, movement,
    normalize, ordering, packed_weights, products, quantized, recurrent, reductions, resize,
    sampling, shapes, windows,
};
use crate::onnx::operator::{Operator, operator};
use crate::onnx::signature::Type::{
    Float, Floats, Graph, Int, Ints, SparseTensor, Strings, Tensor,
};
use crate::onnx::signature::{Part, Type, attribute, input, output};

const X: Part = input("X");
const DATA: Part = input("data");
const INDICES: Part = input("indices");
const MODE: Part = attribute("mode", Type::String);
const KEEPDIMS: Part = attribute("keepdims", Int);
const P: Part = attribute("p", Int);
const AXIS: Part = attribute("axis", Int);
const ALPHA: Part = attribute("alpha", Float);
const BETA: Part = attribute("beta", Float);
const EPSILON: Part = attribute("epsilon", Float);
const GROUP: Part = attribute("group", Int);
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
const RUNNING: &[Part] =
    &[X, input("axis"), attribute("exclusive", Int), attribute("reverse", Int)];
const BINARY: &[Part] = &[input("A"), input("B")];

/// The axes became an input at this opset.
const fn reduction(opset: i64) -> [Part; 5] {
    [
        DATA,
        input("axes").optional().since(opset),
        attribute("axes", Ints).until(opset),
        KEEPDIMS,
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
            GROUP,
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
    operator(
        "ConvTranspose",
        1,
        conv_transpose::conv_transpose,
        &[
            X,
            input("W"),
            input("B").optional(),
            GROUP,
            attribute("output_padding", Ints),
            attribute("output_shape", Ints),
            AUTO_PAD,
            DILATIONS,
            KERNEL_SHAPE,
            PADS,
            STRIDES,
        ],
    ),
    operator(
        "Einsum",
        12,
        einsum::einsum,
        &[input("Inputs").repeated(), attribute("equation", Type::String).required()],
    ),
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
        windows::summing_pool,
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
    operator("GlobalAveragePool GlobalMaxPool", 1, reductions::global_pool, &[X]),
    operator(
        "LpPool",
        2,
        windows::summing_pool,
        &[
            X,
            P,
            AUTO_PAD,
            CEIL_MODE.since(18),
            DILATIONS.since(18),
            KERNEL_SHAPE.required(),
            PADS,
            STRIDES,
        ],
    ),
    operator("GlobalLpPool", 2, reductions::global_pool, &[X, P]),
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
    operator(
        "GroupNormalization",
        18,
        normalize::group_norm,
        &[
            X,
            input("scale"),
            input("bias"),
            EPSILON,
            attribute("num_groups", Int).required(),
            attribute("stash_type", Int).since(21),
        ],
    ),
    operator(
        "RMSNormalization",
        23,
        normalize::rms_norm,
        &[X, input("scale"), AXIS, EPSILON, attribute("stash_type", Int)],
    ),
    operator("LpNormalization", 1, normalize::lp_norm, &[X, AXIS, P]),
    operator(
        "MeanVarianceNormalization",
        9,
        normalize::mean_variance_norm,
        &[X, attribute("axes", Ints), EPSILON.since(29)],
    ),
];

const REDUCTIONS: &[Operator] = &[
    operator("ReduceSum", 1, reductions::reduce, &reduction(13)),
    operator("ReduceMean ReduceMax ReduceMin ReduceProd", 1, reductions::reduce, &reduction(18)),
    operator("ReduceL1 ReduceL2 ReduceSumSquare", 1, reductions::reduce, &reduction(18)),
    operator("ReduceLogSum ReduceLogSumExp", 1, reductions::reduce, &reduction(18)),
    operator(
        "ArgMax ArgMin",
        1,
        reductions::arg_extreme,
        &[DATA, AXIS, KEEPDIMS, attribute("select_last_index", Int).since(12)],
    ),
    operator("Hardmax", 1, reductions::hardmax, &[X, AXIS]),
    operator("CumSum", 11, ordering::running_total, RUNNING),
    operator("CumProd", 26, ordering::running_total, RUNNING),
    operator(
        "TopK",
        1,
        ordering::top_k,
        &[
            X,
            input("K").since(10),
            output("Indices"),
            AXIS,
            attribute("k", Int).required().until(10),
            attribute("largest", Int).since(11),
            attribute("sorted", Int).since(11),
        ],
    ),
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
    operator("BitwiseAnd BitwiseOr BitwiseXor", 18, elementwise::bitwise, BINARY),
    operator("BitwiseNot", 18, elementwise::bitwise, &[X]),
    operator(
        "BitShift",
        11,
        elementwise::bitwise,
        &[X, input("Y"), attribute("direction", Type::String).required()],
    ),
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
    operator(
        "IsInf",
        10,
        elementwise::is_infinite,
        &[X, attribute("detect_negative", Int), attribute("detect_positive", Int)],
    ),
    operator("Where", 9, elementwise::choose, &[input("condition"), X, input("Y")]),
];

const ACTIVATIONS: &[Operator] = &[
    operator("LeakyRelu", 1, functions::function, &[X, ALPHA, CONSUMED]),
    operator("HardSigmoid", 1, functions::function, &[X, ALPHA, BETA, CONSUMED]),
    operator("HardSwish", 14, functions::function, UNARY),
    operator("Gelu", 20, functions::function, &[X, attribute("approximate", Type::String)]),
    operator("Elu", 1, functions::function, &[X, ALPHA, CONSUMED]),
    operator("Selu", 6, functions::function, &[X, ALPHA, attribute("gamma", Float)]),
    operator("Celu", 12, functions::function, &[X, ALPHA]),
    operator("ThresholdedRelu", 10, functions::function, &[X, ALPHA]),
    operator("Softplus Softsign", 1, functions::function, &[X]),
    operator("Mish", 18, functions::function, &[X]),
    operator("Swish", 24, functions::function, &[X, ALPHA]),
    operator("SwiGLU", 28, functions::function, &[input("A"), input("B"), ALPHA]),
    operator(
        "GeGLU",
        29,
        functions::function,
        &[input("A"), input("B"), attribute("approximate", Type::String)],
    ),
    operator(
        "Shrink",
        9,
        functions::shrink,
        &[X, attribute("bias", Float), attribute("lambd", Float)],
    ),
];

const FUNCTIONS: &[Operator] = &[
    operator("Erf", 9, functions::function, UNARY),
    operator("Sigmoid Tanh Exp Log Sqrt Reciprocal Floor Ceil", 1, functions::function, UNARY),
    operator("Round", 11, functions::function, &[X]),
    operator("Expm1 Log1p", 29, functions::function, &[X]),
    operator("Sin Cos Tan Asin Acos Atan", 7, functions::function, UNARY),
    operator("Sinh Cosh Asinh Acosh Atanh", 9, functions::function, &[X]),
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
    operator(
        "DepthToSpace",
        1,
        movement::blocks,
        &[X, attribute("blocksize", Int).required(), MODE.since(11)],
    ),
    operator(
        "SpaceToDepth",
        1,
        movement::blocks,
        &[X, attribute("blocksize", Int).required(), MODE.since(28)],
    ),
    operator("EyeLike", 9, shapes::eye_like, &[X, attribute("dtype", Int), attribute("k", Int)]),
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
            MODE,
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

const REDUCTION: Part = attribute("reduction", Type::String).since(16);

const INDEXING: &[Operator] = &[
    operator("Gather", 1, indexing::gather, &[DATA, INDICES, AXIS]),
    operator("GatherElements", 11, indexing::gather_elements, &[DATA, INDICES, AXIS]),
    operator(
        "GatherND",
        11,
        indexing::gather_nd,
        &[DATA, INDICES, attribute("batch_dims", Int).since(12)],
    ),
    operator("Scatter", 9, ordering::scatter_elements, &[DATA, INDICES, input("updates"), AXIS]),
    operator(
        "ScatterElements",
        11,
        ordering::scatter_elements,
        &[DATA, INDICES, input("updates"), AXIS, REDUCTION],
    ),
    operator("ScatterND", 11, ordering::scatter_nd, &[DATA, INDICES, input("updates"), REDUCTION]),
    operator("OneHot", 9, indexing::one_hot, &[INDICES, input("depth"), input("values"), AXIS]),
    operator("Trilu", 14, indexing::trilu, &[X, input("k").optional(), attribute("upper", Int)]),
    operator(
        "ReverseSequence",
        10,
        indexing::reverse_sequence,
        &[X, input("sequence_lens"), attribute("batch_axis", Int), attribute("time_axis", Int)],
    ),
];

const IMAGES: &[Operator] = &[
    operator(
        "Resize",
        10,
        resize::resize,
        &[
            X,
            // It has to be listed at opsets 11 and 12, but exporters leave its name empty.
            input("roi").optional().since(11),
            input("scales").optional_since(11),
            input("sizes").optional().since(11),
            MODE,
            attribute("coordinate_transformation_mode", Type::String).since(11),
            attribute("nearest_mode", Type::String).since(11),
            attribute("cubic_coeff_a", Float).since(11),
            attribute("exclude_outside", Int).since(11),
            attribute("extrapolation_value", Float).since(11),
            attribute("antialias", Int).since(18),
            attribute("axes", Ints).since(18),
            attribute("keep_aspect_ratio_policy", Type::String).since(18),
        ],
    ),
    operator(
        "Upsample",
        7,
        resize::upsample,
        &[X, input("scales").since(9), MODE, attribute("scales", Floats).required().until(9)],
    ),
    operator(
        "GridSample",
        16,
        sampling::grid_sample,
        &[
            X,
            input("grid"),
            MODE,
            attribute("align_corners", Int),
            attribute("padding_mode", Type::String),
        ],
    ),
];

/// What LSTM, GRU and RNN all have, and then `own`.
const fn recurrent<const OWN: usize, const ALL: usize>(own: [Part; OWN]) -> [Part; ALL] {
    let shared = [
        X,
        input("W"),
        input("R"),
        input("B").optional(),
        input("sequence_lens").optional(),
        input("initial_h").optional(),
        output("Y_h"),
        attribute("activation_alpha", Floats),
        attribute("activation_beta", Floats),
        attribute("activations", Strings),
        attribute("clip", Float),
        attribute("direction", Type::String),
        attribute("hidden_size", Int),
        attribute("layout", Int).since(14),
    ];
    assert!(ALL == shared.len() + OWN);
    let (mut all, mut at) = ([X; ALL], 0);
    while at < ALL {
        all[at] = if at < shared.len() { shared[at] } else { own[at - shared.len()] };
        at += 1;
    }
    all
}

const SEQUENCES: &[Operator] = &[
    operator(
        "Attention",
        23,
        attention::attention,
        &[
            input("Q"),
            input("K"),
            input("V"),
            input("attn_mask").optional(),
            input("past_key").optional(),
            input("past_value").optional(),
            input("nonpad_kv_seqlen").optional().since(24),
            output("present_key"),
            output("present_value"),
            output("qk_matmul_output"),
            attribute("is_causal", Int),
            attribute("kv_num_heads", Int),
            attribute("q_num_heads", Int),
            attribute("qk_matmul_output_mode", Int),
            attribute("scale", Float),
            attribute("softcap", Float),
            attribute("softmax_precision", Int),
            attribute("left_window_size", Int).since(25),
            attribute("right_window_size", Int).since(25),
        ],
    ),
    operator(
        "RotaryEmbedding",
        23,
        attention::rotary_embedding,
        &[
            X,
            input("cos_cache"),
            input("sin_cache"),
            input("position_ids").optional(),
            attribute("interleaved", Int),
            attribute("num_heads", Int),
            attribute("rotary_embedding_dim", Int),
        ],
    ),
    operator(
        "LSTM",
        7,
        recurrent::recurrent,
        &recurrent::<4, 18>([
            input("initial_c").optional(),
            input("P").optional(),
            output("Y_c"),
            attribute("input_forget", Int),
        ]),
    ),
    operator(
        "GRU",
        7,
        recurrent::recurrent,
        &recurrent::<1, 15>([attribute("linear_before_reset", Int)]),
    ),
    operator("RNN", 7, recurrent::recurrent, &recurrent::<0, 14>([])),
];

const BODY: Part = attribute("body", Graph).required();

const CONTROL: &[Operator] = &[
    operator(
        "If",
        1,
        control::choose,
        &[
            input("cond"),
            output("outputs").repeated(),
            attribute("then_branch", Graph).required(),
            attribute("else_branch", Graph).required(),
        ],
    ),
    operator(
        "Loop",
        1,
        control::repeat,
        &[
            input("M").optional(),
            input("cond").optional(),
            input("v_initial").repeated().optional_since(11),
            output("outputs").repeated(),
            BODY,
        ],
    ),
    operator(
        "Scan",
        9,
        control::scan,
        &[
            input("inputs").repeated(),
            output("outputs").repeated(),
            BODY,
            attribute("num_scan_inputs", Int).required(),
            attribute("scan_input_axes", Ints),
            attribute("scan_input_directions", Ints),
            attribute("scan_output_axes", Ints),
            attribute("scan_output_directions", Ints),
        ],
    ),
];

const BLOCK_SIZE: Part = attribute("block_size", Int).since(21);

const QUANTIZED: &[Operator] = &[
    operator(
        "QuantizeLinear",
        10,
        quantized::quantize,
        &[
            X,
            input("y_scale"),
            input("y_zero_point").optional(),
            AXIS.since(13),
            SATURATE,
            BLOCK_SIZE,
            attribute("output_dtype", Int).since(21),
            attribute("precision", Int).since(23),
        ],
    ),
    operator(
        "DequantizeLinear",
        10,
        quantized::dequantize,
        &[
            X,
            input("x_scale"),
            input("x_zero_point").optional(),
            AXIS.since(13),
            BLOCK_SIZE,
            attribute("output_dtype", Int).since(23),
        ],
    ),
    operator(
        "DynamicQuantizeLinear",
        11,
        quantized::quantize_dynamically,
        &[X, output("y_scale"), output("y_zero_point")],
    ),
    operator(
        "MatMulInteger",
        10,
        quantized::integer_product,
        &[
            input("A"),
            input("B"),
            input("a_zero_point").optional(),
            input("b_zero_point").optional(),
        ],
    ),
    operator(
        "ConvInteger",
        10,
        quantized::integer_product,
        &[
            X,
            input("w"),
            input("x_zero_point").optional(),
            input("w_zero_point").optional(),
            GROUP,
            AUTO_PAD,
            DILATIONS,
            KERNEL_SHAPE,
            PADS,
            STRIDES,
        ],
    ),
    operator(
        "QLinearMatMul",
        10,
        quantized::scaled_product,
        &[
            input("a"),
            input("a_scale"),
            input("a_zero_point"),
            input("b"),
            input("b_scale"),
            input("b_zero_point"),
            input("y_scale"),
            input("y_zero_point"),
        ],
    ),
    operator(
        "QLinearConv",
        10,
        quantized::scaled_product,
        &[
            X,
            input("x_scale"),
            input("x_zero_point"),
            input("w"),
            input("w_scale"),
            input("w_zero_point"),
            input("y_scale"),
            input("y_zero_point"),
            input("B").optional(),
            GROUP,
            AUTO_PAD,
            DILATIONS,
            KERNEL_SHAPE,
            PADS,
            STRIDES,
        ],
    ),
    operator(
        "MatMulNBits",
        1,
        packed_weights::matmul,
        &[
            input("A"),
            input("B"),
            input("scales"),
            input("zero_points").optional(),
            input("g_idx").optional(),
            input("bias").optional(),
            attribute("K", Int).required(),
            attribute("N", Int).required(),
            attribute("block_size", Int).required(),
            attribute("bits", Int),
            attribute("accuracy_level", Int),
            attribute("weight_prepacked", Int),
        ],
    ),
];

pub const GROUPS: &[(&str, &[Operator])] = &[
    ("Products", PRODUCTS),
    ("Pooling", POOLING),
    ("Normalization", NORMALIZATION),
    ("Reductions", REDUCTIONS),
    ("Arithmetic", ARITHMETIC),
    ("Comparisons", COMPARISONS),
    ("Activations", ACTIVATIONS),
    ("Functions", FUNCTIONS),
    ("Shapes", SHAPES),
    ("Data", MOVEMENT),
    ("Indexing", INDEXING),
    ("Images", IMAGES),
    ("Sequences", SEQUENCES),
    ("Control", CONTROL),
    ("Quantized", QUANTIZED),
];
