//! LSTM, GRU and RNN.
//!
//! One product takes the inputs of all steps through their weights. A loop then runs over the
//! steps, with a product for the state and a formula for the gates.

use anyhow::{Result, bail, ensure};
use hopt_passes::ir::Comparison::{AtMost, Equal, Less};
use hopt_passes::ir::{Affine, Reduction, Scalar, Var};
use hopt_passes::te::{Expr, axes};

use super::functions::Math;
use super::indexing::{check_lengths, place};
use super::movement::moved;
use crate::onnx::compose::INDEX;
use crate::onnx::context::{Context, Operand};
use crate::onnx::importer::Named;
use crate::onnx::nested::{Likeness, Loop};
use crate::{Dim, Kind};

/// Each with how many of alpha and beta it takes.
const ACTIVATIONS: [(&str, usize); 11] = [
    ("Relu", 0),
    ("Tanh", 0),
    ("Sigmoid", 0),
    ("Softsign", 0),
    ("Softplus", 0),
    ("LeakyRelu", 1),
    ("ThresholdedRelu", 1),
    ("Elu", 1),
    ("Affine", 2),
    ("ScaledTanh", 2),
    ("HardSigmoid", 2),
];

#[derive(Clone, Copy)]
struct Activation {
    name: &'static str,
    alpha: Option<f32>,
    beta: Option<f32>,
}

/// Those of all directions, in turn.
fn activations(
    node: &Context<'_, '_>,
    defaults: &[&str],
    directions: usize,
) -> Result<Vec<Activation>> {
    let stated = node.attribute("activations").into_iter().flat_map(|it| &it.texts);
    let mut names = Vec::from_iter(stated.map(|name| String::from_utf8_lossy(name).into_owned()));
    if names.is_empty() {
        names.extend(defaults.repeat(directions).into_iter().map(String::from));
    }
    ensure!(
        names.len() >= defaults.len() * directions,
        "it needs {} activations",
        defaults.len() * directions
    );
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|name| node.attribute(name).into_iter().flat_map(|it| it.floats.iter().copied()));
    let activation = |given: &String| {
        let Some((name, count)) =
            ACTIVATIONS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(given))
        else {
            bail!("there is no activation '{given}'");
        };
        let (alpha, beta) = ((count > 0).then(|| alphas.next()), (count > 1).then(|| betas.next()));
        Ok(Activation { name, alpha: alpha.flatten(), beta: beta.flatten() })
    };
    names.iter().map(activation).collect()
}

/// The rows of `input` times those of `weights`, plus each of `biases`.
fn product(
    node: &mut Context<'_, '_>,
    input: Named,
    weights: Named,
    biases: &[Named],
) -> Result<Named> {
    let mut shape = node.shape(input);
    let (rank, depth) = (shape.len(), shape.split_off(shape.len() - 1));
    shape.push(node.shape(weights).remove(0));
    node.compute(&[&[input, weights], biases].concat(), (input.kind, &shape), |node, given| {
        let term = given[0].at(&moved(rank, rank - 1, Var(rank as u32).into()))
            * given[1].at(&axes(rank - 1..rank + 1));
        let sum = node.reduce(&shape, Reduction::Add, &depth, term)?.cell(rank);
        Ok(given[2..].iter().fold(sum, |sum, bias| sum + bias.cell(rank)))
    })
}

/// So many places of the first axis, from `start` on.
fn rows(node: &mut Context<'_, '_>, input: Named, start: Dim, count: Dim) -> Result<Named> {
    let shape = super::movement::resized(&node.shape(input), 0, count);
    let index = moved(shape.len(), 0, Var(0) + start);
    node.compute(&[input], (input.kind, &shape), |_, given| Ok(given[0].at(&index)))
}

/// Backwards along its first axis.
pub fn reversed(node: &mut Context<'_, '_>, input: Named) -> Result<Named> {
    let shape = node.shape(input);
    let index = moved(shape.len(), 0, Affine::from(&shape[0] - 1) - Var(0));
    node.compute(&[input], (input.kind, &shape), |_, given| Ok(given[0].at(&index)))
}

/// What one direction needs in each step.
struct Layer<'a> {
    kind: Kind,
    /// Of a state: the batch and the hidden size.
    shape: [Dim; 2],
    activations: &'a [Activation],
    clip: Option<f64>,
    recurrence: Named,
    /// That of the recurrence, if there is one.
    bias: Vec<Named>,
    peepholes: Option<Named>,
}

impl Layer<'_> {
    fn activate(&self, node: &mut Context<'_, '_>, number: usize, x: Expr) -> Result<Expr> {
        let Activation { name, alpha, beta } = self.activations[number];
        if name == "ThresholdedRelu" {
            // Unlike the operator, it keeps the threshold itself.
            return Ok(Expr::from(f64::from(alpha.unwrap_or(1.0))).select(
                AtMost,
                x.clone(),
                x,
                0.0,
            ));
        }
        let mut parameter = |name: &str, default| {
            if name == "alpha" { alpha } else { beta }.unwrap_or(default).into()
        };
        Math { node, shape: &self.shape, element: self.kind.storage() }.apply(
            name,
            x,
            &mut parameter,
        )
    }

    fn gate(&self, node: &mut Context<'_, '_>, number: usize, sum: Expr) -> Result<Expr> {
        self.activate(
            node,
            number,
            self.clip.into_iter().fold(sum, |sum, bound| sum.min(bound).max(-bound)),
        )
    }

    /// The cell for one gate, of an operand that has all the gates side by side.
    fn part(&self, operand: &Operand, gate: i64) -> Expr {
        operand.at(&[Var(0).into(), Var(1) + &self.shape[1] * gate])
    }

    fn state(
        &self,
        node: &mut Context<'_, '_>,
        inputs: &[Named],
        formula: impl FnOnce(&mut Context<'_, '_>, &[Operand]) -> Result<Expr>,
    ) -> Result<Named> {
        node.compute(inputs, (self.kind, &self.shape), formula)
    }

    fn lstm(
        &self,
        node: &mut Context<'_, '_>,
        driven: Named,
        states: &[Named],
    ) -> Result<Vec<Named>> {
        let (sums, is_coupled) = (
            product(node, states[0], self.recurrence, &[&self.bias[..], &[driven]].concat())?,
            node.is_set("input_forget"),
        );
        let with = |cell: Named| Vec::from_iter([sums, cell].into_iter().chain(self.peepholes));
        // The gates are the input's, the output's and the forgetting one. Each may see the cell.
        let gate = |node: &mut Context<'_, '_>, given: &[Operand], number: i64| {
            let seen =
                given.get(2).map(|peepholes| self.part(peepholes, number) * given[1].cell(2));
            self.gate(
                node,
                0,
                seen.into_iter().fold(self.part(&given[0], number), |sum, seen| sum + seen),
            )
        };
        let cell = self.state(node, &with(states[1]), |node, given| {
            let taken = gate(node, given, 0)?;
            let kept =
                if is_coupled { Expr::from(1.0) - taken.clone() } else { gate(node, given, 2)? };
            Ok(kept * given[1].cell(2) + taken * self.gate(node, 1, self.part(&given[0], 3))?)
        })?;
        let hidden = self.state(node, &with(cell), |node, given| {
            Ok(gate(node, given, 1)? * self.activate(node, 2, given[1].cell(2))?)
        })?;
        Ok(vec![hidden, cell])
    }

    fn gru(&self, node: &mut Context<'_, '_>, driven: Named, hidden: Named) -> Result<Named> {
        let size = &self.shape[1];
        let through = |node: &mut Context<'_, '_>, input: Named, first: i64, count: i64| {
            let all = [self.recurrence].into_iter().chain(self.bias.iter().copied());
            let own: Vec<Named> =
                all.map(|it| rows(node, it, size * first, size * count)).collect::<Result<_>>()?;
            product(node, input, own[0], &own[1..])
        };
        let gate = |node: &mut Context<'_, '_>, given: &[Operand], number: i64| {
            self.gate(node, 0, self.part(&given[0], number) + self.part(&given[1], number))
        };
        let is_reset_last = node.is_set("linear_before_reset");
        let mut inputs =
            vec![driven, through(node, hidden, 0, if is_reset_last { 3 } else { 2 })?, hidden];
        if !is_reset_last {
            let reset = self
                .state(node, &inputs, |node, given| Ok(gate(node, given, 1)? * given[2].cell(2)))?;
            inputs.push(through(node, reset, 2, 1)?);
        }
        self.state(node, &inputs, |node, given| {
            let recurrent = match given.get(3) {
                Some(sums) => sums.cell(2),
                None => gate(node, given, 1)? * self.part(&given[1], 2),
            };
            let (kept, candidate) =
                (gate(node, given, 0)?, self.gate(node, 1, self.part(&given[0], 2) + recurrent)?);
            Ok((Expr::from(1.0) - kept.clone()) * candidate + kept * given[2].cell(2))
        })
    }

    /// The next states. `driven` is what the step's input adds to the gates.
    fn step(
        &self,
        node: &mut Context<'_, '_>,
        driven: Named,
        states: &[Named],
    ) -> Result<Vec<Named>> {
        match node.operator() {
            "LSTM" => self.lstm(node, driven, states),
            "GRU" => Ok(vec![self.gru(node, driven, states[0])?]),
            _ => {
                let sums = product(
                    node,
                    states[0],
                    self.recurrence,
                    &[&self.bias[..], &[driven]].concat(),
                )?;
                Ok(vec![
                    self.state(node, &[sums], |node, given| self.gate(node, 0, given[0].cell(2)))?,
                ])
            }
        }
    }

    /// `otherwise`, or zero, for the members of the batch whose count is 0.
    fn unless_ended(
        &self,
        node: &mut Context<'_, '_>,
        counts: Named,
        state: Named,
        otherwise: Option<Named>,
    ) -> Result<Named> {
        self.state(
            node,
            &Vec::from_iter([counts, state].into_iter().chain(otherwise)),
            |_, given| {
                let otherwise = given.get(2).map_or(0.0.into(), |it| it.cell(2));
                Ok(given[0].at(&axes(0..1)).select(Equal, 0.0, otherwise, given[1].cell(2)))
            },
        )
    }

    /// The hidden state of each step, and then the last states.
    fn run(
        &self,
        node: &mut Context<'_, '_>,
        driven: Named,
        first: &[Named],
        is_reversed: bool,
    ) -> Result<Vec<Named>> {
        let (steps, lengths) = (node.shape(driven).remove(0), node.given(4));
        let mut sliced = vec![driven];
        if let Some(lengths) = lengths {
            sliced.push(node.compute(
                &[lengths],
                (INDEX, &[steps.clone(), self.shape[0].clone()]),
                |_, given| Ok(place(0).select(Less, given[0].cell(2).cast(Scalar::I64), 1.0, 0.0)),
            )?);
        }
        if is_reversed {
            sliced = sliced.into_iter().map(|each| reversed(node, each)).collect::<Result<_>>()?;
        }
        let each = Loop {
            count: Some(steps),
            has_condition: false,
            carried: first,
            sliced: &sliced,
            likeness: Likeness::Named,
        };
        let (mut last, all) = node.repeat(each, |node, states, slices| {
            let next = self.step(node, slices[0], states)?;
            let Some(&is_going) = slices.get(1) else { return Ok((next.clone(), vec![next[0]])) };
            let kept = next
                .iter()
                .zip(states)
                .map(|(new, old)| self.unless_ended(node, is_going, *new, Some(*old)));
            Ok((
                kept.collect::<Result<_>>()?,
                vec![self.unless_ended(node, is_going, next[0], None)?],
            ))
        })?;
        if let Some(lengths) = lengths {
            last = last
                .into_iter()
                .map(|state| self.unless_ended(node, lengths, state, None))
                .collect::<Result<_>>()?;
        }
        Ok([vec![if is_reversed { reversed(node, all[0])? } else { all[0] }], last].concat())
    }
}

pub fn recurrent(node: &mut Context<'_, '_>) -> Result<()> {
    let (kind, is_batch_first) = (node.input(0)?.require_float()?.kind, node.is_set("layout"));
    let (gates, state_count, defaults): (i64, usize, &[&str]) = match node.operator() {
        "LSTM" => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        "GRU" => (3, 1, &["Sigmoid", "Tanh"]),
        _ => (1, 1, &["Tanh"]),
    };
    let directions: &[bool] = match node.text("direction", "forward") {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => bail!("there is no direction '{other}'"),
    };
    let activations = activations(node, defaults, directions.len())?;
    let batch_second = |node: &mut Context<'_, '_>, named| {
        if is_batch_first { node.transposed(named, &[1, 0, 2]) } else { Ok(named) }
    };
    let (input, count) = (batch_second(node, node.named(0)?)?, Dim::from(directions.len() as i64));
    let ([steps, batch, depth], [_, _, size]) =
        (&node.shape(input)[..], &node.shape(node.named(2)?)[..])
    else {
        bail!("its X and its R must have 3 axes");
    };
    ensure!(
        node.attribute("hidden_size").is_none_or(|it| node.same(size, it.integer)),
        "its hidden_size is not that of its R"
    );
    let (width, state) = (size * gates, vec![count.clone(), batch.clone(), size.clone()]);
    let mut given = [None; 8];
    for (at, shape) in [
        (1, vec![count.clone(), width.clone(), depth.clone()]),
        (2, vec![count.clone(), width.clone(), size.clone()]),
        (3, vec![count.clone(), &width * 2]),
        (5, state.clone()),
        (6, state.clone()),
        (7, vec![count, size * 3]),
    ] {
        let Some(named) = node.given_like(at, kind)? else { continue };
        let named = if [5, 6].contains(&at) { batch_second(node, named)? } else { named };
        ensure!(
            node.same_shape(&node.shape(named), &shape),
            "its input {at} does not fit the others, which call for {shape:?}"
        );
        given[at] = Some(named);
    }
    node.given(4).map(|lengths| check_lengths(node, lengths, batch, steps)).transpose()?;

    let mut outputs = vec![Vec::new(); 1 + state_count];
    for (number, is_reversed) in directions.iter().enumerate() {
        let own = given.iter().map(|it| it.map(|all| node.item(all, number as i64)).transpose());
        let own: Vec<Option<Named>> = own.collect::<Result<_>>()?;
        let (Some(weights), Some(recurrence)) = (own[1], own[2]) else {
            bail!("its W or its R is missing")
        };
        let mut bias = |half: i64| {
            own[3]
                .iter()
                .map(|it| rows(node, *it, &width * half, width.clone()))
                .collect::<Result<Vec<_>>>()
        };
        let (first_bias, bias) = (bias(0)?, bias(1)?);
        let (activations, clip) = (
            &activations[number * defaults.len()..],
            node.attribute("clip").map(|it| it.float.into()),
        );
        let layer = Layer {
            kind,
            shape: [batch.clone(), size.clone()],
            activations,
            clip,
            recurrence,
            bias,
            peepholes: own[7],
        };
        let zeros = layer.state(node, &[], |_, _| Ok(0.0.into()))?;
        let first =
            Vec::from_iter(own[5..][..state_count].iter().map(|state| state.unwrap_or(zeros)));
        let driven = product(node, input, weights, &first_bias)?;
        for (result, parts) in
            layer.run(node, driven, &first, *is_reversed)?.into_iter().zip(&mut outputs)
        {
            let mut shape = node.shape(result);
            shape.insert(shape.len() - 2, 1.into());
            parts.push(node.reshaped(result, &shape)?);
        }
    }
    for (at, parts) in outputs.iter().enumerate() {
        let axis = usize::from(at == 0);
        let all = node.concatenated(parts, axis)?;
        let all = if is_batch_first { node.with_axis_moved(all, axis + 1, 0)? } else { all };
        node.give(at, all);
    }
    Ok(())
}
