//! The operators that move no data: views, shapes and constants.

use anyhow::{Context as _, Result, ensure};
use hopt_passes::ir::{Comparison, Scalar, Var};
use hopt_passes::te::{Cells, Data, Expr, MAX_CELLS, axes};

use crate::onnx::context::{Context, axis, distinct_axes, within_limit};
use crate::onnx::tensors;
use crate::{Array, Dim, Kind};

pub fn reshape(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, given) = (node.input(0)?, node.required_sizes("shape", 1)?);
    let copies = node.integer("allowzero", 0) == 0;
    // A symbolic size stands for itself, even in a call in which it is 0.
    let size = |(at, size): (usize, &Dim)| {
        if *size == 0 && copies { input.shape.get(at).cloned() } else { Some(size.clone()) }
    };
    let mut shape: Vec<Dim> = given
        .iter()
        .enumerate()
        .map(size)
        .collect::<Option<_>>()
        .context("a 0 in its shape has no size to copy")?;
    if let Some(open) = shape.iter().position(|size| *size == -1) {
        shape[open] = 1.into();
        let rest = tensors::cells(&shape)?;
        ensure!(rest != 0, "the -1 in {given:?} could be any size");
        shape[open] = tensors::cells(&input.shape)?.over(rest);
    }
    node.view(&node.as_shape(shape)?)
}

pub fn flatten(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, given) = (node.input(0)?, node.integer("axis", 1));
    let (rows, columns) = input.shape.split_at(if given == input.rank() as i64 {
        input.rank()
    } else {
        axis(given, input.rank())?
    });
    node.view(&[rows.iter().product(), columns.iter().product()])
}

pub fn squeeze(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let given = node
        .list("axes", 1)?
        .filter(|given| !given.is_empty())
        .map(|given| distinct_axes(&given, input.rank()))
        .transpose()?;
    ensure!(
        given.iter().flatten().all(|at| node.same(&input.shape[*at], 1)),
        "an axis of {:?} that it would remove does not have size 1",
        input.shape
    );
    // The rank cannot depend on the call.
    let is_sure = |size: &Dim| size.fixed().is_some() || node.at_most(2, size);
    ensure!(
        given.is_some() || input.shape.iter().all(is_sure),
        "the rank of its result depends on the call"
    );
    let is_kept =
        |at: &usize| given.as_ref().map_or(input.shape[*at] != 1, |given| !given.contains(at));
    node.view(
        &(0..input.rank()).filter(is_kept).map(|at| input.shape[at].clone()).collect::<Vec<_>>(),
    )
}

pub fn unsqueeze(node: &mut Context<'_, '_>) -> Result<()> {
    let (mut shape, given) = (node.input(0)?.shape, node.required_list("axes", 1)?);
    tensors::cells(&vec![1.into(); shape.len() + given.len()])?;
    let mut added = distinct_axes(&given, shape.len() + given.len())?;
    added.sort_unstable();
    added.into_iter().for_each(|at| shape.insert(at, 1.into()));
    node.view(&shape)
}

/// Outside training, Dropout keeps every cell.
pub fn identity(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let is_set = |cells: Option<Cells>| cells.map(|cells| cells.into_floats() != [0.0]);
    ensure!(
        is_set(node.constant(2)?) != Some(true) || is_set(node.constant(1)?) == Some(false),
        "training is not supported"
    );
    node.view(&input.shape)?;
    node.output(1, if node.opset < 10 { input.kind } else { Kind::Bool }, &input.shape, 1.0.into())
}

pub fn shape(node: &mut Context<'_, '_>) -> Result<()> {
    let shape = node.input(0)?.shape;
    let rank = shape.len() as i64;
    let [start, end] = [node.integer("start", 0), node.integer("end", rank)]
        .map(|at| (if at < 0 { at + rank } else { at }).clamp(0, rank));
    let (own, sizes) = match node.operator() {
        "Size" => (Vec::new(), vec![shape.iter().product()]),
        _ => (vec![(end - start).max(0)], shape[start as usize..end.max(start) as usize].to_vec()),
    };
    node.output_sizes(&own, sizes)
}

/// How many steps a Range takes.
fn count_of_range(node: &mut Context<'_, '_>) -> Result<Dim> {
    let (mut sizes, mut numbers) = (Vec::new(), Vec::new());
    for at in 0..3 {
        let given = node.named(at)?;
        let own = node.sizes_in(given)?;
        ensure!(own.len() == 1, "its input {at} must be one number");
        sizes.extend(own);
        numbers.extend(node.peek(given));
    }
    if numbers.len() < 3 {
        let are_whole = (0..3).all(|at| node.given(at).is_some_and(|it| node.is_whole(it)));
        let step = sizes[2].fixed().filter(|step| *step != 0 && are_whole);
        let step = step.context(
            "with a symbolic bound, it takes whole numbers and a fixed step other than 0",
        )?;
        within_limit("bounds", sizes.clone(), -MAX_CELLS / 2)?;
        return Ok(((&sizes[1] - &sizes[0]) * step.signum()).ceil_div(step.abs()).max(0));
    }
    let float = |at: usize| numbers[at].clone().into_floats()[0];
    let distance = match &numbers[..] {
        [Cells::Integers(first), Cells::Integers(end), _] => {
            (i128::from(end[0]) - i128::from(first[0])) as f64
        }
        _ => float(1) - float(0),
    };
    let count = (distance / float(2)).ceil();
    ensure!(count.is_finite(), "its step is 0, or a bound is not finite");
    Ok((count.max(0.0) as i64).into())
}

pub fn range(node: &mut Context<'_, '_>) -> Result<()> {
    let start = node.input(0)?;
    let (_, step) = (node.required_like(1, &start)?, node.required_like(2, &start)?);
    let count = count_of_range(node)?;
    let steps = Expr::Index(axes(0..1).remove(0)).cast(start.kind.storage().arithmetic());
    let [first, step] = [&start, &step].map(|number| number.cell(number.rank()));
    node.output(0, start.kind, &[count], first + steps * step)
}

pub fn eye_like(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    ensure!(input.rank() == 2, "it takes a matrix, not {:?}", input.shape);
    let kind = node.attribute("dtype").map_or(Ok(input.kind), |it| tensors::kind(it.integer))?;
    let diagonal = node.integer("k", 0).clamp(-MAX_CELLS, MAX_CELLS) as f64;
    let formula = Expr::Index(Var(1) - Var(0)).select(Comparison::Equal, diagonal, 1.0, 0.0);
    node.output(0, kind, &input.shape, formula)
}

pub fn constant(node: &mut Context<'_, '_>) -> Result<()> {
    let forms = ["value", "value_float", "value_floats", "value_int", "value_ints"];
    let given = Vec::from_iter(forms.into_iter().filter(|name| node.attribute(name).is_some()));
    ensure!(given.len() <= 1, "it has more than one value: {}", given.join(", "));
    let floats = |shape: &[i64], cells: &[f32]| {
        Data::new(
            Scalar::F32,
            shape,
            Cells::Floats(cells.iter().map(|cell| f64::from(*cell)).collect()),
        )
    };
    let integers =
        |shape: &[i64], cells: &[i64]| Data::new(Scalar::I64, shape, Cells::Integers(cells.into()));
    let listed = (node.attribute("value_float").map(|value| floats(&[], &[value.float])))
        .or(node
            .attribute("value_floats")
            .map(|value| floats(&[value.floats.len() as i64], &value.floats)))
        .or(node.attribute("value_int").map(|value| integers(&[], &[value.integer])))
        .or(node
            .attribute("value_ints")
            .map(|value| integers(&[value.integers.len() as i64], &value.integers)));
    let value = node.tensor("value")?.or(listed.map(Array::plain));
    node.output_constant(value.context("only a dense tensor of numbers is supported")?)
}

pub fn constant_of_shape(node: &mut Context<'_, '_>) -> Result<()> {
    let shape = node.required_sizes("shape", 0).and_then(|given| node.as_shape(given))?;
    let Array { kind, data } = node.tensor("value")?.unwrap_or(Array::plain(Data::new(
        Scalar::F32,
        &[1],
        Cells::Floats(vec![0.0]),
    )));
    ensure!(data.bytes.len() as i64 == data.element.bytes(), "its value must be one number");
    let value = node.table(Data { shape: Vec::new(), ..data });
    node.output(0, kind, &shape, value.cell(0))
}
