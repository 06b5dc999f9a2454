//! Quantized tensors: integers that stand for `(x - zero point) * scale`.

use anyhow::{Result, ensure};
use hopt_passes::ir::Comparison::Equal;
use hopt_passes::ir::{Affine, Binary, Scalar};
use hopt_passes::te::{Expr, axes};

use super::integer_products::{self, Factor};
use super::numbers::convert;
use crate::onnx::compose::integer;
use crate::onnx::context::{Context, Operand, axis, within_limit};
use crate::onnx::importer::{Dequantized, Named};
use crate::onnx::tensors;
use crate::{Dim, Kind};

pub const BYTE: Kind = Kind::Unsigned(Scalar::I8);
pub const SUM: Kind = Kind::Plain(Scalar::I32);
pub const FLOAT: Kind = Kind::Plain(Scalar::F32);

/// Which cells of a tensor share a scale or a zero point, unless all do.
#[derive(Clone, Copy)]
pub enum Sharing {
    All,
    /// Those at one place of this axis. With a size, those in one block of it, which are otherwise alike.
    Axis(i64, Option<i64>),
    /// Those of one row or column of a matrix, whose sums run along this axis from the end.
    Matrix(usize),
}

impl Sharing {
    fn stated(node: &Context<'_, '_>) -> Result<Sharing> {
        let block = within_limit("block_size", vec![node.integer("block_size", 0)], 0)?[0];
        Ok(match node.opset {
            ..13 => Sharing::All,
            _ => Sharing::Axis(node.integer("axis", 1), Some(block).filter(|size| *size > 0)),
        })
    }

    /// The scale or the zero point for each cell of a tensor of this shape.
    fn cell(self, node: &Context<'_, '_>, own: &Operand, shape: &[Dim]) -> Result<Expr> {
        Ok(own.at(&self.index(node, &own.shape, shape)?))
    }

    fn is_one_for_all(self, own: &[Dim]) -> bool {
        own.is_empty()
            || own.len() == 1 && own[0] == 1 && !matches!(self, Sharing::Axis(_, Some(_)))
    }

    /// Where that lies, among scales or zero points of the shape `own`.
    pub fn index(self, node: &Context<'_, '_>, own: &[Dim], shape: &[Dim]) -> Result<Vec<Affine>> {
        let (rank, mut index) = (shape.len(), axes(0..shape.len()));
        if self.is_one_for_all(own) {
            return Ok(vec![Affine::default(); own.len()]);
        }
        let along = |at: usize| (index[at..=at].to_vec(), node.same_shape(own, &shape[at..=at]));
        let (index, fits) = match self {
            Sharing::Axis(given, None) => along(axis(given, rank)?),
            Sharing::Axis(given, Some(block)) => {
                let (at, mut blocks) = (axis(given, rank)?, shape.to_vec());
                (blocks[at], index[at]) = (shape[at].ceil_div(block), index[at].floor_div(block));
                (index, node.same_shape(own, &blocks))
            }
            Sharing::Matrix(summed) if rank >= 2 && own.len() == 1 => along(rank + summed - 3),
            Sharing::Matrix(summed) if rank >= 2 => {
                let mut lines = shape.to_vec();
                lines[rank - summed] = 1.into();
                (index, node.stretches_to(own, &lines))
            }
            _ => (index, false),
        };
        ensure!(fits, "a scale or a zero point of shape {own:?} does not fit {shape:?}");
        Ok(index)
    }
}

/// Its integers have at most so many bytes.
pub fn check_stored(kind: Kind, most_bytes: i64) -> Result<()> {
    let element = kind.storage();
    let is_integer = !element.is_float() && kind != Kind::Bool;
    ensure!(
        is_integer && element.bytes() <= most_bytes && kind != Kind::Unsigned(Scalar::I32),
        "it takes no quantized numbers of {kind}"
    );
    Ok(())
}

/// The input `at`, which is a scale.
fn scale(node: &Context<'_, '_>, at: usize) -> Result<Named> {
    let named = node.named(at)?;
    let kind = named.kind;
    ensure!(kind.storage().arithmetic() == Scalar::F32, "it takes no scale of {kind}");
    Ok(named)
}

/// The attribute `name`, which is a type.
fn stated_kind(node: &Context<'_, '_>, name: &str) -> Result<Option<Kind>> {
    Some(node.integer(name, 0)).filter(|code| *code != 0).map(tensors::kind).transpose()
}

/// A quantized number as an `i32`, in a form that shows how large it can be.
pub fn widened(cell: Expr, kind: Kind) -> Expr {
    match kind {
        Kind::Unsigned(own) => {
            cell.cast(Scalar::I32).combine(Binary::And, -2.0 * own.limits().0 - 1.0)
        }
        _ => convert(cell, kind, SUM),
    }
}

/// The number of `kind` that is nearest to `steps` from the zero point.
fn saturated(steps: Expr, zero: Option<Expr>, kind: Kind) -> Expr {
    let (least, most) = kind.storage().limits();
    let (least, most) =
        if let Kind::Unsigned(_) = kind { (0.0, most - least) } else { (least, most) };
    let whole = zero
        .into_iter()
        .fold(steps.round(), |sum, zero| sum + widened(zero, kind).cast(Scalar::F32));
    whole.max(least).min(most).cast(Scalar::I32).cast(kind.storage())
}

/// The cells of `given[0]` less those of the zero point, if that follows it.
pub fn centre(node: &Context<'_, '_>, given: &[Operand], sharing: Sharing) -> Result<Expr> {
    let Operand { kind, shape, .. } = &given[0];
    let cell = widened(given[0].cell(shape.len()), *kind);
    let zero = given.get(1).map(|zero| sharing.cell(node, zero, shape)).transpose()?;
    Ok(zero.into_iter().fold(cell, |cell, zero| cell - widened(zero, *kind)))
}

pub fn quantize(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, sharing, scale) = (node.input(0)?, Sharing::stated(node)?, scale(node, 1)?);
    let (scale, zero) = (node.operand(scale), node.optional(2));
    let (stated, own) = (stated_kind(node, "output_dtype")?, zero.as_ref().map(|zero| zero.kind));
    let kind = own.or(stated).unwrap_or(BYTE);
    ensure!(stated.is_none_or(|it| it == kind), "its output_dtype is not that of its zero point");
    check_stored(kind, 2)?;
    let is_number = input.kind == SUM || input.kind.storage().arithmetic() == Scalar::F32;
    ensure!(is_number, "it takes no input of {}", input.kind);
    let precision = stated_kind(node, "precision")?.unwrap_or(FLOAT).storage();
    ensure!(precision.is_float(), "its precision must be a type of floats");
    let sides = [input.cell(input.rank()), sharing.cell(node, &scale, &input.shape)?];
    let [cell, step] = sides.map(|side| side.cast(precision));
    let zero = zero.map(|zero| sharing.cell(node, &zero, &input.shape)).transpose()?;
    let steps = (cell / step).cast(precision).cast(Scalar::F32);
    node.output(0, kind, &input.shape, saturated(steps, zero, kind))
}

pub fn dequantize(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, sharing, scale) = (node.input(0)?, Sharing::stated(node)?, scale(node, 1)?);
    check_stored(input.kind, 4)?;
    let (scale, zero, shape) = (node.operand(scale), node.like(2, &input)?, input.shape.clone());
    let kind = stated_kind(node, "output_dtype")?.unwrap_or(scale.kind);
    ensure!(kind.storage().arithmetic() == Scalar::F32, "it gives no {kind}");
    let steps = centre(node, &Vec::from_iter([input].into_iter().chain(zero)), sharing)?;
    let value = steps.cast(Scalar::F32) * sharing.cell(node, &scale, &shape)?;
    node.output(0, kind, &shape, convert(value, scale.kind, kind))?;
    let (cells, result) = (node.named(0)?, node.results[0]);
    let (axis, block) = match sharing {
        Sharing::Axis(given, block) if !sharing.is_one_for_all(&scale.shape) => {
            (Some(axis(given, shape.len())?), block)
        }
        _ => (None, None),
    };
    let is_plain = [kind, scale.kind] == [FLOAT; 2]
        && cells.kind.storage() == Scalar::I8
        && node
            .given(2)
            .is_none_or(|zero| axis.is_some() || sharing.is_one_for_all(&node.shape(zero)))
        && node.given(2).is_none_or(|zero| axis.is_none() || node.shape(zero) == scale.shape);
    let source = Dequantized { cells, scale: node.named(1)?, zero: node.given(2), axis, block };
    node.importer
        .dequantized
        .extend(result.filter(|_| is_plain).map(|result| (result.value, source)));
    Ok(())
}

pub fn quantize_dynamically(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.named(0)?;
    ensure!(input.kind == FLOAT, "it takes f32, not {}", input.kind);
    let mut extreme = |operator| node.call(operator, &[input], vec![integer("keepdims", 0)]);
    let (least, most) = (extreme("ReduceMin")?, extreme("ReduceMax")?);
    let scale = node.compute(&[least, most], (FLOAT, &[]), |_, given| {
        let range = given[1].cell(0).max(0.0) - given[0].cell(0).min(0.0);
        Ok(range.clone().select(Equal, 0.0, 1.0, range / 255.0))
    })?;
    let zero = node.compute(&[least, scale], (BYTE, &[]), |_, given| {
        Ok(saturated(-given[0].cell(0).min(0.0) / given[1].cell(0), None, BYTE))
    })?;
    let quantized = node.call("QuantizeLinear", &[input, scale, zero], Vec::new())?;
    [quantized, scale, zero].into_iter().enumerate().for_each(|(at, it)| node.give(at, it));
    Ok(())
}

/// A matrix product or a convolution.
struct Product {
    /// Its sums, as `i32`.
    sums: Named,
    /// Which of those share a scale of each operand.
    scales: [Sharing; 2],
}

impl Product {
    /// The operands and their zero points are the inputs of these numbers.
    fn new(
        node: &mut Context<'_, '_>,
        [left, right]: [[usize; 2]; 2],
        bias: Option<Named>,
    ) -> Result<Product> {
        let factors = [Factor::given(node, left)?, Factor::given(node, right)?];
        if node.operator().contains("MatMul") {
            let has_vector = factors.iter().any(|factor| node.shape(factor.cells).len() < 2);
            let scales = if has_vector { [Sharing::All; 2] } else { [1, 2].map(Sharing::Matrix) };
            return Ok(Product { sums: integer_products::matmul(node, factors)?, scales });
        }
        let sums = integer_products::conv(node, factors, bias)?;
        Ok(Product { sums, scales: [Sharing::All, Sharing::Axis(1, None)] })
    }
}

/// MatMulInteger and ConvInteger.
pub fn integer_product(node: &mut Context<'_, '_>) -> Result<()> {
    Product::new(node, [[0, 2], [1, 3]], None).map(|product| node.give(0, product.sums))
}

/// QLinearMatMul and QLinearConv. As in onnxruntime, the three scales become one factor in `f32`.
pub fn scaled_product(node: &mut Context<'_, '_>) -> Result<()> {
    let (bias, zero) = (node.given_like(8, SUM)?, node.named(7)?);
    check_stored(zero.kind, 1)?;
    let Product { sums, scales: [left, right] } = Product::new(node, [[0, 2], [3, 5]], bias)?;
    let (inputs, shape) =
        ([sums, scale(node, 1)?, scale(node, 4)?, scale(node, 6)?, zero], node.shape(sums));
    let result = node.compute(&inputs, (zero.kind, &shape), |node, given| {
        let cell = |sharing: Sharing, at: usize| sharing.cell(node, &given[at], &shape);
        let factor = cell(left, 1)? * cell(right, 2)? / cell(Sharing::All, 3)?;
        let steps = given[0].cell(shape.len()).cast(Scalar::F32) * factor;
        Ok(saturated(steps, Some(cell(Sharing::All, 4)?), zero.kind))
    })?;
    node.give(0, result);
    Ok(())
}
