//! One compiled function serves calls of any sizes and strides, between unreadable pages.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use hopt_passes::enclosure::Processor;
use hopt_passes::schedule::Target;
use hopt_passes::te::{Function, TensorId};

use super::expressions::pick;
use super::formulas::runnable_machines;
use super::seeds;
use crate::api::compiling;
use crate::codegen::Options;
use crate::codegen::expression::{self, Variant, open_strides, operands};
use crate::execute::memory::{Array, Placement, dense_strides};
use crate::execute::reference::Reference;
use crate::execute::{Argument, Compiled, random_inputs};
use crate::npy;

/// What fills the cells between those of a view. It fits every type, and spoils any sum.
const GAP: f64 = 111.0;

/// Each `@` becomes a way to pass a tensor.
const FUNCTIONS: [&str; 7] = [
    "size M size N size K input alpha: f32 @ input A: f32[M, K] @ input B: f32[K, N]
     @ output C[i: M, j: N] += alpha * sum[k: K] A[i, k] * B[k, j]",
    "size M typical 64 @ input X: f64[M, 37] constant W: f64[37, 50] input bias: f64[50]
     P[i: M, j: 50] = sum[k: 37] X[i, k] * W[k, j]
     @ output Y[i: M, j: 50] = max(P[i, j] + bias[j], 0)",
    "size R to 40 size N from 1 @ input X: f32[R, N] most[i: R] = max[j: N] X[i, j]
     E[i: R, j: N] = exp(X[i, j] - most[i]) total[i: R] = sum[j: N] E[i, j]
     @ output Y[i: R, j: N] = E[i, j] / total[i]",
    "size H to 30 size W typical 40 @ input X: f32[3, H + 2, W + 2] constant F: f32[5, 3, 3, 3]
     @ output Y[o: 5, y: H, x: W] = sum[c: 3, a: 3, b: 3] X[c, y + a, x + b] * F[o, c, a, b]",
    "size M size N input shift: i32 @ input X: i8[M, N]
     @ output T[j: N, i: M] = i32(X[i, j]) + shift
     @ output S[i: M] += sum[j: N] i32(X[i, j])",
    "size B to 5 size M typical 20 size K typical 30 @ input A: f16[B, M, K]
     @ output G[b: B, i: M, j: M] = sum[k: K] A[b, i, k] * A[b, j, k]",
    "size N @ input X: f64[2 * N + 1] output Y[] += sum[k: N] X[2 * k] * X[2 * k + 1]",
];

/// An array with random strides wherever the function takes those.
fn array(random: &mut Rng, function: &Function, id: TensorId, shape: &[i64]) -> Result<Array> {
    let (tensor, open) = (&function.typical()[id], open_strides(function, id));
    let (mut strides, mut order) = (dense_strides(shape), Vec::from_iter(0..open));
    let mut reach: i64 = shape[open..].iter().product();
    random.shuffle(&mut order);
    for axis in order {
        let step = reach.max(1) + pick(random, &[0, 0, 1, 5]);
        strides[axis] = step * pick(random, &[1, 1, -1, i64::from(tensor.is_output)]);
        reach = step * shape[axis];
    }
    let placement = pick(random, &[Placement::Start, Placement::End]);
    let array = Array::strided(tensor.element, shape, &strides, 0, placement)?;
    array.span().fill(|| GAP);
    Ok(array)
}

fn call(random: &mut Rng, function: &Function, code: &Compiled, sizes: &[i64]) -> Result<()> {
    let (shapes, dag) = (function.at(sizes), function.reference(sizes));
    let (ids, mut arrays, mut read) = (operands(function), Vec::new(), Vec::new());
    let mut values = random_inputs(&dag, random.u64(..)).into_iter();
    for &id in &ids {
        let array = array(random, function, id, &shapes[id].shape)?;
        if !shapes[id].is_output || function.accumulates(id) {
            array.view.write(&values.next().expect("the reference has an input for it"));
            read.push(array.view.data());
        }
        arrays.push(array);
    }
    code.call(&[], &Vec::from_iter(arrays.iter_mut().map(Argument::from)))?;

    let outputs = ids.iter().zip(&arrays).filter(|(id, _)| shapes[**id].is_output);
    let found = outputs
        .clone()
        .map(|(id, it)| (shapes[*id].name.clone(), npy::Array::plain(it.view.data())));
    Reference::of_expression(&dag, &read, Processor::Cpu).check(&found.collect())?;
    for (id, array) in outputs {
        array.view.fill(|| GAP);
        let is_intact = array.span().read().iter().all(|cell| *cell == GAP);
        ensure!(is_intact, "a cell outside {} changed", shapes[*id].name);
    }
    Ok(())
}

fn check(seed: u64) -> Result<()> {
    let random = &mut Rng::with_seed(seed);
    let parts = FUNCTIONS[seed as usize % FUNCTIONS.len()].split('@').map(String::from);
    let text =
        parts.reduce(|text, part| text + pick(random, &["", "strided", "fully strided"]) + &part);
    let function: Function = text.expect("it is not empty").parse()?;
    let (machine, threads) = (pick(random, &runnable_machines()), random.i64(1..=2));
    let variants = expression::by_default(&function, &Target::new(machine, threads))?;
    let code = Compiled::of_expression(&function, &variants, &Options::new(machine, threads))?;
    // A variant's bound is tried from both sides.
    let bounds = variants.iter().flat_map(|it| it.function.sizes()).map(|size| size.most);
    let mut choices = vec![0, 1, 2, 3, 7, 16, 17, 33, 70];
    choices.extend(bounds.filter(|most| *most <= 128).flat_map(|most| [most, most + 1]));
    for _ in 0..12 {
        let sizes =
            function.sizes().iter().map(|it| pick(random, &choices).clamp(it.least, it.most));
        let sizes = Vec::from_iter(sizes);
        call(random, &function, &code, &sizes).with_context(|| {
            format!(
                "seed {seed}, on {} with {threads} threads, at {sizes:?}:\n{function}",
                machine.name
            )
        })?;
    }
    Ok(())
}

#[test]
fn random_sizes_and_strides_give_the_function() {
    let faults = seeds(0..21).filter_map(|seed| compiling(|| check(seed)).err());
    let faults = Vec::from_iter(faults.map(|error| error.to_string()));
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn each_variant_gets_its_calls_and_its_own_layout_of_a_constant() {
    let text = |added: i64| {
        format!(
            "size M input X: f32[M, 11] constant W: f32[11, 21]
             P[i: M, j: 21] = sum[k: 11] X[i, k] * W[k, j]
             Y[i: M, j: 21] = P[i, j] + {added}"
        )
    };
    // What each adds to its result tells which has run.
    let parts = [
        (2, "cache_read P W once layout 1/8 0 1"),
        (5, ""),
        (1 << 31, "cache_read P W once layout 1 0"),
    ];
    let functions = [0, 1, 2].map(|number| text(number).parse::<Function>().unwrap());
    let target = Target::new(crate::host(), 1);
    let variant = |(function, (most, schedule)): (&Function, (i64, &str))| {
        Variant::new(function.within(0, 0, most, 2).unwrap(), schedule.parse().unwrap(), &target)
            .unwrap()
    };
    let code = compiling(|| {
        let variants = Vec::from_iter(functions.iter().zip(parts).map(variant));
        Compiled::of_expression(&functions[2], &variants, &Options::default())
    });
    let (code, random) = (code.unwrap(), &mut Rng::with_seed(0));
    for (rows, number) in [(1, 0), (2, 0), (3, 1), (5, 1), (6, 2), (40, 2)] {
        call(random, &functions[number], &code, &[rows]).unwrap();
    }
}
