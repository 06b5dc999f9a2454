//! Attention and RotaryEmbedding.
//!
//! Attention becomes the nodes that an exporter would have written, and is fused as those are. A
//! causal mask or a window is a condition of its sums, so a schedule can leave out what they hide.

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::Comparison::{AtMost, Equal, Less};
use hopt_passes::ir::{Affine, Reduction, Scalar, Unary, Var};
use hopt_passes::te::{Expr, MAX_CELLS, axes};

use super::indexing::{check_lengths, place};
use super::movement::{moved, resized};
use crate::onnx::context::{Context, Operand, number_of, within_limit};
use crate::onnx::importer::Named;
use crate::{Dim, Kind};

const HIDDEN: f64 = f64::NEG_INFINITY;
/// The axes of the scores.
const QUERY: Var = Var(2);
const KEY: Var = Var(3);

/// An input of three axes, as `[batch, position, head, feature]`. `attribute` counts its heads.
fn with_heads(node: &mut Context<'_, '_>, input: Named, attribute: &str) -> Result<Named> {
    let heads = within_limit(attribute, vec![node.integer(attribute, 0)], 1)?[0];
    let shape = node.shape(input);
    node.reshaped(input, &[&shape[..2], &[heads.into(), shape[2].floor_div(heads)]].concat())
}

/// As `[batch, head, position, feature]`.
fn by_heads(node: &mut Context<'_, '_>, at: usize, attribute: &str) -> Result<Named> {
    let input = node.named(at)?;
    match node.shape(input).len() {
        3 => with_heads(node, input, attribute)
            .and_then(|split| node.transposed(split, &[0, 2, 1, 3])),
        4 => Ok(input),
        rank => bail!("its input {at} must have 3 or 4 axes, not {rank}"),
    }
}

/// The keys that a query sees, by their distance from its own position.
struct Window {
    /// The keys before the first query.
    earlier: Dim,
    left: Option<i64>,
    right: Option<i64>,
}

impl Window {
    fn read(node: &Context<'_, '_>, earlier: Dim) -> Result<Window> {
        let [left, right] =
            ["left_window_size", "right_window_size"].map(|name| node.integer(name, -1));
        ensure!(left.min(right) >= -1, "the size of a window must be at least -1");
        let right = if node.is_set("is_causal") { 0 } else { right };
        let [left, right] =
            [left, right].map(|size| (0..MAX_CELLS).contains(&size).then_some(size));
        Ok(Window { earlier, left, right })
    }

    /// Each is at least zero where the query sees the key. Each comes with its slope in `earlier`.
    fn conditions(&self) -> Vec<(Affine, f64)> {
        let behind = QUERY + &self.earlier - KEY;
        let right = self.right.map(|size| (&behind + size, 1.0));
        right.into_iter().chain(self.left.map(|size| (-behind + size, -1.0))).collect()
    }
}

/// What a mask adds to a score.
fn mask_term(
    node: &Context<'_, '_>,
    mask: &Operand,
    scores: &[Dim],
    element: Scalar,
) -> Result<Expr> {
    let misfit = || format!("a mask of shape {:?} does not fit scores of {scores:?}", mask.shape);
    let (width, outer) = mask.shape.split_last().with_context(misfit)?;
    let is_short = match node.opset {
        ..24 => width.fixed().is_some_and(|width| width != 1),
        _ => true,
    };
    let fits = if is_short {
        node.at_most(width, &scores[3])
    } else {
        *width == 1 || node.same(width, &scores[3])
    };
    ensure!(fits && node.stretches_to(outer, &scores[..3]), misfit());
    let [shown, hidden] = [0.0, HIDDEN].map(|number| Expr::from(number).cast(element));
    let term = match mask.kind {
        Kind::Bool => mask.cell(4).select(Equal, 0.0, hidden.clone(), shown),
        kind if kind.storage().is_float() => mask.cell(4).cast(element),
        kind => super::numbers::convert(mask.cell(4), kind, Kind::Plain(element)),
    };
    let is_covered = (is_short && *width != scores[3]).then(|| Affine::from(width - 1) - KEY);
    Ok(term.where_inside(is_covered.into_iter().collect(), hidden))
}

/// The scores as they come, once they are capped, and once they are masked. A window is left to the
/// sums, unless each member of the batch has its own.
fn scores(
    node: &mut Context<'_, '_>,
    products: Named,
    depth: &Dim,
    window: &Window,
) -> Result<[Named; 3]> {
    let (kind, shape, element) =
        (products.kind, node.shape(products), products.kind.storage().arithmetic());
    let scale = match (node.attribute("scale"), depth.fixed()) {
        (Some(scale), _) => f64::from(scale.float).into(),
        (_, Some(depth)) => (depth.max(1) as f64).sqrt().recip().into(),
        _ => Expr::from(1.0) / depth.number(element).max(1.0).apply(Unary::Sqrt),
    };
    let scaled =
        node.compute(&[products], (kind, &shape), |_, given| Ok(given[0].cell(4) * scale))?;
    let capped = match node.float("softcap", 0.0) {
        cap if cap > 0.0 => node.compute(&[scaled], (kind, &shape), |_, given| {
            Ok((given[0].cell(4) / cap).apply(Unary::Tanh) * cap)
        })?,
        _ => scaled,
    };
    let mut masked = capped;
    if let Some(mask) = node.given(3) {
        let opset = node.opset;
        masked = node.compute(&[masked, mask], (kind, &shape), |node, given| {
            node.opset = opset;
            Ok(given[0].cell(4) + mask_term(node, &given[1], &shape, element)?)
        })?;
    }
    if let Some(lengths) = node.given(6) {
        ensure!(node.given(4).is_none(), "it has both nonpad_kv_seqlen and a past");
        check_lengths(node, lengths, &shape[0], &shape[3])?;
        masked = node.compute(&[masked, lengths], (kind, &shape), |_, given| {
            let length = given[1].at(&axes(0..1)).cast(Scalar::I64);
            let earlier = length.clone() - shape[2].number(Scalar::I64);
            let seen = |score, (room, slope)| {
                Expr::from(0.0).select(
                    AtMost,
                    Expr::Index(room) + earlier.clone() * slope,
                    score,
                    HIDDEN,
                )
            };
            Ok(window
                .conditions()
                .into_iter()
                .fold(place(3).select(Less, length, given[0].cell(4), HIDDEN), seen))
        })?;
    }
    Ok([scaled, capped, masked])
}

/// A reduction along the keys, of a term over the scores' axes that counts where it is `seen`.
fn along_keys(
    node: &mut Context<'_, '_>,
    scores: Named,
    kind: Reduction,
    seen: &[Affine],
) -> Result<Named> {
    let shape = node.shape(scores);
    let rows = resized(&shape, 3, 1);
    node.compute(&[scores], (scores.kind, &rows), |node, given| {
        let identity = Expr::Constant(kind.identity(Scalar::F64));
        let term =
            given[0].cell(4).where_inside(seen.into(), identity).at(&moved(4, 3, Var(4).into()));
        Ok(node.reduce(&rows, kind, &shape[3..], term)?.cell(4))
    })
}

pub fn attention(node: &mut Context<'_, '_>) -> Result<()> {
    let (kind, is_flat) = (node.input(0)?.require_float()?.kind, node.input(0)?.rank() == 3);
    node.named_like(1, kind)?;
    ensure!(
        node.given(4).is_some() == node.given(5).is_some(),
        "it has only one of past_key and past_value"
    );
    let queries = by_heads(node, 0, "q_num_heads")?;
    let mut present = |at: usize| {
        let new = by_heads(node, at, "kv_num_heads")?;
        let all =
            node.concatenated(&Vec::from_iter(node.given(at + 3).into_iter().chain([new])), 2)?;
        node.give(at, all);
        anyhow::Ok(all)
    };
    let (keys, values) = (present(1)?, present(2)?);
    let [q, k, v] = [queries, keys, values].map(|named| node.shape(named));
    let sharing = q[1].over(&k[1]);
    let fits = node.same(&q[0], &k[0])
        && node.same(&q[3], &k[3])
        && node.same_shape(&k[..3], &v[..3])
        && node.same(&q[1], &k[1] * &sharing)
        && values.kind.storage().is_float();
    ensure!(fits, "queries of {q:?}, keys of {k:?} and values of {v:?} do not fit");
    let head = Affine::from(Var(1)).floor_div(number_of("heads for each key", &sharing)?.max(1));
    let of_key = |key: Var, feature: Var| [Var(0).into(), head.clone(), key.into(), feature.into()];

    let (shape, element) = (resized(&q, 3, &k[2]), kind.storage().arithmetic());
    let products = node.compute(&[queries, keys], (kind, &shape), |node, given| {
        let term = given[0].at(&moved(4, 3, Var(4).into())) * given[1].at(&of_key(KEY, Var(4)));
        Ok(node.reduce(&shape, Reduction::Add, &q[3..], term)?.cell(4))
    })?;
    let window =
        Window::read(node, node.given(4).map_or(0.into(), |past| node.shape(past)[2].clone()))?;
    let [scaled, capped, masked] = scores(node, products, &q[3], &window)?;
    let seen = window.conditions().into_iter().map(|(room, _)| room);
    let seen = Vec::from_iter(seen.filter(|_| node.given(6).is_none()));
    let most = along_keys(node, masked, Reduction::Max, &seen)?;
    let powers = node.compute(&[masked, most], (kind, &shape), |_, given| {
        Ok((given[0].cell(4) - given[1].cell(4)).apply(Unary::Exp))
    })?;
    let total = along_keys(node, powers, Reduction::Add, &seen)?;
    // A query that sees no key gives zeros.
    let normalized = |node: &mut Context<'_, '_>, sums: Named, seen: &[Affine]| {
        let shape = node.shape(sums);
        node.compute(&[sums, most, total], (kind, &shape), |node, given| {
            let factor = node.map(&given[2].shape, Expr::from(1.0) / given[2].cell(4))?.cell(4);
            Ok(given[1]
                .cell(4)
                .select(Equal, HIDDEN, 0.0, given[0].cell(4) * factor)
                .where_inside(seen.into(), 0.0))
        })
    };
    let result = resized(&q, 3, &v[3]);
    let sums = node.compute(&[powers, values], (kind, &result), |node, given| {
        let value = given[1].at(&of_key(Var(4), KEY));
        let value =
            if values.kind.storage().arithmetic() == element { value } else { value.cast(element) };
        let (point, weight) = (moved(4, 3, Var(4).into()), given[0].cell(4));
        let seen = seen.iter().map(|room| room.with(KEY, Var(4))).collect();
        Ok(node
            .reduce(
                &result,
                Reduction::Add,
                &k[2..3],
                (weight.at(&point) * value).where_inside(seen, 0.0),
            )?
            .cell(4))
    })?;
    let mut y = normalized(node, sums, &[])?;
    if is_flat {
        let turned = node.transposed(y, &[0, 2, 1, 3])?;
        y = node.reshaped(turned, &[q[0].clone(), q[2].clone(), &q[1] * &v[3]])?;
    }
    node.give(0, y);
    let shown = match node.integer("qk_matmul_output_mode", 0) {
        _ if !node.wants(3) => return Ok(()),
        0 => scaled,
        1 => capped,
        2 => node.compute(&[masked], (kind, &shape), |_, given| {
            Ok(given[0].cell(4).where_inside(seen.clone(), HIDDEN))
        })?,
        3 => normalized(node, powers, &seen)?,
        other => bail!("there is no qk_matmul_output_mode {other}"),
    };
    node.give(3, shown);
    Ok(())
}

pub fn rotary_embedding(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, kind) = (node.named(0)?, node.input(0)?.require_float()?.kind);
    let own = node.shape(input);
    let (split, time) = match own.len() {
        3 => (with_heads(node, input, "num_heads")?, 1),
        4 => (input, 2),
        rank => bail!("its input must have 3 or 4 axes, not {rank}"),
    };
    let (shape, stated) = (node.shape(split), node.integer("rotary_embedding_dim", 0));
    let width = if stated == 0 {
        shape[3].clone()
    } else {
        within_limit("rotary_embedding_dim", vec![stated], 1)?[0].into()
    };
    let (half, is_interleaved) = (width.floor_div(2), node.is_set("interleaved"));
    ensure!(
        node.same(&width, &half * 2) && node.at_most(&width, &shape[3]),
        "it cannot turn {width} of {} features",
        shape[3]
    );
    let (mut inputs, wanted) = (vec![split], [shape[0].clone(), shape[time].clone(), half.clone()]);
    for at in [1, 2] {
        let mut table = node.named_like(at, kind)?;
        if let Some(positions) = node.given(3) {
            table = node.call("Gather", &[table, positions], Vec::new())?;
        }
        let found = node.shape(table);
        ensure!(
            found.len() == 3 && node.stretches_to(&found, &wanted),
            "its cosines and sines must come to {wanted:?}, not {found:?}"
        );
        inputs.push(table);
    }
    let turned = node.compute(&inputs, (kind, &shape), |_, given| {
        let feature = Affine::from(Var(3));
        let x = |feature: Affine| given[0].at(&moved(4, 3, feature));
        let turn = |pair: Affine, partner: Affine, sign: f64| {
            let [cos, sin] = [1, 2]
                .map(|at| given[at].at(&[Var(0).into(), Var(time as u32).into(), pair.clone()]));
            x(feature.clone()) * cos + x(partner) * sin * sign
        };
        let formula = if is_interleaved {
            let pair = feature.floor_div(2);
            turn(pair.clone(), pair.clone() * 2 + 1, -1.0)
                .where_inside(vec![-feature.modulo(2)], turn(pair.clone(), pair * 2, 1.0))
        } else {
            let second = turn(&feature - &half, &feature - &half, 1.0);
            turn(feature.clone(), &feature + &half, -1.0)
                .where_inside(vec![Affine::from(&half - 1) - &feature], second)
        };
        let is_turned = (width != shape[3]).then(|| Affine::from(&width - 1) - &feature);
        Ok(formula.where_inside(is_turned.into_iter().collect(), x(feature.clone())))
    })?;
    node.reshaped(turned, &own).map(|result| node.give(0, result))
}
