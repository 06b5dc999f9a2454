//! Random sequences of primitives on random nests.

use std::collections::BTreeMap;

use fastrand::Rng;
use hopt_passes::Refusal;
use hopt_passes::analysis::{Digit, Layout};
use hopt_passes::interpret::Argument;
use hopt_passes::ir::{Affine, BufferId, Kernel, Marks, Var, count, loops};
use hopt_passes::primitives::*;

use crate::nests::{MAX_SYMBOL, X, Z, pick, random_kernel};

type Rewrite = fn(&mut Kernel, Var, &mut Rng) -> Result<(), Refusal>;

fn always(kernel: &mut Kernel, rewrite: fn(&mut Kernel)) -> Result<(), Refusal> {
    rewrite(kernel);
    Ok(())
}

fn copies(random: &mut Rng) -> Copies {
    pick(random, &[Copies::InSequence, Copies::Jammed])
}

fn region(kernel: &Kernel, var: Var, random: &mut Rng) -> Region {
    let mut anchors: Vec<Var> =
        kernel.enclosing_loops(&kernel.place(var)).iter().map(|each| each.var).collect();
    anchors.push(var);
    let anchor = pick(random, &anchors);
    pick(random, &[Region::Loop(anchor), Region::BlockOf(anchor)])
}

fn random_schedule(kernel: &mut Kernel, var: Var, random: &mut Rng) -> Result<(), Refusal> {
    let vars: Vec<Var> =
        perfect_nest(kernel, var, random.usize(1..=3)).iter().map(|each| each.var).collect();
    let mut time: Vec<Affine> =
        vars.iter().map(|var| *var * pick(random, &[1, 1, 1, -1])).collect();
    random.shuffle(&mut time);
    if random.u8(..4) == 0 {
        time[0] = &time[0] + pick(random, &vars);
    }
    for _ in 0..random.u8(..3) {
        time.insert(0, Affine::from(pick(random, &vars)).floor_div(random.i64(2..6)));
    }
    let schedule: Vec<Dimension> =
        time.into_iter().map(|time| Dimension { time, marks: Marks::default() }).collect();
    reschedule(kernel, var, vars.len(), &schedule)
}

fn random_packing(
    kernel: &mut Kernel,
    var: Var,
    random: &mut Rng,
    is_fused: bool,
) -> Result<BufferId, Refusal> {
    let source = BufferId(random.usize(..kernel.buffers.len()));
    let rank = kernel.buffer(source).shape.len();
    let [layout, traversal] = [(); 2].map(|()| {
        let mut digits: Vec<Digit> = (0..rank).map(|axis| Digit { axis, stride: 1 }).collect();
        digits.extend(
            random.bool().then(|| Digit { axis: random.usize(..rank), stride: random.i64(2..6) }),
        );
        random.shuffle(&mut digits);
        Layout(digits)
    });
    let fill = if is_fused { Fill::FirstIteration } else { Fill::Before(&traversal) };
    pack(kernel, var, &Staging { source, layout: &layout, fill, max_bytes: 1 << 20 })
        .map(|packed| packed.buffer)
}

fn random_call(kernel: &mut Kernel, var: Var, random: &mut Rng) -> Result<(), Refusal> {
    let mut inner =
        Vec::from_iter(perfect_nest(kernel, var, 3).iter().skip(1).map(|each| each.var));
    inner.resize(2, var);
    random.shuffle(&mut inner);
    let mut call = |row, column| {
        tensorize(
            kernel,
            &MicroKernel { callee: "routine", depth: var, row, column, left: X, right: Z },
        )
    };
    call(inner[0], inner[1]).or_else(|_| call(inner[1], inner[0]))
}

/// Accesses lie side by side only after three other rewrites, which are undone unless this one acts.
fn random_interleaving(kernel: &mut Kernel, var: Var, random: &mut Rng) -> Result<(), Refusal> {
    let mut trial = kernel.clone();
    vectorize(&mut trial, var, pick(random, &[2, 4, 8]), Tail::Peel)?;
    let inner = Vec::from_iter(loops(&trial.get(var).body).iter().rev().map(|each| each.var));
    inner.into_iter().try_for_each(|inner| unroll_fully(&mut trial, inner, Copies::InSequence))?;
    simplify(&mut trial);
    if interleave(&mut trial) {
        *kernel = trial;
    }
    Ok(())
}

const REWRITES: &[(&str, Rewrite)] = &[
    ("reschedule", random_schedule),
    ("interchange", |kernel, var, _| interchange(kernel, var)),
    ("distribute", |kernel, var, _| distribute(kernel, var)),
    ("peel", |kernel, var, random| peel(kernel, var, random.i64(2..5)).map(drop)),
    ("unroll", |kernel, var, random| unroll(kernel, var, random.i64(2..5), copies(random))),
    ("unroll_fully", |kernel, var, random| unroll_fully(kernel, var, copies(random))),
    ("vectorize", |kernel, var, random| {
        vectorize(kernel, var, pick(random, &[2, 4, 8]), pick(random, &[Tail::Mask, Tail::Peel]))
            .map(drop)
    }),
    ("pack", |kernel, var, random| random_packing(kernel, var, random, false).map(drop)),
    ("pack fused", |kernel, var, random| random_packing(kernel, var, random, true).map(drop)),
    ("unpack", |kernel, _, _| unpack(kernel, BufferId(kernel.buffers.len() - 1))),
    ("promote", |kernel, var, random| {
        promote(kernel, &[var], pick(random, &[Start::Identity, Start::Memory]), random.usize(1..9))
            .map(drop)
    }),
    // Only a promotion leaves a loop with something to demote.
    ("demote", |kernel, var, random| {
        promote(kernel, &[var], pick(random, &[Start::Identity, Start::Memory]), 1)?;
        demote(kernel, var, pick(random, &[Home::Destination, Home::Anywhere]));
        Ok(())
    }),
    ("parallelize", |kernel, var, random| parallelize(kernel, var, random.i64(2..4)).map(drop)),
    ("retile", |kernel, var, random| {
        let inner = loops(&kernel.get(var).body).first().map_or(var, |inner| inner.var);
        retile(kernel, var, inner, random.i64(2..6))
    }),
    ("version_by_trips", |kernel, var, random| {
        let counts = trip_counts(kernel, var, 16).unwrap_or_default();
        let region = region(kernel, var, random);
        version_by_trips(kernel, var, region, &counts[..random.usize(..=counts.len().min(3))])
    }),
    ("version_by_lower_bound", |kernel, var, random| {
        version_by_lower_bound(kernel, var, region(kernel, var, random))
    }),
    ("partition", |kernel, var, _| partition(kernel, var).map(drop)),
    ("tensorize", random_call),
    ("interleave", random_interleaving),
    ("simplify", |kernel, _, _| always(kernel, simplify)),
    ("hoist_invariants", |kernel, _, _| always(kernel, hoist_invariants)),
    ("remove_repeats", |kernel, _, _| always(kernel, remove_repeats)),
    ("forward_stores", |kernel, _, _| always(kernel, forward_stores)),
    ("narrow_masked_writes", |kernel, _, _| always(kernel, narrow_masked_writes)),
];

/// A cell of the local buffer that was never written is NaN, which would not equal itself.
fn comparable(mut arguments: Vec<Argument>) -> Vec<Argument> {
    for argument in &mut arguments {
        let Argument::Buffer(array) = argument else { continue };
        array.cells.iter_mut().filter(|cell| cell.is_nan()).for_each(|cell| *cell = f64::MAX);
    }
    arguments
}

#[test]
fn primitives_keep_the_result_or_refuse_and_change_nothing() {
    let mut acted: BTreeMap<&str, usize> = REWRITES.iter().map(|(name, _)| (*name, 0)).collect();
    let (seeds, mut faults) = (crate::seeds(0..1500), Vec::new());
    for seed in seeds.clone() {
        let random = &mut Rng::with_seed(seed);
        let mut kernel = random_kernel(random);
        let symbols = [0, random.i64(1..MAX_SYMBOL), MAX_SYMBOL];
        let outcomes = |kernel: &Kernel| {
            symbols.map(|symbol| {
                crate::results(kernel, |_, _| symbol)
                    .map(comparable)
                    .map_err(|fault| fault.to_string())
            })
        };
        let (expected, mut applied) = (outcomes(&kernel), Vec::new());
        assert!(expected.iter().all(Result::is_ok), "seed {seed}");
        for turn in 0..14 {
            let vars = kernel.loops_where(|_| true);
            if vars.is_empty() || count(&kernel.body, |_| true) > 200 {
                break;
            }
            let (mut row, mut var) = (pick(random, REWRITES), pick(random, &vars));
            // Almost any other rewrite would take away the form that these need.
            if turn < 2 && random.bool() {
                let choosy = pick(random, &["tensorize", "interleave", "parallelize"]);
                row = *REWRITES.iter().find(|(name, _)| *name == choosy).unwrap();
                var = vars[0];
            }
            let ((name, rewrite), before) = (row, kernel.body.clone());
            let outcome = rewrite(&mut kernel, var, random);
            if kernel.body != before {
                applied.push(name);
                let found = outcomes(&kernel);
                if outcome.is_err() || found != expected {
                    faults.push(format!(
                        "seed {seed}: {applied:?} gave {outcome:?} and {:?}",
                        found.map(Result::err)
                    ));
                    break;
                }
                *acted.get_mut(name).unwrap() += 1;
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(seeds.count() < 1000 || acted.values().all(|times| *times > 0), "{acted:?}");
}
