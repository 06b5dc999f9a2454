//! The reference for RNN, GRU and LSTM. Each sequence of a batch runs by itself.

use anyhow::{Result, bail, ensure};
use ndarray::{Array1, Array3, Array4, ArrayView1, ArrayView2, Axis, Ix2, Ix3, s};

use super::functions::{elu, sigmoid, softplus, softsign};
use super::tensor::Tensor;
use super::{Call, Outcome};

type Activation = Box<dyn Fn(f64) -> f64>;
type Vector = Array1<f64>;

pub fn run(call: &Call<'_>) -> Outcome {
    let (step, defaults): (Step, &[&str]) = match call.node.operator.as_str() {
        "RNN" => (plain_step, &["Tanh"]),
        "GRU" => (gru_step, &["Sigmoid", "Tanh"]),
        "LSTM" => (lstm_step, &["Sigmoid", "Tanh", "Tanh"]),
        _ => return Ok(None),
    };
    unroll(call, step, defaults).map(Some)
}

/// Those of all directions. Only a function that has an alpha or a beta takes one from its list.
fn activations(call: &Call<'_>, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names: Vec<&[u8]> = match call.attribute("activations") {
        Some(stated) => stated.texts.iter().map(Vec::as_slice).collect(),
        None => defaults.repeat(directions).into_iter().map(str::as_bytes).collect(),
    };
    let list = |name| {
        let mut rest = call.attribute(name).into_iter().flat_map(|list| &list.floats);
        move |default: f32| f64::from(*rest.next().unwrap_or(&default))
    };
    let (mut alpha, mut beta) = (list("activation_alpha"), list("activation_beta"));
    let activation = |name: &[u8]| -> Result<Activation> {
        let with = |function: fn(f64, f64, f64) -> f64, a, b| Box::new(move |x| function(x, a, b));
        Ok(match &name.to_ascii_lowercase()[..] {
            b"relu" => Box::new(|x| if x < 0.0 { 0.0 } else { x }),
            b"tanh" => Box::new(f64::tanh),
            b"sigmoid" => Box::new(sigmoid),
            b"softsign" => Box::new(softsign),
            b"softplus" => Box::new(softplus),
            b"affine" => with(|x, a, b| a * x + b, alpha(1.0), beta(0.0)),
            b"leakyrelu" => with(|x, a, _| if x < 0.0 { a * x } else { x }, alpha(0.01), 0.0),
            b"thresholdedrelu" => with(|x, a, _| if x >= a { x } else { 0.0 }, alpha(1.0), 0.0),
            b"scaledtanh" => with(|x, a, b| a * (b * x).tanh(), alpha(1.0), beta(1.0)),
            b"hardsigmoid" => with(|x, a, b| (a * x + b).clamp(0.0, 1.0), alpha(0.2), beta(0.5)),
            b"elu" => with(|x, a, _| elu(x, a), alpha(1.0), 0.0),
            _ => bail!("the activation '{}' is unknown", String::from_utf8_lossy(name)),
        })
    };
    names.into_iter().map(activation).collect()
}

/// What one direction uses at every step.
struct Layer<'a> {
    call: &'a Call<'a>,
    recurrence: ArrayView2<'a, f64>,
    /// That of the recurrence.
    bias: ArrayView1<'a, f64>,
    peepholes: ArrayView1<'a, f64>,
    activations: &'a [Activation],
}

impl Layer<'_> {
    /// The part of a vector that belongs to a gate.
    fn part(&self, all: ArrayView1<'_, f64>, gate: usize) -> Vector {
        let width = self.recurrence.ncols();
        all.slice(s![gate * width..(gate + 1) * width]).to_owned()
    }

    /// What a state adds to a gate.
    fn fed_back(&self, gate: usize, state: &Vector) -> Vector {
        let rows = gate * state.len()..(gate + 1) * state.len();
        self.recurrence.slice(s![rows, ..]).dot(state) + self.part(self.bias, gate)
    }

    fn activated(&self, which: usize, sums: Vector) -> Vector {
        let clip = self.call.float("clip", f32::INFINITY).abs();
        sums.mapv(|sum| {
            self.activations[which](if sum.abs() > clip { clip.copysign(sum) } else { sum })
        })
    }
}

/// Updates the hidden state and LSTM's cell, given what the input adds to all gates.
type Step = fn(&Layer<'_>, ArrayView1<'_, f64>, &mut Vector, &mut Vector);

fn plain_step(layer: &Layer<'_>, x: ArrayView1<'_, f64>, hidden: &mut Vector, _: &mut Vector) {
    *hidden = layer.activated(0, layer.fed_back(0, hidden) + x);
}

fn gru_step(layer: &Layer<'_>, x: ArrayView1<'_, f64>, hidden: &mut Vector, _: &mut Vector) {
    let [update, reset] =
        [0, 1].map(|gate| layer.activated(0, layer.part(x, gate) + layer.fed_back(gate, hidden)));
    let recalled = match layer.call.is_set("linear_before_reset") {
        true => reset * layer.fed_back(2, hidden),
        false => layer.fed_back(2, &(reset * &*hidden)),
    };
    let candidate = layer.activated(1, layer.part(x, 2) + recalled);
    *hidden = (1.0 - &update) * candidate + update * &*hidden;
}

fn lstm_step(layer: &Layer<'_>, x: ArrayView1<'_, f64>, hidden: &mut Vector, cell: &mut Vector) {
    let sum = |gate: usize| layer.part(x, gate) + layer.fed_back(gate, hidden);
    let gate = |gate: usize, cell: &Vector| match layer.call.optional(7) {
        Some(_) => layer.activated(0, sum(gate) + layer.part(layer.peepholes, gate) * cell),
        None => layer.activated(0, sum(gate)),
    };
    let input = gate(0, cell);
    let forget = if layer.call.is_set("input_forget") { 1.0 - &input } else { gate(2, cell) };
    *cell = forget * &*cell + input * layer.activated(1, sum(3));
    // As in onnxruntime, `clip` bounds the gates' sums but not the cell.
    *hidden = gate(1, cell) * cell.mapv(&layer.activations[2]);
}

fn unroll(call: &Call<'_>, step: Step, defaults: &[&str]) -> Result<Vec<Tensor>> {
    let cube = |x: &Tensor| x.floats().into_dimensionality::<Ix3>();
    // It takes the batch from the first axis to the second, or back.
    let order = if call.is_set("layout") { [1, 0, 2] } else { [0, 1, 2] };
    let x = cube(call.input(0)?)?.permuted_axes(order);
    let (weights, recurrence) = (cube(call.input(1)?)?, cube(call.input(2)?)?);
    let ((steps, batch, _), (directions, rows, width)) = (x.dim(), recurrence.dim());
    let matrix = |at: usize, columns: usize| match call.optional(at) {
        Some(given) => given.floats().into_dimensionality::<Ix2>(),
        None => Ok(ndarray::Array2::zeros((directions, columns))),
    };
    let (biases, peepholes) = (matrix(3, 2 * rows)?, matrix(7, 0)?);
    let initial = |at: usize| match call.optional(at) {
        Some(given) => cube(given).map(|state| state.permuted_axes(order)),
        None => Ok(Array3::zeros((directions, batch, width))),
    };
    let mut states = [initial(5)?, initial(6)?];
    let lengths = call.optional(4).map_or(vec![steps as i64; batch], Tensor::list);
    let is_valid = |length: &i64| (0..=steps as i64).contains(length);
    ensure!(lengths.iter().all(is_valid), "a length is out of range");
    let activations = activations(call, defaults, directions)?;

    let mut y = Array4::zeros((steps, directions, batch, width));
    for (direction, sequence) in ndarray::indices((directions, batch)) {
        let layer = Layer {
            call,
            recurrence: recurrence.index_axis(Axis(0), direction),
            bias: biases.slice(s![direction, rows..]),
            peepholes: peepholes.row(direction),
            activations: &activations[direction * defaults.len()..],
        };
        let fed = x.index_axis(Axis(1), sequence).dot(&weights.index_axis(Axis(0), direction).t())
            + biases.slice(s![direction, ..rows]);
        let mut times = Vec::from_iter(0..lengths[sequence] as usize);
        if direction == 1 || call.text("direction") == b"reverse" {
            times.reverse();
        }
        let own = s![direction, sequence, ..];
        let [mut hidden, mut cell] = states.each_ref().map(|all| all.slice(own).to_owned());
        // As in onnxruntime, a sequence of no steps ends in zeros, not in its initial state.
        if times.is_empty() {
            hidden.fill(0.0);
            cell.fill(0.0);
        }
        for time in times {
            step(&layer, fed.row(time), &mut hidden, &mut cell);
            y.slice_mut(s![time, direction, sequence, ..]).assign(&hidden);
        }
        states[0].slice_mut(own).assign(&hidden);
        states[1].slice_mut(own).assign(&cell);
    }
    let y = if call.is_set("layout") { y.permuted_axes([2, 0, 1, 3]) } else { y };
    let [hidden, cell] = states.map(|state| state.permuted_axes(order).into_dyn());
    let kind = call.input(0)?.kind;
    Ok([y.into_dyn(), hidden, cell].map(|cells| Tensor::of_floats(kind, cells)).into())
}
