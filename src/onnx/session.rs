//! A model with the arrays of one call, as `hopt run` has it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use hopt_graph::onnx::reference;
use hopt_passes::te::{Cells, Data, Function};

use super::blueprint::{Axis, Described};
use super::compile::Model;
use super::engine::{Engine, Tensor};
use super::loaded::{Loaded, Watcher, memory};
use super::wording::first_few;
use crate::codegen::Options;
use crate::execute::callable::{Callable, Profile, Profiled};
use crate::execute::memory::{Array, Placement};
use crate::execute::reference::Reference;
use crate::execute::{Arrays, median};
use crate::{execute, npy};

pub struct Session {
    model: Loaded,
    /// The inputs and the outputs, and the same as the model takes them.
    arrays: [Vec<Array>; 2],
    tensors: [Vec<Tensor>; 2],
    workspace: Array,
    path: PathBuf,
}

/// The value given for each input. Any other gets random floats, or ones.
pub(super) fn input_values(
    model: &Model,
    inputs: &[Described],
    seed: u64,
    options: &Options,
) -> Result<Arrays> {
    let stated = |name: &str| {
        let shape =
            model.settings.shapes.iter().find(|(given, _)| given == name).map(|(_, shape)| shape);
        shape.or(model.array(name).map(|array| &array.data.shape))
    };
    let given =
        inputs.iter().flat_map(|it| it.axes.iter().zip(stated(&it.name).into_iter().flatten()));
    let sizes: HashMap<&String, i64> = given.map(|(axis, size)| (&axis.name, *size)).collect();
    let (mut random, mut made) = (fastrand::Rng::with_seed(seed), Vec::new());
    let mut value = |Described { name, kind, axes, .. }: &Described| {
        if let Some(array) = model.array(name) {
            return array.clone().into_data(*kind, name);
        }
        let size = |axis: &Axis| {
            sizes.get(&axis.name).copied().filter(|_| !axis.name.is_empty()).unwrap_or(axis.typical)
        };
        let shape = stated(name).cloned().unwrap_or_else(|| axes.iter().map(size).collect());
        made.extend(stated(name).is_none().then(|| format!("'{name}' {shape:?}")));
        let (element, cells) = (kind.storage(), shape.iter().copied().fold(1, i64::saturating_mul));
        execute::check_memory(cells.saturating_mul(16))?;
        let cells =
            (0..cells).map(|_| if element.is_float() { 2.0 * random.f64() - 1.0 } else { 1.0 });
        Ok(Data::new(element, &shape, Cells::Floats(cells.collect())))
    };
    let named = |input: &Described| {
        Ok((input.name.clone(), npy::Array { kind: input.kind, data: value(input)? }))
    };
    let values = inputs.iter().map(named).collect::<Result<_>>()?;
    if !made.is_empty() {
        const MAX_NAMED: usize = 4;
        options.reporter.warn(format!(
            "there is no {} for {}; floats are random there, and integers are 1",
            model.input_flag,
            first_few(&made, MAX_NAMED)
        ));
    }
    Ok(values)
}

/// Holds a model's outputs against what the reference makes of its file.
pub(super) fn verify(path: &Path, inputs: Arrays, found: &Arrays) -> Result<()> {
    let outputs = Vec::from_iter(found.iter().map(|(name, _)| name.as_str()));
    let expected = reference::run(path, inputs, &outputs)?;
    for ((name, own), other) in found.iter().zip(&expected) {
        let (own, other) = (&own.data.shape, &other.shape);
        anyhow::ensure!(
            own == other,
            "'{name}' has the shape {own:?}, and the reference's {other:?}"
        );
    }
    Ok(Reference::of_values(expected).check(found)?)
}

fn named(ports: &[Described], arrays: &[Array]) -> Arrays {
    let each = |(port, array): (&Described, &Array)| {
        (port.name.clone(), npy::Array { kind: port.kind, data: array.view.data() })
    };
    ports.iter().zip(arrays).map(each).collect()
}

impl Session {
    pub fn new(source: Model, seed: u64, options: &Options) -> Result<Session> {
        let model = Loaded::new(&source, options)?;
        let values = input_values(&source, &model.blueprint.inputs, seed, options)?;
        let inputs = values
            .into_iter()
            .enumerate()
            .map(|(at, (_, it))| Array::of(&it.data, Placement::staggered(at)));
        let inputs: Vec<Array> = inputs.collect::<Result<_>>()?;
        let tensors = |all: &[Array]| {
            Vec::from_iter(all.iter().map(|it| Tensor::new(it.view.start(), &it.view.sizes)))
        };
        let mut shapes = vec![Tensor::EMPTY; model.blueprint.outputs.len()];
        let bytes = model.shapes(&tensors(&inputs), &mut shapes)?;
        let results = || {
            model
                .blueprint
                .outputs
                .iter()
                .zip(&shapes)
                .map(|(port, it)| (port.kind.storage(), &it.shape[..port.axes.len()]))
        };
        let result_bytes: i64 =
            results().map(|(element, shape)| element.bytes() * shape.iter().product::<i64>()).sum();
        execute::check_memory(model.blueprint.weight_bytes + bytes + 3 * result_bytes)?;
        let outputs =
            results().map(|(element, shape)| Array::dense(element, shape, Placement::Lines(7)));
        let arrays = [inputs, outputs.collect::<Result<_>>()?];
        let tensors = arrays.each_ref().map(|all| tensors(all));
        Ok(Session { model, arrays, tensors, workspace: memory(bytes)?, path: source.path })
    }

    pub(super) fn weight_bytes(&self) -> i64 {
        self.model.blueprint.weight_bytes
    }

    fn run(&mut self, watcher: Option<Watcher<'_>>) -> Result<()> {
        let [inputs, outputs] = &self.tensors;
        // SAFETY: each tensor is that of an array of its own, which the session keeps.
        Ok(unsafe { self.model.run_watched(inputs, outputs, self.workspace.bytes_mut(), watcher) }?)
    }

    /// For each call of a kernel, its operations in one run, and the shape of its first result.
    fn work(&mut self) -> Result<Vec<(f64, Vec<i64>)>> {
        let blueprint = &self.model.blueprint;
        let functions = Vec::from_iter(
            blueprint.expressions.iter().map(|text| text.as_ref()?.parse::<Function>().ok()),
        );
        let routines = Vec::from_iter(blueprint.program.calls.iter().map(|(routine, _)| *routine));
        let mut times = HashMap::<_, f64>::new();
        self.run(Some(&mut |call, words| {
            if let Some((call, function)) =
                call.and_then(|it| Some((it, functions[routines[it]].as_ref()?)))
            {
                // SAFETY: a kernel's first words are its sizes.
                let sizes = unsafe { std::slice::from_raw_parts(words, function.sizes().len()) };
                *times.entry((call, sizes.to_vec())).or_default() += 1.0;
            }
        }))?;
        let mut work = vec![(0.0, Vec::new()); routines.len()];
        for ((call, sizes), times) in times {
            let dag = functions[routines[call]].as_ref().expect("it was there").at(&sizes);
            work[call] = (times * dag.operations(), dag[dag.outputs()[0]].shape.clone());
        }
        Ok(work)
    }
}

impl Callable for Session {
    fn call(&mut self) -> Result<()> {
        self.run(None)
    }

    fn outputs(&mut self) -> Arrays {
        named(&self.model.blueprint.outputs, &self.arrays[1])
    }

    fn verify(&mut self, outputs: &Arrays) -> Result<()> {
        verify(&self.path, named(&self.model.blueprint.inputs, &self.arrays[0]), outputs)
    }

    fn operations(&mut self) -> Option<f64> {
        // An empty `sum` would be -0.
        Some(self.work().ok()?.into_iter().fold(0.0, |sum, (operations, _)| sum + operations))
    }

    fn profile(&mut self, reps: u32) -> Result<Profile> {
        // The last is for the copies.
        let count = self.model.blueprint.program.calls.len();
        let mut times = vec![vec![0.0; reps.min(1000) as usize]; count + 1];
        for rep in 0..times[count].len() {
            let mut last = Instant::now();
            self.run(Some(&mut |call, _| {
                let now = Instant::now();
                times[call.unwrap_or(count)][rep] +=
                    (now - std::mem::replace(&mut last, now)).as_secs_f64();
            }))?;
        }
        let (times, work) = (Vec::from_iter(times.iter().map(|all| median(all))), self.work()?);
        let blueprint = &self.model.blueprint;
        let calls = blueprint.program.calls.iter().zip(work).zip(times.iter().copied());
        let kernels = calls.filter(|(_, seconds)| *seconds > 0.0).map(
            |(((number, label), (operations, shape)), seconds)| {
                let details = vec![
                    format!("{:.1}", operations / seconds / 1e9),
                    format!("{shape:?}"),
                    label.clone(),
                ];
                Profiled { number: *number, seconds, details }
            },
        );
        let [weights, workspace] = [blueprint.weight_bytes, self.workspace.view.sizes[0]]
            .map(|bytes| bytes as f64 / f64::from(1 << 20));
        Ok(Profile {
            titles: &["GFLOPS", "result", "node"],
            kernels: kernels.collect(),
            seconds: times.iter().sum(),
            remark: format!(
                "with {weights:.1} MiB of weights and a workspace of {workspace:.1} MiB"
            ),
        })
    }
}
