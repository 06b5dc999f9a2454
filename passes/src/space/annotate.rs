//! Gives the stages that no rule has arranged their vector loops, their threads and their places.

use super::{NONE, Sketch, Template, packing, transposition};
use crate::ir::{Affine, Scalar, Var};
use crate::te::{Expr, Tensor, TensorId};

/// How a read moves through its tensor along one axis of the reader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stride {
    Fixed,
    Contiguous,
    /// A cell at a time, along another axis than the last.
    Spaced,
    Irregular,
}

pub fn stride(tensor: &Tensor, index: &[Affine], axis: usize) -> Stride {
    let var = Var(axis as u32);
    match Vec::from_iter((0..index.len()).filter(|at| index[*at].uses(var)))[..] {
        [] => Stride::Fixed,
        [only] if index[only].coefficient(var) != Some(1) => Stride::Irregular,
        [only] if only + 1 == tensor.shape.len() => Stride::Contiguous,
        [_] => Stride::Spaced,
        _ => Stride::Irregular,
    }
}

/// A short axis on which the formula has a case for each step. Unrolled, they share their loads.
pub fn case_axis(tensor: &Tensor) -> Option<usize> {
    let parts = tensor.compute().filter(|compute| compute.reduction.is_none())?.body.parts();
    (0..tensor.shape.len()).find(|axis| {
        let is_own = |test: &Affine| !test.mentions(&|var| var.0 as usize != *axis);
        let tests =
            parts.iter().filter(|part| matches!(part, Expr::If(all, _) if all.iter().all(is_own)));
        (2..=8).contains(&tensor.shape[*axis]) && tests.count() as i64 == tensor.shape[*axis] - 1
    })
}

/// The axis along which vectors take the fewest instructions for each point.
fn vector_axis(sketch: &Sketch, id: TensorId) -> Option<usize> {
    let dag = &sketch.state.dag;
    let (tensor, extents, identity) = (&dag[id], dag[id].extents(), dag[id].identity());
    // Bytes that come from wider numbers get only as many lanes as those.
    let parts = sketch.state.compute(id).body.parts();
    let is_narrowed = parts.iter().any(|part| part.element(dag).is_some_and(|it| it.bytes() == 4));
    let lanes = sketch.lanes(id).min(if is_narrowed {
        sketch.machine.lanes(Scalar::I32)
    } else {
        i64::MAX
    });
    let terms = tensor.points() / tensor.cells() as f64;
    let cost = |axis: &usize| {
        let price = |tensor: &Tensor, index: &[Affine]| match stride(tensor, index, *axis) {
            Stride::Fixed | Stride::Contiguous => 1.0,
            _ => lanes as f64,
        };
        let loads: f64 = tensor.reads().iter().map(|(read, index)| price(&dag[*read], index)).sum();
        let vectors = crate::ceil_div(extents[*axis], lanes) as f64 / extents[*axis] as f64;
        let result = if *axis < identity.len() {
            1.5 * price(tensor, &identity) * vectors
        } else {
            lanes as f64
        };
        (loads + sketch.state.compute(id).body.work()) * vectors + result / terms
    };
    (0..extents.len())
        .rev()
        .filter(|axis| extents[*axis] > 1)
        .min_by(|a, b| cost(a).total_cmp(&cost(b)))
}

pub fn run(mut sketch: Sketch) -> Template {
    packing::add_knobs(&mut sketch);
    for id in sketch.state.order.clone().into_iter().rev() {
        if !sketch.arranged.contains_key(&id) {
            let places = arrange(&mut sketch, id);
            sketch.arranged.insert(id, places);
        }
    }
    sketch.template
}

/// Returns the places for the stages that it reads.
fn arrange(sketch: &mut Sketch, id: TensorId) -> Vec<String> {
    let (tensor, stage, lanes) = (sketch.state.dag[id].clone(), sketch.name(id), sketch.lanes(id));
    let (axes, extents, rank) =
        (sketch.state.compute(id).axes.clone(), tensor.extents(), tensor.shape.len());
    let (vector, around_tiles) = match transposition::tile(sketch, id) {
        Some((vector, loops)) => (Some(vector), Some(loops)),
        None => (vector_axis(sketch, id), None),
    };
    vector.inspect(|axis| transposition::pack_constants(sketch, id, *axis));
    let cases = case_axis(&tensor).filter(|axis| vector.is_some_and(|vector| vector != *axis));
    let others = |range: std::ops::Range<usize>| {
        range
            .filter(|axis| extents[*axis] > 1 && ![vector, cases].contains(&Some(*axis)))
            .map(|axis| axes[axis].clone())
    };
    let (mut outer, sums): (Vec<String>, Vec<String>) =
        (others(0..rank).collect(), others(rank..axes.len()).collect());
    let inherited = sketch
        .state
        .readers(id)
        .last()
        .filter(|_| !tensor.is_output)
        .and_then(|reader| sketch.arranged.get(reader));
    let (mut places, template) = (inherited.cloned().unwrap_or_default(), &mut sketch.template);

    if let Some(loops) = around_tiles {
        outer = loops;
    } else if let Some(axis) = vector {
        let mut name = axes[axis].clone();
        let is_shared = sketch.threads > 1 && outer.is_empty() && extents[axis] > 4096;
        if axis < rank && (!sums.is_empty() || is_shared) {
            let counts = if sums.is_empty() { [256, 64, 1024] } else { [4, 2, 8] };
            let width =
                template.choice(&format!("{stage}_width"), counts.map(|count| count * lanes), &[0]);
            template.lines.push(format!("split {stage} {name} {width}"));
            outer.push(format!("{name}.0"));
            name += ".1";
        }
        let unrolled = Vec::from_iter(cases.map(|axis| axes[axis].clone()));
        let order = [&outer[..], &sums, &unrolled, &[name.clone()]].concat();
        template.lines.push(format!("reorder {stage} {}", order.join(" ")));
        template.lines.extend(unrolled.iter().map(|axis| format!("unroll {stage} {axis}")));
        template.lines.push(format!("vectorize {stage} {name}"));
        if axis >= rank && extents[axis] >= 4 * lanes {
            let factor = template.choice(&format!("{stage}_unroll"), [4, 2, 8], &[0]);
            template.lines.push(format!("unroll {stage} {name} {factor}"));
        }
    }

    // A stage in another's loop gets its threads from that.
    let at = |place: &String| [place.clone(), NONE.into()];
    let shared =
        outer.iter().take(2).filter(|_| sketch.threads > 1).map(|axis| [NONE.into(), axis.clone()]);
    let choices: Vec<[String; 2]> = std::iter::once([NONE.into(), NONE.into()])
        .chain(places.iter().map(at))
        .chain(shared)
        .collect();
    if choices.len() > 1 {
        let [place, parallel] =
            template.knob([&format!("{stage}_place"), &format!("{stage}_parallel")], choices, &[0]);
        template.lines.extend((!places.is_empty()).then(|| format!("compute_at {stage} {place}")));
        template.lines.extend((sketch.threads > 1).then(|| format!("parallel {stage} {parallel}")));
    }
    places.extend(outer.iter().map(|axis| format!("{stage} {axis}")));
    places.drain(..places.len().saturating_sub(6));
    places
}
