//! The reference for Attention and RotaryEmbedding. Both work on the axes batch, head, token, cell.

use anyhow::{Result, ensure};
use ndarray::{Array4, ArrayD, Axis, Ix4, Slice, s};

use super::movement::gather;
use super::products::matmul;
use super::tensor::{MAX, Tensor, stretched};
use super::{Call, Outcome};

const HIDDEN: f64 = f64::NEG_INFINITY;

pub fn run(call: &Call<'_>) -> Outcome {
    Ok(Some(match call.node.operator.as_str() {
        "Attention" => attend(call)?,
        "RotaryEmbedding" => vec![rotate(call)?],
        _ => return Ok(None),
    }))
}

/// An input of three axes has its heads side by side in the last. The attribute counts them.
fn split_heads(call: &Call<'_>, at: usize, attribute: &str) -> Result<Tensor> {
    let x = call.input(at)?;
    let &[batch, tokens, width] = x.shape() else { return Ok(x.clone()) };
    let heads = call.integer(attribute).unwrap_or(1) as usize;
    let split = x.reshaped(&[batch, tokens, heads, width / heads])?;
    Ok(x.with(split.bits.permuted_axes(vec![0, 2, 1, 3])))
}

/// A result with the type and the rank of the first input.
fn join_heads(call: &Call<'_>, mut cells: ArrayD<f64>) -> Result<Tensor> {
    let x = call.input(0)?;
    let &[batch, tokens, _] = x.shape() else { return Ok(Tensor::of_floats(x.kind, cells)) };
    let width = cells.shape()[1] * cells.shape()[3];
    cells.swap_axes(1, 2);
    Tensor::of_floats(x.kind, cells).reshaped(&[batch, tokens, width])
}

fn attend(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let queries = split_heads(call, 0, "q_num_heads")?;
    let present = |at: usize, past: usize| -> Result<Tensor> {
        let new = split_heads(call, at, "kv_num_heads")?;
        let Some(past) = call.optional(past) else { return Ok(new) };
        Ok(new.with(ndarray::concatenate(Axis(2), &[past.bits.view(), new.bits.view()])?))
    };
    let (keys, values) = (present(1, 4)?, present(2, 5)?);
    let (heads, depth) = (queries.shape()[1], queries.shape()[3]);
    // Neighbouring heads of the queries share one of the keys and values.
    let shared = Vec::from_iter((0..heads).map(|head| head * keys.shape()[1] / heads));
    let repeated = |x: &Tensor| x.floats().select(Axis(1), &shared);

    let scale = call.attribute("scale").map(|scale| f64::from(scale.float));
    let products = matmul(queries.floats(), repeated(&keys).permuted_axes(vec![0, 1, 3, 2]))?;
    let scores = products * scale.unwrap_or((depth.max(1) as f64).sqrt().recip());
    let cap = call.float("softcap", 0.0);
    let capped = scores.mapv(|score| if cap > 0.0 { cap * (score / cap).tanh() } else { score });
    let bias = bias(call, scores.shape())?;
    let biased = &capped + &bias;
    let mut weights = biased.clone();
    for (mut row, bias) in weights.rows_mut().into_iter().zip(bias.rows()) {
        let most = row.fold(HIDDEN, |most, score| MAX.0(most, *score));
        if most == HIDDEN || bias.iter().all(|each| *each == HIDDEN) {
            row.fill(0.0);
        } else {
            row.mapv_inplace(|score| (score - most).exp());
            row /= row.sum();
        }
    }
    let y = join_heads(call, matmul(weights.clone(), repeated(&values))?)?;
    let shown = match call.integer("qk_matmul_output_mode") {
        Some(1) => capped,
        Some(2) => biased,
        Some(3) => weights,
        _ => scores,
    };
    Ok(vec![y, keys, values, Tensor::of_floats(queries.kind, shown)])
}

/// What is added to the scores, which have this shape.
fn bias(call: &Call<'_>, shape: &[usize]) -> Result<ArrayD<f64>> {
    let (queries, keys) = (shape[2] as i64, shape[3] as i64);
    let lengths = call.optional(6).map(Tensor::list);
    let is_valid = |length: &i64| (0..=keys).contains(length);
    ensure!(lengths.iter().flatten().all(is_valid), "a length is out of range");
    let past = call.optional(4).map(|past| past.shape()[2] as i64);
    let bound = |name| call.integer(name).filter(|size| *size >= 0).unwrap_or(i64::MAX);
    let left = bound("left_window_size");
    let right = if call.is_set("is_causal") { 0 } else { bound("right_window_size") };
    let own = Array4::from_shape_fn([shape[0], 1, shape[2], shape[3]], |(batch, _, query, key)| {
        let (key, length) = (key as i64, lengths.as_ref().map(|lengths| lengths[batch]));
        // The keys that come before the first query.
        let earlier = past.or(length.map(|length| length - queries)).unwrap_or(0);
        let ahead = key - (earlier + query as i64);
        if key < length.unwrap_or(keys) && (-left..=right).contains(&ahead) { 0.0 } else { HIDDEN }
    });
    let mut bias = stretched(&own.into_dyn(), shape)?.to_owned();
    if let Some(mask) = call.optional(3) {
        let added = match mask.is_float() {
            true => mask.floats(),
            false => mask.bits.mapv(|is_seen| if is_seen != 0 { 0.0 } else { HIDDEN }),
        };
        // From opset 24, a short mask hides the other keys, even if it could be broadcast to them.
        let covered = match mask.shape().last() {
            Some(&width) if width != 1 || call.opset >= 24 => width.min(shape[3]),
            _ => shape[3],
        };
        let (mut front, mut rest) = bias.view_mut().split_at(Axis(3), covered);
        front += &stretched(&added, front.shape())?;
        rest.fill(HIDDEN);
    }
    Ok(bias)
}

fn rotate(call: &Call<'_>) -> Result<Tensor> {
    let mut cells = split_heads(call, 0, "num_heads")?.floats().into_dimensionality::<Ix4>()?;
    let table = |at: usize| -> Result<Array4<f64>> {
        let rows = match call.optional(3) {
            Some(positions) => gather(call.input(at)?, positions, 0)?,
            None => call.input(at)?.clone(),
        };
        Ok(rows.floats().insert_axis(Axis(1)).into_dimensionality()?)
    };
    let (cos, sin) = (table(1)?, table(2)?);
    let stated = call.integer("rotary_embedding_dim").filter(|width| *width != 0);
    let half = stated.map_or(cells.shape()[3], |width| width as usize) / 2;
    let [first, second] = match call.is_set("interleaved") {
        true => [0, 1].map(|at| Slice::from(at.min(2 * half)..2 * half).step_by(2)),
        false => [0, half].map(|at| Slice::from(at..at + half)),
    };
    let [a, b] = [first, second].map(|part| cells.slice(s![.., .., .., part]).to_owned());
    cells.slice_mut(s![.., .., .., first]).assign(&(&a * &cos - &b * &sin));
    cells.slice_mut(s![.., .., .., second]).assign(&(&a * &sin + &b * &cos));
    join_heads(call, cells.into_dyn())
}
