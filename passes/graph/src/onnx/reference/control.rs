//! The reference for the nodes that run a graph: If, Loop, Scan and calls of the model's functions.

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayD, Axis};

use super::scope::{Scope, Values};
use super::tensor::{INDEX, Tensor, number};
use super::{Call, Outcome, from_end};
use crate::Kind;
use crate::onnx::{function, proto, tensors};

pub fn run(call: &Call<'_>) -> Outcome {
    if let Some(called) = call.scope.model.function(call.node) {
        return invoke(call, called).map(Some);
    }
    Ok(Some(match call.node.operator.as_str() {
        "If" if holds(call.input(0)?)? => Body::new(call, "then_branch")?.run(Vec::new())?,
        "If" => Body::new(call, "else_branch")?.run(Vec::new())?,
        "Loop" => repeat(call)?,
        "Scan" if call.opset >= 9 => scan(call)?,
        _ => return Ok(None),
    }))
}

fn holds(condition: &Tensor) -> Result<bool> {
    Ok(condition.single()? != 0)
}

fn names(ports: &[proto::ValueInfo]) -> Vec<&str> {
    ports.iter().map(|port| port.name.as_str()).collect()
}

fn invoke(call: &Call<'_>, called: &proto::Function) -> Result<Vec<Tensor>> {
    let mut graph = function::body(called, call.node);
    // An output that the call leaves out may depend on an input that it leaves out.
    let mut is_wanted = call.node.outputs.iter().map(|name| !name.is_empty());
    graph.outputs.retain(|_| is_wanted.next() == Some(true));
    let given = |(at, name): (usize, &String)| (name.clone(), call.optional(at).cloned());
    let inputs = called.inputs.iter().enumerate().map(given).collect();
    let opset = proto::standard_opset(&called.opsets).unwrap_or(call.opset);
    let mut results = call.scope.nested(&graph, opset)?.evaluate(inputs, &names(&graph.outputs))?;
    for (at, _) in call.node.outputs.iter().enumerate().filter(|(_, name)| name.is_empty()) {
        results.insert(at, number(INDEX, 0.0));
    }
    Ok(results)
}

/// A graph that is an attribute of a node.
struct Body<'a> {
    graph: &'a proto::Graph,
    scope: Scope<'a>,
    outer: Values,
}

impl<'a> Body<'a> {
    fn new(call: &'a Call<'_>, name: &str) -> Result<Body<'a>> {
        let graph = call.attribute(name).and_then(|attribute| attribute.graph.as_ref());
        let graph = graph.with_context(|| format!("its graph '{name}' is missing"))?;
        // One branch may define a name that the other reads from around it.
        let read = |name: &String| (name.clone(), call.outer[name].clone());
        let outer = graph.outer_names().into_iter().map(read).collect();
        Ok(Body { graph, scope: call.scope.nested(graph, call.opset)?, outer })
    }

    fn run(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let mut known = self.outer.clone();
        let ports = self.graph.inputs.iter().map(|port| port.name.clone());
        known.extend(ports.zip(inputs.into_iter().map(Some)));
        self.scope.evaluate(known, &names(&self.graph.outputs))
    }

    /// A value of one cell, with as many axes as the input `at` is declared to have.
    fn scalar(&self, at: usize, kind: Kind, value: f64) -> Result<Tensor> {
        let shape = declared(&self.graph.inputs[at]).and_then(|ty| ty.shape.as_ref());
        number(kind, value).reshaped(&vec![1; shape.map_or(0, |shape| shape.dimensions.len())])
    }

    /// The output `at` of each iteration, along a new axis.
    fn stacked(&self, iterations: &[Vec<Tensor>], at: usize, axis: i64) -> Result<Tensor> {
        if let Some(first) = iterations.first().map(|outputs| &outputs[at]) {
            let parts = Vec::from_iter(iterations.iter().map(|outputs| outputs[at].bits.view()));
            let all = ndarray::stack(Axis(from_end(axis, first.rank() + 1)), &parts);
            return Ok(first.with(all.context("a scan output changes its shape")?));
        }
        let fixed = |ty: &proto::TensorType| {
            let size = |dimension: &proto::Dimension| usize::try_from(dimension.size?).ok();
            let sizes = ty.shape.as_ref()?.dimensions.iter().map(size);
            Some((ty.element, sizes.collect::<Option<Vec<usize>>>()?))
        };
        let (element, mut shape) = declared(&self.graph.outputs[at])
            .and_then(fixed)
            .context("there are no iterations, and a scan output has no fixed shape")?;
        shape.insert(from_end(axis, shape.len() + 1), 0);
        Ok(Tensor::of_floats(tensors::kind(element.into())?, ArrayD::zeros(shape)))
    }
}

fn declared(port: &proto::ValueInfo) -> Option<&proto::TensorType> {
    port.ty.as_ref()?.tensor.as_ref()
}

fn repeat(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let body = Body::new(call, "body")?;
    let trips = call.optional(0).map(Tensor::single).transpose()?;
    // The standard ignores the body's condition in a loop that is given only a count.
    let is_counted = trips.is_some() && call.optional(1).is_none();
    let mut goes_on = call.optional(1).map_or(Ok(true), holds)?;
    let mut carried = Vec::from_iter(call.inputs.iter().skip(2).flatten().cloned());
    let mut iterations = Vec::new();
    for trip in 0..trips.unwrap_or(i64::MAX) {
        if !goes_on && !is_counted {
            break;
        }
        let own =
            [body.scalar(0, INDEX, trip as f64)?, body.scalar(1, Kind::Bool, goes_on.into())?];
        let mut outputs = body.run([&own[..], &carried].concat())?;
        goes_on = holds(&outputs[0])?;
        hand_on(&mut carried, &mut outputs[1..]);
        iterations.push(outputs);
    }
    let scanned = 1 + carried.len()..body.graph.outputs.len();
    carried.into_iter().map(Ok).chain(scanned.map(|at| body.stacked(&iterations, at, 0))).collect()
}

/// Moves the first outputs to the next iteration, so that no record of this one keeps them.
fn hand_on(carried: &mut [Tensor], outputs: &mut [Tensor]) {
    for (value, output) in carried.iter_mut().zip(outputs) {
        *value = std::mem::replace(output, number(INDEX, 0.0));
    }
}

fn scan(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let body = Body::new(call, "body")?;
    let listed = |name, at: usize| call.integers(name).get(at).copied().unwrap_or(0);
    let mut carried = Vec::from_iter(call.inputs.iter().flatten().cloned());
    let states = carried.len() - call.integer("num_scan_inputs").unwrap_or(0) as usize;
    let mut sequences = Vec::new();
    for (at, x) in carried.split_off(states).into_iter().enumerate() {
        let slices = x.bits.axis_iter(Axis(from_end(listed("scan_input_axes", at), x.rank())));
        let mut slices = Vec::from_iter(slices.map(|slice| x.with(slice.to_owned())));
        if listed("scan_input_directions", at) != 0 {
            slices.reverse();
        }
        sequences.push(slices);
    }
    let length = sequences.first().map_or(0, Vec::len);
    ensure!(sequences.iter().all(|each| each.len() == length), "the scan inputs differ in length");
    let mut iterations = Vec::new();
    for step in 0..length {
        let slices = sequences.iter().map(|sequence| &sequence[step]);
        let mut outputs = body.run(carried.iter().chain(slices).cloned().collect())?;
        hand_on(&mut carried, &mut outputs);
        iterations.push(outputs);
    }
    for at in 0..body.graph.outputs.len() - states {
        let axis = listed("scan_output_axes", at);
        let mut all = body.stacked(&iterations, states + at, axis)?;
        if listed("scan_output_directions", at) != 0 {
            all.bits.invert_axis(Axis(from_end(axis, all.rank())));
        }
        carried.push(all);
    }
    Ok(carried)
}
