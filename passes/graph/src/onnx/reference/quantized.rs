//! The reference for quantized tensors. Each step in floats is rounded to `f32`, since a tie that
//! went the other way would be off by a whole number.

use anyhow::Result;
use hopt_passes::ir::Scalar;
use ndarray::{Array2, ArrayD, Axis, arr0};

use super::products::matmul;
use super::tensor::{Tensor, number, zip};
use super::windows::convolve;
use super::{Call, Outcome};
use crate::Kind;
use crate::onnx::tensors;

const BYTE: Kind = Kind::Unsigned(Scalar::I8);
const FLOAT: Kind = Kind::Plain(Scalar::F32);
const DOUBLE: Kind = Kind::Plain(Scalar::F64);

fn single(value: f64) -> f64 {
    (value as f32).into()
}

pub fn run(call: &Call<'_>) -> Outcome {
    Ok(Some(match call.node.operator.as_str() {
        "QuantizeLinear" => vec![quantize(call)?],
        "DequantizeLinear" => vec![dequantize(call)?],
        "DynamicQuantizeLinear" => quantize_dynamically(&call.input(0)?.floats())?,
        "MatMulInteger" | "ConvInteger" => vec![sums(call, [0, 2, 1, 3])?],
        "QLinearMatMul" | "QLinearConv" => vec![scaled_product(call)?],
        "MatMulNBits" => vec![product_of_few_bits(call)?],
        _ => return Ok(None),
    }))
}

/// An input that is one number, 0 if it is left out, or else has `after` axes of 1 after a list.
fn parameter(call: &Call<'_>, at: usize, after: usize) -> ArrayD<f64> {
    let cells = call.optional(at).map_or(arr0(0.0).into_dyn(), Tensor::floats);
    match cells.ndim() {
        1 if cells.len() == 1 => cells.remove_axis(Axis(0)),
        1 => (0..after).fold(cells, |cells, _| cells.insert_axis(Axis(1))),
        _ => cells,
    }
}

/// The scale or the zero point of QuantizeLinear or DequantizeLinear, ready to be broadcast.
fn along_axis(call: &Call<'_>, at: usize) -> Result<ArrayD<f64>> {
    let (shape, block) = (call.input(0)?.shape(), call.integer("block_size").unwrap_or(0) as usize);
    let Some(own) =
        call.optional(at).filter(|own| own.rank() > 0 && (block > 0 || own.bits.len() != 1))
    else {
        return Ok(parameter(call, at, 0));
    };
    let axis = call.axis(1)?;
    Ok(match block {
        0 => parameter(call, at, shape.len() - 1 - axis),
        _ => {
            own.floats().select(Axis(axis), &Vec::from_iter((0..shape[axis]).map(|it| it / block)))
        }
    })
}

fn stated(call: &Call<'_>, name: &str) -> Result<Option<Kind>> {
    call.integer(name).filter(|code| *code != 0).map(tensors::kind).transpose()
}

fn saturate(kind: Kind, steps: &ArrayD<f64>, zero: &ArrayD<f64>) -> Result<Tensor> {
    let (least, most) = number(kind, 0.0).limits();
    let nearest =
        |steps: f64, zero: f64| (steps.round_ties_even() + zero).clamp(least as f64, most as f64);
    Ok(Tensor::of_floats(kind, zip(steps, zero, nearest)?))
}

fn quantize(call: &Call<'_>) -> Result<Tensor> {
    let kind = call.optional(2).map(|zero| zero.kind).or(stated(call, "output_dtype")?);
    let precision = stated(call, "precision")?.unwrap_or(FLOAT);
    let rounded = |cells| Tensor::of_floats(DOUBLE, cells).cast(precision).map(|it| it.floats());
    let (cells, scale) = (rounded(call.input(0)?.floats())?, rounded(along_axis(call, 1)?)?);
    let steps = rounded(zip(&cells, &scale, |cell, scale| cell / scale)?)?;
    saturate(kind.unwrap_or(BYTE), &steps, &along_axis(call, 2)?)
}

fn dequantize(call: &Call<'_>) -> Result<Tensor> {
    let steps =
        zip(&call.input(0)?.floats(), &along_axis(call, 2)?, |cell, zero| single(cell - zero))?;
    let values =
        Tensor::of_floats(call.input(1)?.kind, zip(&steps, &along_axis(call, 1)?, |a, b| a * b)?);
    values.cast(stated(call, "output_dtype")?.unwrap_or(values.kind))
}

fn quantize_dynamically(cells: &ArrayD<f64>) -> Result<Vec<Tensor>> {
    let [least, most] =
        [f64::min, f64::max].map(|extreme| cells.iter().copied().fold(0.0, extreme));
    let scale = if least == most { 1.0 } else { single(single(most - least) / 255.0) };
    let zero = saturate(BYTE, &arr0(single(-least / scale)).into_dyn(), &arr0(0.0).into_dyn())?;
    let quantized = saturate(BYTE, &cells.mapv(|cell| single(cell / scale)), &zero.floats())?;
    Ok(vec![quantized, number(FLOAT, scale), zero])
}

fn is_matrix_product(call: &Call<'_>) -> bool {
    call.node.operator.contains("MatMul")
}

/// The numbers are those of the left operand, its zero point, and the same for the right one.
fn sums(call: &Call<'_>, [a, a_zero, b, b_zero]: [usize; 4]) -> Result<Tensor> {
    let centred = |at: usize, zero| zip(&call.input(at)?.floats(), &zero, |cell, zero| cell - zero);
    let left = centred(a, parameter(call, a_zero, 1))?;
    let exact = match is_matrix_product(call) {
        true => matmul(left, centred(b, parameter(call, b_zero, 0))?)?,
        false => {
            let weights = centred(b, parameter(call, b_zero, left.ndim() - 1))?;
            convolve(call, &left, &weights, call.optional(8))?
        }
    };
    Ok(Tensor::of_integers(Kind::Plain(Scalar::I32), exact.mapv(|sum| sum as i128)))
}

fn scaled_product(call: &Call<'_>) -> Result<Tensor> {
    let sums = sums(call, [0, 2, 3, 5])?.floats();
    let after = if is_matrix_product(call) { 0 } else { sums.ndim() - 2 };
    let both = zip(&parameter(call, 1, 1), &parameter(call, 4, after), |a, b| single(a * b))?;
    let factor = zip(&both, &parameter(call, 6, 0), |both, own| single(both / own))?;
    let steps = zip(&sums, &factor, |sum, factor| single(single(sum) * factor))?;
    saturate(call.input(7)?.kind, &steps, &parameter(call, 7, 0))
}

fn product_of_few_bits(call: &Call<'_>) -> Result<Tensor> {
    let [depth, columns, block] =
        ["K", "N", "block_size"].map(|name| call.integer(name).unwrap_or(1) as usize);
    let bits = call.integer("bits").unwrap_or(4) as usize;
    let by_column = |tensor: &Tensor| -> Result<Array2<f64>> {
        Ok(tensor.floats().to_shape((columns, tensor.bits.len() / columns))?.into_owned())
    };
    let field = |bytes: &Array2<f64>, column: usize, at: usize| {
        ((bytes[[column, at * bits / 8]] as usize >> (at * bits % 8)) % (1 << bits)) as f64
    };
    let (bytes, scales) = (by_column(call.input(1)?)?, by_column(call.input(2)?)?);
    let zeros =
        call.optional(3).map(|it| by_column(it).map(|cells| (cells, it.is_float()))).transpose()?;
    let weights = Array2::from_shape_fn((depth, columns), |(k, column)| {
        let zero = match &zeros {
            Some((cells, true)) => cells[[column, k / block]],
            Some((bytes, false)) => field(bytes, column, k / block),
            None => f64::from(1 << (bits - 1)),
        };
        (field(&bytes, column, k) - zero) * scales[[column, k / block]]
    });
    let (a, bias) = (call.input(0)?, call.optional(5).map_or(arr0(0.0).into_dyn(), Tensor::floats));
    let (mut input, has_whole_zeros) = (a.floats(), zeros.is_none_or(|(_, is_float)| !is_float));
    if call.integer("accuracy_level") == Some(4) && bits <= 4 && has_whole_zeros && a.kind != DOUBLE
    {
        for mut cells in input.axis_chunks_iter_mut(Axis(a.rank() - 1), block) {
            for mut row in cells.rows_mut() {
                let largest = row.iter().fold(0.0, |most: f64, cell| most.max(cell.abs()));
                let factor = single(127.0 / largest).min(f32::MAX.into());
                row.mapv_inplace(|cell| {
                    single(cell * factor).round_ties_even() * single(largest / 127.0)
                });
            }
        }
    }
    Ok(Tensor::of_floats(a.kind, matmul(input, weights.into_dyn())? + bias))
}
