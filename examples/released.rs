//! A program written against release 0.1.0, which uses all that the `hopt` crate exported then.
//! It must go on compiling and passing as it is, so it is never edited.
//!
//! It builds each struct from all its fields, and matches each enum without a wildcard, wherever
//! that release allowed it.

#![allow(deprecated)]

use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use half::{bf16, f16};
use hopt::schedule::{self, Blis, Cache, Level, Location, Lowered, Nest, Nests, Placement};
use hopt::schedule::{Refused, Routine, Schedule, State, Step, Target};
use hopt::space::{self, Config, Estimate, Knob, Outcome, Rule, Sketch, Template};
use hopt::te::{self, Cells, Compute, Dag, Data, Definition, Expr, Tensor, TensorId, TextError};
use hopt::tune::{self, Budget, Job, Log, LogFile, Measurement, Progress, Record, Request};
use hopt::tune::{Runner, Settings, Status, Strategy, Summary, WorkerProcess, Workload};
use hopt::{Element, Error, Input, Kernel, Layout, Machine, Matmul, Operator, Output};
use hopt::{Reduction, Scalar, Unary};
use ndarray::{Array2, array};
use serde::{Serialize, de::DeserializeOwned};

macro_rules! implement {
    ($($($ty:ty),+ => [$($bounds:tt)+];)+) => {$({
        fn check<T: $($bounds)+>() {}
        $(check::<$ty>();)+
    })+};
}

fn traits() {
    implement! {
        f64, f32, f16, bf16, i8, i32 => [Element];
        Scalar, Unary, Reduction, TensorId => [Copy + Debug + Eq + Hash];
        Layout, Machine, Location, Status, Strategy => [Copy + Debug + Eq];
        Budget, Settings => [Copy + Debug];
        Target<'static> => [Copy + Send + Sync];
        TensorId => [Ord];
        Tensor, Definition, Compute, Dag, Expr, Data => [Clone + Debug + Eq + Hash];
        Cells, Schedule, Step, Placement, Knob, Template, Record, Workload => [Clone + Debug + PartialEq];
        Matmul<f32>, Level, Nest, Cache, State, Estimate, Log, Job, Measurement => [Clone + Debug];
        Error, TextError => [std::error::Error + Clone + Eq];
        Refused => [std::error::Error + Clone];
        Kernel<f32> => [Debug];
        Sketch => [Clone];
        Layout, Dag, Schedule, Template, Status, Strategy, Record, Log, LogFile => [Default];
        Dag, Schedule, Template => [Display + FromStr<Err = TextError>];
        Step => [Display + FromStr<Err = String>];
        Scalar => [Display];
        Status, Record, Job, Measurement => [Serialize + DeserializeOwned];
        Strategy => [clap::ValueEnum];
        Kernel<f32>, Operator, Error, Refused, Nests, Sketch, Request, Summary => [Send + Sync];
        Lowered, LogFile, WorkerProcess => [Send];
        Matmul<f32>, Dag, Schedule, State, Template, Log => [Send + Sync + UnwindSafe + RefUnwindSafe];
    }
}

fn haswell() -> Machine {
    Machine::named("haswell").unwrap()
}

fn machines() {
    let Machine { name, isa, fma_latency, fma_ports, caches } = haswell();
    assert_eq!(Machine { name, isa, fma_latency, fma_ports, caches }, Machine::closest(name, isa));
    assert_eq!((isa.name(), isa.vector_bytes(), isa.registers()), ("AVX2", 32, 16));
    assert!(isa.includes(isa) && !isa.has_mask_registers() && isa.features().contains("+avx2"));
    assert_eq!(isa.triple(), "x86_64-unknown-linux-gnu");
    assert_eq!(isa.blis_tile(Scalar::F64), Some([6, 8]));
    let [first, _, _] = caches;
    assert_eq!(first.way_bytes() * first.ways, first.bytes);
    assert_eq!(haswell().lanes(Scalar::F32), 8);
    assert!(Machine::named(hopt::host().name).is_some());
}

fn numbers() {
    let scalars: [Scalar; 8] = Scalar::ALL;
    for scalar in scalars {
        let (name, bytes, is_float) = match scalar {
            Scalar::F16 => ("f16", 2, true),
            Scalar::BF16 => ("bf16", 2, true),
            Scalar::F32 => ("f32", 4, true),
            Scalar::F64 => ("f64", 8, true),
            Scalar::I8 => ("i8", 1, false),
            Scalar::I16 => ("i16", 2, false),
            Scalar::I32 => ("i32", 4, false),
            Scalar::I64 => ("i64", 8, false),
        };
        assert_eq!((scalar.name(), scalar.bytes(), scalar.is_float()), (name, bytes, is_float));
        assert_eq!(Scalar::from_name(name), Some(scalar));
    }
    let [narrowest, _, _, _, byte, _] = Scalar::FACTORS;
    assert_eq!((narrowest.arithmetic(), byte.accumulator()), (Scalar::F32, Scalar::I32));
    assert_eq!(byte.limits(), (-128.0, 127.0));

    let functions: [Unary; 10] = Unary::ALL;
    for function in functions {
        let (name, x, y) = match function {
            Unary::Abs => ("abs", -2.0, 2.0),
            Unary::Floor => ("floor", 1.5, 1.0),
            Unary::Ceil => ("ceil", 1.5, 2.0),
            Unary::Sqrt => ("sqrt", 9.0, 3.0),
            Unary::Exp => ("exp", 0.0, 1.0),
            Unary::Log => ("log", 1.0, 0.0),
            Unary::Tanh => ("tanh", 100.0, 1.0),
            Unary::Erf => ("erf", -100.0, -1.0),
            Unary::Sin => ("sin", 0.0, 0.0),
            Unary::Cos => ("cos", 0.0, 1.0),
        };
        assert_eq!((function.name(), function.apply(x)), (name, y));
    }
    let reductions: [Reduction; 4] = Reduction::ALL;
    for kind in reductions {
        let (name, of_two_and_three) = match kind {
            Reduction::Add => ("sum", 5.0),
            Reduction::Max => ("max", 3.0),
            Reduction::Min => ("min", 2.0),
            Reduction::Mul => ("product", 6.0),
        };
        assert_eq!((kind.name(), kind.binary().apply(2.0, 3.0)), (name, of_two_and_three));
        assert_eq!(kind.binary().apply(kind.identity(Scalar::F32).get(), 7.0), 7.0);
    }
}

fn multiply<'a, T: Element>(
    kernel: &Kernel<T>,
    a: impl Input<'a, T>,
    b: impl Input<'a, T>,
    c: impl Output<'a, T::Sum>,
) -> Result<(), Error> {
    kernel.run(a, b, c)
}

fn products() -> Result<(), Error> {
    let turned = |layout| match layout {
        Layout::RowMajor => Layout::ColumnMajor,
        Layout::ColumnMajor => Layout::RowMajor,
    };
    let kernel = Matmul::<f64>::new(0, 2, 3)
        .any_rows()
        .layouts(Layout::default(), turned(Layout::default()), Layout::RowMajor)
        .alpha(2.0)
        .beta(3.0)
        .threads(1)
        .register_tile(2, 2)
        .compile()?;
    let (a, b) = (array![[1.0, 2.0, 3.0]], array![[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]]);
    let mut c = Array2::ones((1, 2));
    multiply(&kernel, &a, b.view(), &mut c)?;
    multiply(&kernel, a.view(), &b, c.view_mut())?;
    assert_eq!(c, array![[41.0, 25.0]]);
    let wrong = Error::Shape { operand: 'B', expected: [3, 2], found: [2, 3] };
    assert_eq!(kernel.run(&a, b.t(), &mut c), Err(wrong));

    let kernel = Matmul::<i8>::new(1, 1, 2).compile()?;
    let (bytes, mut sums) = (Vec::from([100, 100]), Vec::from([0]));
    kernel.run(&[1, 2], &bytes, &mut sums)?;
    kernel.run(&bytes[..], &[1, 0], &mut sums[..])?;
    assert_eq!(sums, [400]);
    let short = Error::Length { operand: 'A', expected: 2, found: 1 };
    assert_eq!(kernel.run(&[1], &bytes, &mut [0]), Err(short));
    assert!(matches!(Matmul::<f16>::new(usize::MAX, 1, 1).compile(), Err(Error::Compile(_))));
    Ok(())
}

const DENSE: &str = "input A: f32[12, 20]
constant B: f32[20, 32]
C[i: 12, j: 32] = sum[k: 20] A[i, k] * B[k, j]
output D[i: 12, j: 32] = max(C[i, j], 0)
";

fn dense() -> Dag {
    let mut dag = Dag::default();
    let a = dag.input("A", Scalar::F32, &[12, 20]);
    let b = dag.constant("B", Scalar::F32, &[20, 32]);
    let axes = [("i", 12), ("j", 32)];
    let c = dag
        .reduce("C", axes, Reduction::Add, [("k", 20)], |[i, j], [k]| a.at([i, k]) * b.at([k, j]));
    let d = dag.compute("D", axes, |[i, j]| c.at([i, j]).max(0.0));
    dag.output(d);
    dag
}

fn counting(tensor: &Tensor) -> Data {
    let cells = (0..tensor.cells()).map(|at| at % 7 - 3).collect();
    Data::new(tensor.element, &tensor.shape, Cells::Integers(cells))
}

fn tensors() {
    let mut dag = dense();
    assert_eq!((DENSE.parse(), dag.to_string().parse()), (Ok(dense()), Ok(dense())));
    let TextError { line, column, message } = "\ninput".parse::<Dag>().unwrap_err();
    assert!(TextError { line, column, message }.to_string().starts_with("2:"));
    let limits: (usize, usize, i64) = (te::MAX_TENSORS, te::MAX_RANK, te::MAX_CELLS);
    let version: u32 = te::FORMAT_VERSION;
    assert!(limits.0 >= 256 && limits.1 >= 16 && limits.2 >= 1 << 31 && version >= 1);

    let Dag { tensors } = dag.clone();
    let rebuilt = |Tensor { name, element, shape, definition, is_output }| {
        let definition = match definition {
            Definition::Input => Definition::Input,
            Definition::Constant => Definition::Constant,
            Definition::Computed(Compute { axes, reduction, body }) => {
                Definition::Computed(Compute { axes, reduction, body })
            }
        };
        Tensor { name, element, shape, definition, is_output }
    };
    assert_eq!(Dag { tensors: tensors.into_iter().map(rebuilt).collect() }, dag);

    let [a, b, c, d] = [0, 1, 2, 3].map(TensorId);
    assert_eq!((dag.inputs(), dag.outputs(), dag.named("C")), (vec![a, b], vec![d], Some(c)));
    assert_eq!((dag.ids().next_back(), dag.fresh_name("C")), (Some(d), "C2".into()));
    assert_eq!((dag.operations(), dag.check()), (12.0 * 32.0 * 41.0, Ok(())));
    let sum = &dag[c];
    assert_eq!((sum.reduction(), sum.extents()), (Some(Reduction::Add), vec![12, 32, 20]));
    assert_eq!((sum.cells(), sum.bytes(), sum.points()), (384, 1536, 7680.0));
    assert!(sum.is_identity(&sum.identity()) && sum.reads()[1].0 == b && sum.compute().is_some());

    let spare = dag.add("S", Scalar::I64, &[3], Definition::Input);
    let copy = dag.define("T", &[3], Compute::numbered(1, None, spare.at(te::axes(0..1))));
    dag[copy].compute_mut().unwrap().body.rename_tensors(|same| same);
    assert_eq!(dag.needed(), [true, true, true, true, false, false]);
    assert_eq!(dag.retain(|id| id.0 < 4), dense());

    let Data { element, shape, bytes } = counting(&dag[spare]);
    let data = Data { element, shape, bytes };
    let length = match data.cells() {
        Cells::Floats(_) => 0,
        Cells::Integers(cells) => cells.len(),
    };
    assert_eq!((length, data.floats(), data.difference(&data)), (3, vec![-3.0, -2.0, -1.0], None));
    assert_eq!(Cells::Floats(vec![300.5]).cast(Scalar::I8).into_integers(), [127]);
    assert_eq!(data.cells().into_floats(), data.floats());
}

fn formulas() -> Result<(), Error> {
    let text = "input X: f32[4]
        input I: i64[4]
        Y[i: 4] = if i >= 1 then (if X[i] < 0 then abs(X[at(I[i])]) else 2) else f32(i) + X[i]";
    let mut dag: Dag = text.parse().unwrap();
    let (x, y) = (TensorId(0), TensorId(2));
    let mut body = dag[y].compute().unwrap().body.clone();
    body.rewrite(&mut |part| {
        *part = match part.clone() {
            Expr::Constant(number) => Expr::from(number.get()),
            Expr::Index(index) => Expr::Index(index),
            Expr::Load(tensor, index) => tensor.at(index),
            Expr::Lookup { tensor, index, axis, position } => {
                Expr::Lookup { tensor, index, axis, position }
            }
            Expr::Unary(function, operand) => operand.apply(function),
            Expr::Binary(kind, pair) => pair[0].clone().combine(kind, pair[1].clone()),
            Expr::Cast(element, operand) => operand.cast(element),
            Expr::Select(test, operands) => {
                let [a, b, then, otherwise] = *operands;
                a.select(test, b, then, otherwise)
            }
            Expr::If(conditions, pair) => pair[0].clone().where_inside(conditions, pair[1].clone()),
        }
    });
    assert_eq!(body, dag[y].compute().unwrap().body);
    assert!(body.looks_up(x) && body.has_conditions() && body.cases() == 2 && body.work() > 0.0);
    assert_eq!((body.operands().len(), body.parts().len(), body.reads().len()), (2, 12, 4));
    assert_eq!((body.operands_mut().len(), body.indices_mut().len()), (2, 1));
    assert_eq!(body.at(&te::axes(0..1)), body.map_indices(Clone::clone));
    assert_eq!(body.element(&dag), Expr::common_element(body.operands(), &dag));

    let z = dag.compute("Z", [("i", 2)], |[i]| {
        let near = x.at([i * 2 + 1]) + x.at([(i + 2) - 1]) - x.at([(i - 0).floor_div(2)]);
        (-near / 2.0).min(1.0) * Expr::from(0.0).sigmoid()
    });
    dag.output(z);
    let inputs = [counting(&dag[x]), counting(&dag[TensorId(1)])];
    let operator = Operator::compile(&dag, None, 1)?;
    let outputs: Vec<Data> = operator.run(&[&inputs[0], &inputs[1]])?;
    assert_eq!(outputs, te::evaluate(&dag, &[&inputs[0], &inputs[1]]));
    assert_eq!(outputs[0].floats(), [-3.0, 3.0, 3.0, 2.0]);
    assert_eq!(outputs[1].floats(), [0.25, -0.5]);
    assert!(matches!(operator.run(&[]), Err(Error::Input(_))));

    let index = te::axes(0..1).remove(0) * 3 + 1;
    assert_eq!(te::interval::range(&index, &[4]), (1, 10));
    assert_eq!(te::interval::simplify(&index, &[1]).as_constant(), Some(1));
    assert_eq!(te::interval::terms(&index), 1);
    Ok(())
}

fn rebuilt(step: Step) -> Step {
    match step {
        Step::Split { stage, axis, factors } => Step::Split { stage, axis, factors },
        Step::Tile { stage, axes } => Step::Tile { stage, axes },
        Step::Fuse { stage, outer, inner } => Step::Fuse { stage, outer, inner },
        Step::Reorder { stage, axes } => Step::Reorder { stage, axes },
        Step::Vectorize { stage, axis } => Step::Vectorize { stage, axis },
        Step::Unroll { stage, axis, factor } => Step::Unroll { stage, axis, factor },
        Step::Parallel { stage, axis } => Step::Parallel { stage, axis },
        Step::ComputeAt { stage, host, axis } => Step::ComputeAt { stage, host, axis },
        Step::ComputeInline { stage } => Step::ComputeInline { stage },
        Step::CacheRead { stage, tensor, placement, layout } => {
            let placement = match placement {
                Placement::Once => Placement::Once,
                Placement::At { place, is_fused } => Placement::At { place, is_fused },
            };
            Step::CacheRead { stage, tensor, placement, layout }
        }
        Step::CacheWrite { stage } => Step::CacheWrite { stage },
        Step::Rfactor { stage, axis, parts, is_outer } => {
            Step::Rfactor { stage, axis, parts, is_outer }
        }
        Step::PrefetchAll { stage } => Step::PrefetchAll { stage },
        Step::Prefetch { stage, tensor, axis, distance } => {
            Step::Prefetch { stage, tensor, axis, distance }
        }
        Step::Tensorize { stage, axis, routine } => Step::Tensorize { stage, axis, routine },
    }
}

fn steps() {
    let built = Schedule::default()
        .split("S", "i", [2, 3])
        .tile("S", [("j", 4)])
        .fuse("S", "a", "b")
        .reorder("S", ["b", "a"])
        .vectorize("S", "j")
        .unroll("S", "k", Some(2))
        .parallel("S", "i")
        .compute_at("S", "H", "i")
        .compute_inline("S")
        .cache_read("S", "X", ("H", "i"), None)
        .cache_write("S")
        .rfactor("S", "k", 8)
        .prefetch("S")
        .tensorize("S", "k", "blis")
        .then("prefetch S X i 2".parse().unwrap());
    let text =
        "split S i 2 3; tile S j 4; fuse S a b; reorder S b a; vectorize S j; unroll S k 2; \
        parallel S i; compute_at S H i; compute_inline S; cache_read S X at H i; cache_write S; \
        rfactor S k 8; prefetch S; tensorize S k blis; prefetch S X i 2; "
            .replace("; ", "\n");
    assert_eq!(built.to_string(), text);
    let (Schedule { steps }, lines) = Schedule::parse_located(&text).unwrap();
    assert_eq!(Schedule { steps: steps.into_iter().map(rebuilt).collect() }, built);
    assert_eq!((lines[14], built.prefix(1).to_string()), (15, "split S i 2 3\n".into()));
    assert_eq!(schedule::MAX_STEPS.min(4096), 4096_usize);
}

/// BLIS's micro-kernel under another name.
struct Renamed;

impl Routine for Renamed {
    fn name(&self) -> &str {
        "renamed"
    }

    fn version(&self, element: Scalar, machine: &Machine) -> Option<(String, [i64; 2])> {
        Blis.version(element, machine)
    }

    fn overread(&self) -> i64 {
        Blis.overread()
    }
}

fn lowering() -> Result<(), Error> {
    let (dag, [_, b, c, d]) = (dense(), [0, 1, 2, 3].map(TensorId));
    let text = "compute_at C D i\nsplit C j 8\ncache_read C B once layout 1/8 0 1\nvectorize C j.1";
    let schedule: Schedule = text.parse().unwrap();
    let mut state = State::new(&dag);
    schedule.steps.iter().for_each(|step| state.apply(step).unwrap());
    assert_eq!((&state.dag, &state.order, state.readers(c)), (&dag, &vec![c, d], vec![d]));
    assert_eq!(state.loops(c), State::after(&dag, &schedule.steps).unwrap().loops(c));
    assert!(!state.looks_up(b) && !state.prefetches(c) && state.compute(c).reduction.is_some());
    let Cache { tensor, location, is_fused, layout } = state.caches(c)[0].clone();
    let location = match location {
        Location::Root | Location::At(TensorId(_), _) => Location::Root,
        Location::Nowhere => location,
    };
    let cache = Cache { tensor, location, is_fused, layout };

    let nests = Nests::infer(&state).unwrap();
    let Nest { around, loops, point, body, constraints, domain, corner, extents, storage } =
        nests.get(c).unwrap().clone();
    let nest = Nest { around, loops, point, body, constraints, domain, corner, extents, storage };
    assert_eq!((nest.chain().count(), nest.tile_start(8)), (5, 4));
    assert_eq!((nest.depth_of(Location::Root), nests.depth_of(&nest, &cache)), (Some(0), 0));
    assert_eq!(nests.local_index(c, &nest.point).len(), 2);
    let Level { stage, var, extent, trips, unroll, .. } = nest.loops[2];
    assert_eq!((stage, extent, trips, unroll, nests.extents[var.0 as usize]), (c, 8, 8.0, 1, 8));
    let Level { is_reduction, is_vectorized, is_parallel, .. } = nest.loops[2];
    assert_eq!([is_reduction, is_vectorized, is_parallel], [false, true, false]);

    let Target { machine, threads, routines } = Target::new(haswell(), 1);
    let target = Target { machine, threads, routines };
    let Lowered { kernel, packed, remarks } = schedule::lower(&dag, &schedule, &target).unwrap();
    let lowered = Lowered { kernel, packed, remarks };
    assert_eq!((lowered.kernel.params.len(), lowered.remarks), (3, Vec::<String>::new()));
    let packer = schedule::packing_dag(&dag[lowered.packed[0].0], &lowered.packed[0].1);
    assert_eq!(packer[packer.outputs()[0]].shape, [4, 20, 8]);
    let racing = Schedule::default().parallel("C", "k");
    let Refused { step, text, refusal } = schedule::lower(&dag, &racing, &target).err().unwrap();
    assert!(Refused { step, text, refusal }.to_string().starts_with("'parallel C k' is refused"));

    let inputs = [0, 1].map(|at| counting(&dag.tensors[at]));
    let (inputs, host) = ([&inputs[0], &inputs[1]], hopt::host());
    let routines: [&dyn Routine; 1] = [&Renamed];
    let calling = Renamed.version(Scalar::F32, &host).map(|(_, [rows, columns])| {
        let text = format!(
            "tile C i {rows} j {columns}\nreorder C k i.1 j.1\n\
             cache_read C A at C j.0 layout 0/{rows} 1 0\n\
             cache_read C B at C j.0 layout 1/{columns} 0 1\ntensorize C k renamed"
        );
        text.parse().unwrap()
    });
    for schedule in calling.iter().chain([&schedule]) {
        let target = Target { machine: host, threads: 1, routines: &routines };
        let operator = Operator::compile_for(&dag, Some(schedule), &target)?;
        assert_eq!(operator.schedule(), schedule);
        assert_eq!(operator.run(&inputs)?, te::evaluate(&dag, &inputs));
    }
    Ok(())
}

/// Gives each reduction a stage that caches it, and leaves the loops of both as they are.
struct Cached;

impl Rule for Cached {
    fn name(&self) -> &str {
        "cached"
    }

    fn apply(&self, sketch: &Sketch, stage: TensorId) -> Outcome {
        let Sketch { state, template, machine, threads, pending, arranged, .. } = sketch;
        let _: (&Template, &i64, &Vec<TensorId>, &HashMap<TensorId, Vec<String>>) =
            (template, threads, pending, arranged);
        assert_eq!(sketch.lanes(stage), machine.lanes(Scalar::F32));
        if sketch.name(stage) != "C" || !space::has_reuse(&state.dag[stage]) {
            return Outcome::Pass;
        }
        let (mut next, step) = (sketch.clone(), Step::CacheWrite { stage: sketch.name(stage) });
        next.restructure(&step, step.to_string()).unwrap();
        match Outcome::Only(vec![next]) {
            Outcome::Pass => Outcome::Pass,
            Outcome::Also(derived) | Outcome::Only(derived) => Outcome::Only(derived),
        }
    }
}

fn spaces() {
    let mut template = Template { title: "rows".into(), knobs: Vec::new(), lines: Vec::new() };
    let rows = template.choice("rows", ["2", "3", space::NONE], &[1]);
    let [columns] = template.knob(["columns"], vec![["8".into()]], &[0]);
    let depth = template.tuple(vec!["depth".into()], vec![vec!["4".into()]; 2], &[0]).remove(0);
    template.lines = vec![format!("tile C i {rows} j {columns}"), format!("split C k {depth}")];
    let starts: Vec<Config> = template.starts();
    assert_eq!((starts, template.size()), (vec![vec![1, 0]], 6.0));
    assert_eq!(template.fill(&[2, 0]), "split C k 4\n");
    let Knob { names, choices, starts } = template.knobs[0].clone();
    assert_eq!(Knob { names, choices, starts }, template.knobs[0]);
    let lowest = space::descend(&[template], |_, config: &Config| 1.0 + config[0] as f64);
    assert_eq!(lowest, [(1.0, 0, vec![0, 0])]);

    let rules: [&dyn Rule; 6] = space::RULES;
    let rules = [&[&Cached as &dyn Rule], &rules[..]].concat();
    let sketches = space::sketches(&dense(), &haswell(), 1, &rules);
    assert!(sketches.iter().any(|sketch| sketch.title.contains("C: cached")));
    let defaults: Vec<Schedule> = space::default_schedules(&dense(), &haswell(), 1);
    let price = |schedule| {
        let Estimate { cycles, features, fingerprint } =
            space::estimate(&dense(), schedule, &haswell(), 1).unwrap();
        Estimate { cycles, features, fingerprint }.cycles
    };
    assert!(price(&defaults[0]) < price(&Schedule::default()));
}

/// Finds one schedule twice as fast as the others, and another wrong.
struct Scripted;

impl Runner for Scripted {
    fn run(&mut self, job: &Job) -> anyhow::Result<Measurement> {
        let seconds = |text: &str| if text == "split C i 3\n" { 0.5 } else { 1.0 };
        let own = seconds(&job.candidate);
        let ratios = job.rivals.iter().map(|rival| seconds(rival) / own).collect();
        Ok(match job.candidate.as_str() {
            "split C i 2\n" => Measurement::Failed(Status::Wrong, "as scripted".into()),
            _ => Measurement::Timed { seconds: own, ratios, rounds: job.rounds },
        })
    }
}

fn tuning() -> anyhow::Result<()> {
    let workload = Workload::Expression(dense());
    let dag = match &workload {
        Workload::Expression(dag) => dag,
        Workload::Product(_) => unreachable!(),
    };
    assert_eq!((workload.text(), workload.operations()), (dag.to_string(), dag.operations()));
    assert_eq!(workload.key(), "5996dd36fa2255ee5abd972101051155");
    assert!(!workload.templates(&haswell(), 1, &space::RULES).is_empty());

    let strategy = match Strategy::default() {
        Strategy::Model => Strategy::Grid,
        Strategy::Random | Strategy::Grid => unreachable!(),
    };
    let budget = Budget { trials: Some(20), time: None };
    let settings = Settings { machine: haswell(), threads: 1, budget, strategy, seed: 1 };
    let templates = vec!["knob rows = 2 | 3 | 4\nsplit C i $rows".parse()?];
    let request =
        Request { name: "dense".into(), workload: workload.clone(), weight: 1.0, templates };
    let (folder, mut seen) = (tempfile::tempdir()?, 0);
    let path = folder.path().join("log.jsonl");
    let mut file = LogFile::open(&path)?;
    let mut progress =
        |&Progress { record, trials, seconds, speedup, time_left }: &Progress<'_>| {
            seen = Progress { record, trials, seconds, speedup, time_left }.trials;
        };
    let Summary { workloads, records, curve, rank_correlation, elapsed } =
        tune::tune(vec![request], &settings, &mut Scripted, &mut file, &mut progress)?;
    let summary = Summary { workloads, records, curve, rank_correlation, elapsed };
    assert_eq!(summary.workloads, [("dense".into(), dag.operations(), 1.0, 2.0, seen)]);

    let Log { records, damaged } = Log::read(&path)?;
    let log = Log { records, damaged };
    assert_eq!(log.of(&workload.key(), &haswell(), 1).len(), file.log.records.len());
    assert!(log.has_target(&haswell(), 1) && !log.has_target(&haswell(), 2));
    let best = log.best(&workload.key(), &haswell(), 1).unwrap();
    let expected = Record {
        version: 1,
        workload: workload.key(),
        cpu: "haswell".into(),
        threads: 1,
        name: "dense".into(),
        status: Status::Ok,
        schedule: "split C i 3\n".into(),
        seconds: Some(0.5),
        speedup: Some(2.0),
        predicted: None,
        rounds: 31,
        is_final: true,
        config: Some((0, vec![1])),
        message: String::new(),
    };
    assert_eq!(*best, expected);

    let mut command = Command::new("hopt");
    command.arg("worker");
    let job = Job {
        workload: workload.text(),
        is_product: false,
        cpu: hopt::host().name.into(),
        threads: 1,
        candidate: "split C nothing 2".into(),
        rivals: Vec::new(),
        rounds: 1,
    };
    let is_refused = match WorkerProcess::new(command, Duration::from_secs(600)).run(&job)? {
        Measurement::Failed(Status::Invalid, _) => true,
        Measurement::Failed(Status::Ok | Status::Wrong | Status::Crashed | Status::TimedOut, _)
        | Measurement::Timed { seconds: _, ratios: _, rounds: _ } => false,
    };
    assert!(is_refused);
    Ok(())
}

fn main() -> anyhow::Result<()> {
    traits();
    machines();
    numbers();
    products()?;
    tensors();
    formulas()?;
    steps();
    lowering()?;
    spaces();
    tuning()
}
