//! Random nests that a user might have written, against their own unoptimized code.
//!
//! With `--strict-loops` the numbers are any, and the results must have the same bits. Without it
//! they are small and whole, so that sums are exact in any order.

mod arrays;
mod loops;
mod text;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use fastrand::Rng;
use hopt_passes::ir::Scalar;
use hopt_passes::machine::MACHINES;

use super::expressions::pick;
use crate::codegen::pipeline::{self, Own, Step};
use crate::codegen::{self, llvm, target};
use crate::execute::jit::Program;
use crate::execute::memory::{Array, Call, Placement};
use crate::mlir::source::Source;
use crate::mlir::{Module, OpExt, nests};
use text::Function;

fn one_in(random: &mut Rng, odds: u32) -> bool {
    random.u32(..odds) == 0
}

/// How often each thing happened that the test is meant to cover.
#[derive(Debug, Default)]
struct Tally(BTreeMap<&'static str, usize>);

impl Tally {
    fn add(&mut self, what: &'static str, count: usize) {
        *self.0.entry(what).or_default() += count;
    }

    fn add_changes(&mut self, module: &Module) {
        let all = module.root().descendants();
        let originals = all.iter().filter(|op| op.get(nests::IS_ORIGINAL).is_some());
        let moved = originals.flat_map(|function| nests::runs_in(*function)).flatten();
        self.add("nests changed", moved.count());
        for (what, kind) in [
            ("functions with a packed buffer", "memref.alloc"),
            ("functions with vectors", "affine.vector_load"),
            ("functions with threads", "affine.parallel"),
        ] {
            self.add(what, all.iter().any(|op| op.is(kind)).into());
        }
    }
}

struct Case {
    function: Function,
    passes: Vec<Own>,
    /// Whether the module is printed and parsed again after each pass.
    is_piped: bool,
    options: codegen::Options,
}

/// Where the operands of one call lie.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Memory {
    /// Each is between unreadable pages.
    Apart,
    /// They are in one array, and some start where another does, inside it, or at its end.
    Shared,
}

impl Case {
    fn random(random: &mut Rng) -> Case {
        let mut passes = vec![Own::Copy, Own::Vect, Own::Unroll, Own::Scalrep];
        passes.retain(|_| !one_in(random, 4));
        passes.extend([Own::Prefetch, Own::Parallel].into_iter().filter(|_| random.bool()));
        match random.u8(..5) {
            0 | 1 => passes = vec![Own::All],
            2 | 3 => random.shuffle(&mut passes),
            _ => {}
        }
        let (has_strict_loops, is_large) = (random.bool(), one_in(random, 6));
        let mut cpu = random.bool().then(|| pick(random, MACHINES));
        // Prefetches are for operands that L2 does not hold.
        if let Some(cpu) = cpu.as_mut().filter(|_| one_in(random, 3)) {
            cpu.caches[1].bytes = cpu.caches[0].bytes;
        }
        let threads = if is_large { pick(random, &[1, 2, 3]) } else { 1 };
        Case {
            function: text::function(random, has_strict_loops, is_large),
            passes,
            is_piped: one_in(random, 4),
            options: codegen::Options { cpu, threads, has_strict_loops, ..Default::default() },
        }
    }

    fn parse(&self, text: String) -> Result<Module> {
        Ok(Source { name: "nests".into(), text }.parse(&self.options.reporter)?)
    }

    /// LLVM can make the host's code of vectors that were meant for any CPU.
    fn load(&self, mut module: Module, level: u8) -> Result<Program> {
        let cpu = self.options.cpu.filter(|cpu| target::check_runnable(cpu).is_ok());
        let cpu = cpu.unwrap_or_else(target::host);
        let options = codegen::Options { cpu: Some(cpu), ..self.options.clone() };
        pipeline::run(&mut module, &Step::Own(Own::Lower), &options)?;
        Program::compile(&module, &["nests"], &llvm::Options { level, ..llvm::Options::new(cpu) })
    }

    fn check(&self, random: &mut Rng, tally: &mut Tally) -> Result<()> {
        let plain = self.load(self.parse(self.function.text.clone())?, 0)?;
        let mut module = self.parse(self.function.text.clone())?;
        for own in &self.passes {
            pipeline::run(&mut module, &Step::Own(*own), &self.options)?;
            if self.is_piped {
                module = self.parse(module.print(false, false, false))?;
            }
        }
        tally.add("nests", self.function.nests);
        tally.add_changes(&module);
        let changed = self.load(module, pick(random, &[0, 1, 3]))?;

        let most = self.function.most;
        let apart = [most, random.i64(2..most), random.i64(0..2)].map(|n| (n, Memory::Apart));
        let shared = [(); 5].map(|()| (random.i64(2..=most), Memory::Shared));
        for (n, memory) in apart.into_iter().chain(shared) {
            let seed = random.u64(..);
            let run = |program| self.run(program, n, memory, &mut Rng::with_seed(seed));
            let (expected, found) = (run(&plain)?, run(&changed)?);
            tally.add("calls", 1);
            if !self.is_exact(&expected) {
                continue;
            }
            tally.add("calls compared", 1);
            if let Some(at) = expected.iter().zip(&found).position(|(a, b)| !self.agree(*a, *b)) {
                bail!("n = {n}, {memory:?}: cell {at} is {:?}, not {:?}", found[at], expected[at]);
            }
        }
        Ok(())
    }

    /// Whether reordering cannot have rounded anything, by a wide margin.
    fn is_exact(&self, cells: &[f64]) -> bool {
        let bits = match self.function.element {
            _ if self.options.has_strict_loops => return true,
            Scalar::F64 => 40,
            Scalar::F32 => 17,
            _ => return true,
        };
        cells.iter().all(|cell| cell.abs() < 2_f64.powi(bits))
    }

    fn agree(&self, a: f64, b: f64) -> bool {
        match self.options.has_strict_loops {
            true => a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan(),
            false => a == b,
        }
    }

    /// Returns the function's result, and then every cell of the memory that it was given.
    fn run(&self, program: &Program, n: i64, memory: Memory, random: &mut Rng) -> Result<Vec<f64>> {
        let Function { element, ref operands, most, .. } = self.function;
        let mut shapes = Vec::from_iter(operands.iter().map(|operand| operand.shape(n, most)));
        let (lengths, places) = match memory {
            Memory::Apart => {
                let lengths = Vec::from_iter(shapes.iter().map(arrays::Shape::span));
                (lengths, Vec::from_iter((0..shapes.len()).map(|array| (array, 0))))
            }
            Memory::Shared => {
                for (operand, shape) in operands.iter().zip(&mut shapes) {
                    if one_in(random, 3) {
                        operand.fold_rows(shape, random.i64(0..4));
                    }
                }
                let spans = Vec::from_iter(shapes.iter().map(arrays::Shape::span));
                let starts = overlapping_starts(random, &spans);
                let end = starts.iter().zip(&spans).map(|(start, span)| start + span).max();
                (Vec::from_iter(end), starts.into_iter().map(|start| (0, start)).collect())
            }
        };
        let mut arrays = Vec::new();
        for length in lengths {
            let placement = pick(random, &[Placement::Start, Placement::End]);
            arrays.push(Array::dense(element, &[length], placement)?);
            arrays[arrays.len() - 1].view.fill(|| self.number(random));
        }
        let mut words = Vec::new();
        for (shape, (array, start)) in shapes.iter().zip(places) {
            let address = arrays[array].view.start() as u64 + (start * element.bytes()) as u64;
            words.extend([address, address, 0]);
            words.extend(shape.sizes.iter().chain(&shape.strides).map(|extent| *extent as u64));
        }
        let alpha = Array::dense(element, &[], Placement::Start)?;
        alpha.view.fill(|| self.number(random));
        words.extend([n as u64, alpha.view.bits()]);
        let bits = Call::new(program, &[], &words)?.run();
        let result = match element {
            Scalar::F64 => f64::from_bits(bits),
            Scalar::F32 => f32::from_bits(bits as u32).into(),
            _ => (bits as i32).into(),
        };
        Ok([result].into_iter().chain(arrays.iter().flat_map(|it| it.view.read())).collect())
    }

    fn number(&self, random: &mut Rng) -> f64 {
        match self.function.element {
            Scalar::I32 => random.i8(..).into(),
            _ if !self.options.has_strict_loops => random.i8(-2..=2).into(),
            _ if one_in(random, 16) => pick(random, &[0.0, -0.0]),
            _ => random.f64() * 2.0 - 1.0,
        }
    }
}

/// The spans lie end to end, but for one or two that are moved onto another.
fn overlapping_starts(random: &mut Rng, spans: &[i64]) -> Vec<i64> {
    let mut starts = Vec::from_iter((0..spans.len()).map(|at| spans[..at].iter().sum::<i64>()));
    for _ in 0..random.u8(1..=2) {
        let (moved, onto) = (random.usize(..spans.len()), random.usize(..spans.len()));
        let choices = [0, 1, random.i64(0..spans[onto]), spans[onto] - 1];
        starts[moved] = starts[onto] + pick(random, &choices);
    }
    starts
}

#[test]
fn random_nests_match_their_own_unoptimized_code() {
    let (seeds, mut tally, mut faults) = (super::seeds(0..150), Tally::default(), Vec::new());
    for seed in seeds.clone() {
        let random = &mut Rng::with_seed(seed);
        let case = Case::random(random);
        let describe = || {
            let codegen::Options { cpu, threads, has_strict_loops, .. } = case.options;
            eprintln!(
                "{}{:?}, piped: {}, strict: {has_strict_loops}, {:?} with {threads} threads",
                case.function.text,
                case.passes,
                case.is_piped,
                cpu.map(|cpu| cpu.name)
            );
        };
        if std::env::var_os("HOPT_SHOW").is_some() {
            describe();
        }
        // A crash leaves this as the last line.
        eprint!("seed {seed}");
        let started = std::time::Instant::now();
        let outcome = case.check(random, &mut tally);
        eprintln!(": {:.2} s", started.elapsed().as_secs_f64());
        if let Err(error) = outcome {
            describe();
            faults.push(format!("seed {seed}: {error:#}"));
        }
    }
    eprintln!("{:?}", tally.0);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    if seeds.count() >= 150 {
        let Tally(counts) = tally;
        assert!(counts["nests changed"] * 2 > counts["nests"], "{counts:?}");
        assert!(counts["calls compared"] * 10 > counts["calls"] * 9, "{counts:?}");
        assert!(counts.values().all(|count| *count > 0), "{counts:?}");
    }
}
