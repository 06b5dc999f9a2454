//! Lowered functions against their meaning, in the interpreter.

mod attention;
mod contractions;
mod instructions;
mod loops;
mod steps;
mod text;
mod words;

use fastrand::Rng;
use hopt_passes::enclosure::{Enclosure, Processor};
use hopt_passes::interpret::{self, Argument, Array};
use hopt_passes::machine::MACHINES;
use hopt_passes::schedule::{Lowered, Schedule, Target, as_taken, lower_function, packing_dag};
use hopt_passes::space;
use hopt_passes::te::{self, Cells, Data, Function, Tensor};

fn small_numbers(random: &mut Rng, tensor: &Tensor) -> Data {
    let cells = (0..tensor.cells()).map(|_| random.i64(-3..=3)).collect();
    Data::new(tensor.element, &tensor.shape, Cells::Integers(cells))
}

/// Runs the kernel at these sizes, and holds its outputs against both references.
fn check(function: &Function, lowered: &Lowered, sizes: &[i64]) -> Result<(), String> {
    check_on(function, lowered, sizes, small_numbers)
}

fn check_on(
    function: &Function,
    lowered: &Lowered,
    sizes: &[i64],
    numbers: fn(&mut Rng, &Tensor) -> Data,
) -> Result<(), String> {
    let (dag, reference) = (function.at(sizes), function.reference(sizes));
    let mut random = Rng::with_seed(1);
    let inputs = reference.inputs().into_iter().map(|id| numbers(&mut random, &reference[id]));
    let inputs = Vec::from_iter(inputs);
    let array =
        |data: &Data| Argument::Buffer(Array { shape: data.shape.clone(), cells: data.floats() });
    let mut given = inputs.iter();
    let mut arguments = Vec::from_iter(sizes.iter().copied().map(Argument::Index));
    for (id, data) in dag.inputs().into_iter().zip(given.by_ref()) {
        arguments.push(match lowered.packed.iter().find(|(packed, _)| *packed == id) {
            Some((_, layout)) => {
                let packed = te::evaluate(&packing_dag(&dag[id], layout), &[data]).remove(0);
                array(&as_taken(&lowered.kernel, &dag[id], packed))
            }
            None if function.is_scalar(id) => Argument::Scalar(data.floats()[0]),
            None => array(data),
        });
    }
    let first_output = arguments.len();
    arguments.extend(dag.outputs().into_iter().map(|id| match function.accumulates(id) {
        true => array(given.next().unwrap()),
        false => Argument::Buffer(Array {
            shape: dag[id].shape.clone(),
            cells: vec![f64::NAN; dag[id].cells() as usize],
        }),
    }));
    interpret::run(&lowered.kernel, &mut arguments).map_err(|fault| fault.to_string())?;

    let inputs = Vec::from_iter(&inputs);
    let expected = te::evaluate(&reference, &inputs);
    if let Some(violation) =
        Enclosure::new(&reference, &inputs, Processor::Cpu).violation(&expected)
    {
        return Err(format!("the references differ: {violation}"));
    }
    for (found, expected) in arguments[first_output..].iter().zip(&expected) {
        if *found != array(expected) {
            return Err(format!(
                "it gives {:.600}, not {:.600}",
                format!("{found:?}"),
                format!("{:?}", array(expected))
            ));
        }
    }
    Ok(())
}

fn check_seed(seed: u64) -> Result<(), String> {
    let random = &mut Rng::with_seed(seed);
    let text = text::random_text(random);
    let function: Function = text.parse().map_err(|error| format!("{text}{error}"))?;
    assert_eq!(function.to_string().parse().as_ref(), Ok(&function));
    let (dag, machine) = (function.typical(), steps::pick(random, MACHINES));
    let target = Target::new(machine, random.i64(1..=3));
    let lower = |schedule: &Schedule| lower_function(&function, schedule, &target);
    let default = space::default_schedules(dag, &machine, target.threads).remove(0);
    let sampled = steps::sampled(random, dag, &target);
    let (written, lowered) = steps::written(random, &function, &target);
    let cases = [
        (lower(&default), default, false),
        (lower(&sampled), sampled, true),
        (Ok(lowered), written, false),
    ];
    for (lowered, schedule, is_sample) in cases {
        let case =
            format!("for {} on {} threads\n{function}\n{schedule}", machine.name, target.threads);
        let lowered = match lowered {
            // The knobs of a sketch can contradict each other.
            Err(_) if is_sample => continue,
            other => other.map_err(|refused| format!("{case}{refused}"))?,
        };
        for _ in 0..=function.sizes().len() * 2 {
            let sizes = text::random_sizes(random, &function);
            check(&function, &lowered, &sizes)
                .map_err(|fault| format!("{case}at {sizes:?}: {fault}"))?;
        }
    }
    Ok(())
}

#[test]
fn any_schedule_is_right_at_every_size() {
    assert_each_seed(0..40, check_seed);
}

/// `HOPT_SEEDS` takes the place of `seeds`.
fn assert_each_seed(seeds: std::ops::Range<u64>, check_seed: fn(u64) -> Result<(), String>) {
    let seeds = std::env::var("HOPT_SEEDS").map_or(seeds, |text| {
        let (start, end) = text.split_once("..").expect("HOPT_SEEDS is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let outcome =
        |seed| std::panic::catch_unwind(|| check_seed(seed)).unwrap_or(Err("it panics".into()));
    let fault = |seed| Some(format!("# seed {seed}, {}", outcome(seed).err()?));
    let faults = Vec::from_iter(seeds.filter_map(fault));
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
