//! If, Loop and Scan.
//!
//! Each runs as a branch or a loop in the call where its shapes allow: every shape has to follow
//! from those of the inputs. Otherwise its conditions are worked out now, and it is written out.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use hopt_passes::ir::Comparison::Less;
use hopt_passes::ir::Scalar;

use super::recurrent::reversed;
use crate::onnx::compose::INDEX;
use crate::onnx::context::{Context, axis, number_of};
use crate::onnx::importer::{Named, Undecided};
use crate::onnx::nested::{Likeness, Loop};
use crate::onnx::proto;
use crate::{Dim, Kind, Work};

fn graph<'i>(node: &Context<'i, '_>, name: &str) -> Result<&'i proto::Graph> {
    node.attribute(name)
        .and_then(|it| it.graph.as_ref())
        .with_context(|| format!("its {name} is missing"))
}

/// The outputs of a graph that must take these inputs, and give so many.
fn read(
    node: &mut Context<'_, '_>,
    name: &str,
    inputs: &[Named],
    count: usize,
) -> Result<Vec<Named>> {
    let source = graph(node, name)?;
    ensure!(
        [source.inputs.len(), source.outputs.len()] == [inputs.len(), count],
        "its {name} must have {} inputs and {count} outputs",
        inputs.len()
    );
    node.importer.read_graph(source, &Vec::from_iter(inputs.iter().copied().map(Some)), node.opset)
}

/// One cell of this type, without axes.
fn scalar(node: &mut Context<'_, '_>, named: Named, kind: Kind, what: &str) -> Result<Named> {
    ensure!(named.kind == kind, "its {what} must be {kind}, not {}", named.kind);
    node.reshaped(named, &[]).with_context(|| format!("its {what} must be one cell"))
}

fn give_all(node: &mut Context<'_, '_>, results: impl IntoIterator<Item = Named>) {
    results.into_iter().enumerate().for_each(|(at, named)| node.give(at, named));
}

const SIDES: [&str; 2] = ["then_branch", "else_branch"];

fn branch(node: &mut Context<'_, '_>, condition: Named, likeness: Likeness) -> Result<Vec<Named>> {
    let truth = node.importer.graph.ratios(condition.value).map(|mut cells| cells.remove(0).top);
    let typical = truth.as_ref().map(Dim::typical);
    let mut side = |name: &str| {
        let mark = node.importer.mark();
        let results = read(node, name, &[], node.output_count())?;
        let values = Vec::from_iter(results.iter().map(|named| node.widened(*named)));
        anyhow::Ok((results, values.clone(), node.importer.excerpt(mark, values, None)))
    };
    let ((ours, held, then), (theirs, _, otherwise)) = (side(SIDES[0])?, side(SIDES[1])?);
    let mut outputs = Vec::new();
    for ((ours, theirs), held) in ours.into_iter().zip(theirs).zip(held) {
        let [a, b] = [ours, theirs].map(|named| node.shape(named));
        ensure!(
            node.are_alike(ours, theirs, likeness),
            "its branches give {}{a:?} and {}{b:?}",
            ours.kind,
            theirs.kind
        );
        outputs.push(Named { value: node.fresh_like(held, &node.shape(ours))?, ..ours });
    }
    // What a side needs of the sizes is asked of every call, and must leave the typical ones.
    let forced = truth.and_then(|truth| truth.resolved().fixed());
    ensure!(forced.is_none() || forced == typical, "its branches are for different sizes");
    let around = &node.importer.graph;
    let mut inputs = then.captures(around, &[]);
    inputs.extend(otherwise.captures(around, &inputs));
    let sides = Box::new([then, otherwise].map(|side| side.into_graph(around, &inputs)));
    inputs.insert(0, condition.value);
    node.push(inputs, outputs.iter().map(|named| named.value).collect(), Work::Branch(sides));
    Ok(outputs)
}

/// The side that the condition chooses. One that depends on sizes has to choose as it does for the
/// typical ones.
fn chosen_side(node: &mut Context<'_, '_>, condition: Named) -> Result<Vec<Named>> {
    let truth = node.sizes_in(condition)?.remove(0);
    let typical = truth.typical();
    ensure!(node.same(&truth, typical), "its condition cannot be decided");
    read(node, SIDES[usize::from(typical == 0)], &[], node.output_count())
}

pub fn choose(node: &mut Context<'_, '_>) -> Result<()> {
    let condition = scalar(node, node.named(0)?, Kind::Bool, "condition")?;
    let results = match node.peek(condition) {
        Some(_) => chosen_side(node, condition)?,
        None => decide(
            node,
            |node, likeness| branch(node, condition, likeness),
            |node| chosen_side(node, condition),
        )?,
    };
    give_all(node, results);
    Ok(())
}

/// Takes the first way that works, from the one that asks least of a call's sizes.
fn decide<'i, 'a>(
    node: &mut Context<'i, 'a>,
    in_call: impl Fn(&mut Context<'i, 'a>, Likeness) -> Result<Vec<Named>>,
    now: impl FnOnce(&mut Context<'i, 'a>) -> Result<Vec<Named>>,
) -> Result<Vec<Named>> {
    node.attempt(|node| in_call(node, Likeness::Named)).or_else(|first| {
        node.attempt(now).or_else(|second| {
            node.attempt(|node| in_call(node, Likeness::Typical)).map_err(|_| both(&first, &second))
        })
    })
}

/// Why neither the call nor the compiler can decide what a node does.
fn both(in_call: &anyhow::Error, now: &anyhow::Error) -> anyhow::Error {
    let message = match [in_call, now].map(|error| format!("{error:#}")) {
        [first, second] if first == second => first,
        [first, second] => format!("{first}; so it has to be decided now, but {second}"),
    };
    if now.is::<Undecided>() { anyhow!(Undecided(message)) } else { anyhow!(message) }
}

/// A Loop's inputs.
struct Until {
    count: Option<Named>,
    /// `None` if only the count ends it.
    condition: Option<Named>,
    carried: Vec<Named>,
}

impl Until {
    /// One iteration: whether to go on, the next of what is carried, and the slices to stack.
    fn iterate(
        &self,
        node: &mut Context<'_, '_>,
        number: Named,
        carried: &[Named],
    ) -> Result<(Named, Vec<Named>, Vec<Named>)> {
        let inputs = [&[number, node.number(Kind::Bool, 1.0)], carried].concat();
        let mut next = read(node, "body", &inputs, 1 + node.output_count())?;
        let stacked = next.split_off(1 + carried.len());
        Ok((scalar(node, next.remove(0), Kind::Bool, "condition")?, next, stacked))
    }

    /// Whether iteration `number` runs.
    fn goes_on(
        &self,
        node: &mut Context<'_, '_>,
        number: Named,
        condition: Named,
    ) -> Result<Named> {
        let inputs = Vec::from_iter([condition, number].into_iter().chain(self.count));
        node.compute(&inputs, (Kind::Bool, &[]), |_, given| {
            let holds = if self.condition.is_some() {
                given[0].cell(0)
            } else {
                hopt_passes::te::Expr::from(1.0).cast(Scalar::I8)
            };
            Ok(given[2..].iter().fold(holds, |holds, count| {
                given[1].cell(0).select(Less, count.cell(0), holds, 0.0)
            }))
        })
    }

    fn in_call(&self, node: &mut Context<'_, '_>, likeness: Likeness) -> Result<Vec<Named>> {
        let mut count = None;
        if node.output_count() > self.carried.len() {
            let most = node
                .sizes_in(self.count.context("it stacks its results, and has no count")?)?
                .remove(0)
                .max(0);
            let starts = self.condition.map(|it| node.sizes_in(it)).transpose()?;
            count = Some(
                node.as_shape(vec![most])?.remove(0)
                    * starts.into_iter().flatten().product::<Dim>(),
            );
        }
        let (zero, stacks) = (node.number(INDEX, 0.0), count.is_some());
        let first =
            [&[self.goes_on(node, zero, self.condition.unwrap_or(zero))?, zero], &self.carried[..]]
                .concat();
        let each = Loop { count, has_condition: !stacks, carried: &first, sliced: &[], likeness };
        let (last, stacked) = node.repeat(each, |node, carried, _| {
            let (condition, next, stacked) = self.iterate(node, carried[1], &carried[2..])?;
            let is_true = node.peek(condition).is_some_and(|cells| cells.into_integers() == [1]);
            ensure!(
                !stacks || is_true || self.condition.is_none(),
                "it stacks its results, and may end early"
            );
            let number =
                node.compute(&carried[1..2], (INDEX, &[]), |_, given| Ok(given[0].cell(0) + 1.0))?;
            Ok(([vec![self.goes_on(node, number, condition)?, number], next].concat(), stacked))
        })?;
        Ok([&last[2..], &stacked].concat())
    }

    fn written_out(&self, node: &mut Context<'_, '_>) -> Result<Vec<Named>> {
        let (mut carried, mut condition) = (self.carried.clone(), self.condition);
        let mut stacks = vec![Vec::new(); node.output_count() - carried.len()];
        for done in 0..=crate::onnx::importer::MAX_NODES {
            let number = node.number(INDEX, done as f64);
            let goes_on = self.goes_on(node, number, condition.unwrap_or(number))?;
            if number_of("condition", &node.sizes_in(goes_on)?[0])? == 0 {
                ensure!(
                    done > 0 || stacks.is_empty(),
                    "it never runs, so what it stacks has no shape"
                );
                let stacked = stacks.iter().map(|slices| node.concatenated(slices, 0));
                return carried.into_iter().map(Ok).chain(stacked).collect();
            }
            let (next_condition, next, slices) = self.iterate(node, number, &carried)?;
            (condition, carried) = (Some(next_condition), next);
            for (slice, stack) in slices.into_iter().zip(&mut stacks) {
                stack.push(node.reshaped(slice, &[vec![1.into()], node.shape(slice)].concat())?);
            }
        }
        bail!("it does not end within the limit of {} iterations", crate::onnx::importer::MAX_NODES)
    }
}

pub fn repeat(node: &mut Context<'_, '_>) -> Result<()> {
    let count = node.given(0).map(|it| scalar(node, it, INDEX, "count")).transpose()?;
    let condition =
        node.given(1).map(|it| scalar(node, it, Kind::Bool, "condition")).transpose()?;
    let condition = condition.or_else(|| count.is_none().then(|| node.number(Kind::Bool, 1.0)));
    let carried: Vec<Named> =
        (2..node.input_count()).map(|at| node.named(at)).collect::<Result<_>>()?;
    ensure!(
        node.output_count() >= carried.len(),
        "it must have an output for each value that it carries"
    );
    let until = Until { count, condition, carried };
    let results = decide(
        node,
        |node, likeness| until.in_call(node, likeness),
        |node| until.written_out(node),
    )?;
    give_all(node, results);
    Ok(())
}

pub fn scan(node: &mut Context<'_, '_>) -> Result<()> {
    let mut carried: Vec<Named> =
        (0..node.input_count()).map(|at| node.named(at)).collect::<Result<_>>()?;
    let scanned = usize::try_from(node.integer("num_scan_inputs", 0)).unwrap_or(0);
    ensure!(
        (1..=carried.len()).contains(&scanned) && node.output_count() + scanned >= carried.len(),
        "its num_scan_inputs does not fit its inputs and outputs"
    );
    let option = |node: &Context<'_, '_>, name: &str, at: usize| {
        node.integers(name).and_then(|it| it.get(at).copied()).unwrap_or(0)
    };
    let mut sliced = carried.split_off(carried.len() - scanned);
    for (at, input) in sliced.iter_mut().enumerate() {
        let along = axis(option(node, "scan_input_axes", at), node.shape(*input).len())?;
        *input = node.with_axis_moved(*input, along, 0)?;
        if option(node, "scan_input_directions", at) != 0 {
            *input = reversed(node, *input)?;
        }
    }
    let count = node.shape(sliced[0]).remove(0);
    ensure!(
        sliced.iter().all(|it| node.same(&node.shape(*it)[0], &count)),
        "what it scans differs in length"
    );
    let each = Loop {
        count: Some(count),
        has_condition: false,
        carried: &carried,
        sliced: &sliced,
        likeness: Likeness::Typical,
    };
    let (last, mut stacked) = node.repeat(each, |node, carried, slices| {
        let mut next = read(node, "body", &[carried, slices].concat(), node.output_count())?;
        let stacked = next.split_off(carried.len());
        Ok((next, stacked))
    })?;
    for (at, output) in stacked.iter_mut().enumerate() {
        if option(node, "scan_output_directions", at) != 0 {
            *output = reversed(node, *output)?;
        }
        let along = axis(option(node, "scan_output_axes", at), node.shape(*output).len())?;
        *output = node.with_axis_moved(*output, 0, along)?;
    }
    give_all(node, [last, stacked].concat());
    Ok(())
}
