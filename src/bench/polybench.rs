//! Ten of PolyBench's kernels as plain loops: `-hopt-all` against clang, Polly and upstream's passes.

use std::cell::OnceCell;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hopt_passes::ir::Scalar;
use hopt_passes::te::Data;
use regex_lite::{Captures, Regex};

use super::Bench;
use super::compilers::{CLANG, Routine};
use super::race::{Check, Contender, Kind, Race, Repeat, Work};
use super::report::Report;
use crate::codegen::pipeline::{Own, Step};
use crate::execute::memory::{Array, Call, Placement};
use crate::execute::{self, race};

pub const GROUP: &str = "polybench";

pub struct Kernel {
    pub name: &'static str,
    mlir: &'static str,
    /// Its name in [`C_SOURCE`].
    function: &'static str,
    /// The operations that it takes, as a sum of terms: a factor, and the sizes that multiply it.
    operations: &'static [(f64, &'static [i64])],
}

macro_rules! kernel {
    ($name:literal, $function:literal, $operations:expr) => {
        Kernel {
            name: $name,
            mlir: include_str!(concat!("../../examples/polybench/", $name, ".mlir")),
            function: $function,
            operations: $operations,
        }
    };
}

#[rustfmt::skip]
pub static KERNELS: [Kernel; 10] = [
    kernel!("gemm", "gemm", &[(2.0, &[1000, 1100, 1200])]),
    kernel!("2mm", "two_mm", &[(2.0, &[800, 900, 1100]), (2.0, &[800, 1200, 900])]),
    kernel!("3mm", "three_mm", &[(2.0, &[800, 900, 1000]), (2.0, &[900, 1100, 1200]), (2.0, &[800, 1100, 900])]),
    kernel!("syrk", "syrk", &[(1.0, &[1200, 1200, 1000])]),
    kernel!("doitgen", "doitgen", &[(2.0, &[150, 140, 160, 160])]),
    kernel!("atax", "atax", &[(4.0, &[1900, 2100])]),
    kernel!("mvt", "mvt", &[(4.0, &[2000, 2000])]),
    kernel!("covariance", "covariance", &[(1.0, &[1200, 1200, 1400])]),
    kernel!("jacobi-2d", "jacobi_2d", &[(10.0, &[500, 1300, 1300])]),
    kernel!("lu", "lu", &[(2.0 / 3.0, &[2000, 2000, 2000])]),
];

const C_SOURCE: &str = include_str!("../../examples/polybench/kernels.c");

/// Alpha and beta, for the kernels that take them.
const SCALARS: [f64; 2] = [1.5, 1.2];

/// How far a cell may be from clang's, as a share of the largest in its array.
const TOLERANCE: f64 = 1e-12;

/// No one setting of a peer suits every kernel, so it runs the fastest of these.
const CLANG_FLAGS: [&[&str]; 2] = [&[], &["-mprefer-vector-width=512"]];
const POLLY_FLAGS: [&[&str]; 2] =
    [&["-mllvm", "-polly"], &["-mllvm", "-polly", "-mllvm", "-polly-vectorizer=stripmine"]];
const AFFINE_PASSES: [&str; 3] = [
    "affine-loop-invariant-code-motion,affine-scalrep",
    "affine-loop-fusion,affine-loop-tile{tile-size=32},affine-scalrep",
    "affine-loop-invariant-code-motion,affine-super-vectorize{virtual-vector-size=16}",
];

/// A kernel at some size, and the arrays that its contenders share.
struct Instance {
    kernel: &'static Kernel,
    shrink: i64,
    arrays: Vec<Array>,
    scalars: &'static [f64],
    /// What the arrays hold before each call. A kernel that ran on its own results would overflow.
    first: Vec<Data>,
    /// What clang's code leaves in them.
    expected: OnceCell<Vec<Vec<f64>>>,
}

fn shrunk(size: i64, shrink: i64) -> i64 {
    (size / shrink).max(3)
}

/// Each number of three digits or more in the kernels' text is a size.
fn resized(text: &str, shrink: i64) -> String {
    let size = |found: &Captures<'_>| shrunk(found[0].parse().expect("digits"), shrink).to_string();
    Regex::new("[0-9]{3,}").expect("a valid pattern").replace_all(text, size).into()
}

impl Instance {
    fn new(kernel: &'static Kernel, shrink: i64) -> Result<Instance> {
        let text = resized(kernel.mlir, shrink);
        let signature = text.split_once(") {").context("it has no function")?.0;
        let (mut arrays, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
        for found in Regex::new("memref<([0-9x]+)xf64>")?.captures_iter(signature) {
            let sizes: Vec<i64> = found[1].split('x').map(str::parse).collect::<Result<_, _>>()?;
            let array = Array::dense(Scalar::F64, &sizes, Placement::staggered(arrays.len()))?;
            // A heavy diagonal lets a square matrix be factored without pivoting.
            let side = if sizes == [sizes[0]; 2] { sizes[0] } else { 0 };
            let mut diagonal = (0..=side).map(|at| if at == 0 { side } else { 0 }).cycle();
            array.view.fill(|| random.f64() - 0.5 + diagonal.next().unwrap_or(0) as f64);
            arrays.push(array);
        }
        let first = arrays.iter().map(|array| array.view.data()).collect();
        let scalars = &SCALARS[..signature.matches(": f64").count()];
        Ok(Instance { kernel, shrink, arrays, scalars, first, expected: OnceCell::new() })
    }

    fn restore(&self) {
        self.arrays.iter().zip(&self.first).for_each(|(array, first)| array.view.write(first));
    }

    fn results(&self) -> Vec<Vec<f64>> {
        self.arrays.iter().map(|array| array.view.read()).collect()
    }

    fn wrong_cells(&self) -> usize {
        let expected = self.expected.get().expect("clang's code has run");
        self.results().iter().zip(expected).map(|(a, b)| differences(a, b)).sum()
    }

    fn compile_c(&self, bench: &Bench<'_>, flags: &[&str]) -> Result<Repeat<'_>> {
        let (source, function) = (&resized(C_SOURCE, self.shrink), self.kernel.function);
        let routine = Routine { source, function, arrays: &self.arrays, scalars: self.scalars };
        routine.compile(bench, CLANG, flags)?.context("this group needs clang")
    }

    fn compile_mlir(&self, bench: &Bench<'_>, text: &str, steps: &[Step]) -> Result<Repeat<'_>> {
        let text = resized(text, self.shrink);
        let program = execute::compile(&text, "main", steps, &bench.options, Vec::new())?;
        let scalars = Vec::from_iter(self.scalars.iter().map(|scalar| scalar.to_bits()));
        Ok(Box::new(move |calls| {
            let call = Call::new(&program, &self.arrays, &scalars).expect("it takes these arrays");
            (0..calls).for_each(|_| _ = call.run());
        }))
    }

    /// LLVM may reorder the sums after these passes, as clang may.
    fn compile_upstream(&self, bench: &Bench<'_>, passes: &str) -> Result<Repeat<'_>> {
        let arithmetic = Regex::new(r"(arith\.[a-z]{3}f .*) :")?;
        let text = arithmetic.replace_all(self.kernel.mlir, "$1 fastmath<fast> :");
        let steps = Step::from_pipeline(&format!("builtin.module(func.func({passes}))"));
        self.compile_mlir(bench, &text, &steps.map_err(anyhow::Error::msg)?)
    }

    fn contenders(&self, bench: &Bench<'_>) -> Result<Vec<Contender<'_>>> {
        let enter = |name: &str, kind, compile_seconds, ways| Contender {
            name: name.into(),
            kind,
            work: self,
            compile_seconds,
            ways,
        };
        let started = Instant::now();
        let ours = self.compile_mlir(bench, self.kernel.mlir, &[Step::Own(Own::All)])?;
        let mut all =
            vec![enter("hopt", Kind::Hopt, Some(started.elapsed().as_secs_f64()), vec![ours])];

        let each_of = |flags: &[&[&str]]| {
            flags.iter().map(|flags| self.compile_c(bench, flags)).collect::<Result<Vec<_>>>()
        };
        let has_wide_vectors = bench.machine().isa.vector_bytes() == 64;
        let clang = each_of(&CLANG_FLAGS[..1 + usize::from(has_wide_vectors)])?;
        clang[0](1);
        self.expected.get_or_init(|| self.results());
        all.push(enter("clang -O3", Kind::Baseline, None, clang));

        match each_of(&POLLY_FLAGS) {
            Ok(ways) => all.push(enter("Polly", Kind::Other, None, ways)),
            Err(_) => bench.options.reporter.warn("Polly is left out, since clang cannot load it"),
        }
        let upstream = AFFINE_PASSES.iter().map(|passes| self.compile_upstream(bench, passes));
        let mut upstream = upstream.collect::<Result<Vec<_>>>()?;
        // Its vectorizer runs whole vectors past the end of a loop, as at the edge of a triangle.
        upstream.retain(|way| {
            self.restore();
            way(1);
            self.wrong_cells() == 0
        });
        ensure!(!upstream.is_empty(), "each pipeline of upstream's differs from clang");
        all.push(enter("affine passes", Kind::Other, None, upstream));
        Ok(all)
    }
}

impl Work for Instance {
    fn name(&self) -> String {
        self.kernel.name.into()
    }

    fn element(&self) -> Scalar {
        Scalar::F64
    }

    fn operations(&self) -> f64 {
        let term = |(factor, sizes): &(f64, &[i64])| {
            factor * sizes.iter().map(|size| shrunk(*size, self.shrink) as f64).product::<f64>()
        };
        self.kernel.operations.iter().map(term).sum()
    }

    fn prepare_check(&self) -> Check<'_> {
        Box::new(|name, call| {
            let seconds = call()?;
            let wrong = self.wrong_cells();
            ensure!(wrong == 0, "{name} differs from clang in {wrong} cells");
            Ok(seconds)
        })
    }

    fn timed<'a>(&'a self, way: &'a Repeat<'a>) -> race::Repeat<'a> {
        let once = move |_| {
            self.restore();
            let started = Instant::now();
            way(1);
            started.elapsed().as_secs_f64()
        };
        Box::new(move |calls| Ok((0..calls).map(once).sum()))
    }
}

fn differences(found: &[f64], expected: &[f64]) -> usize {
    let allowed = TOLERANCE * expected.iter().fold(0.0, |most, cell| cell.abs().max(most));
    let agree = found.iter().zip(expected).filter(|(a, b)| (*a - *b).abs() <= allowed);
    expected.len() - agree.count()
}

/// Each size is PolyBench's LARGE one, divided by `shrink`.
pub fn run(bench: &Bench<'_>, kernels: &[&'static Kernel], shrink: i64) -> Result<Report> {
    let mut report = Report::new(bench);
    for (at, kernel) in kernels.iter().enumerate() {
        let title = format!("[{}/{}] {}", at + 1, kernels.len(), kernel.name);
        (bench.progress)(&format!("{title}: compiling"));
        let instance = Instance::new(kernel, shrink)?;
        let contenders = instance.contenders(bench).with_context(|| title.clone())?;
        report.add(bench, GROUP, &Race { title, contenders })?;
    }
    report.summarize();
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_differs_if_it_is_off_by_more_than_rounding_or_is_not_a_number() {
        let expected = [2000.0, 1e-4, -1.0];
        assert_eq!(differences(&[2000.0 + 1e-12, 1e-4, -1.0], &expected), 0);
        assert_eq!(differences(&[2000.0, 1.001e-4, f64::NAN], &expected), 2);
    }
}
