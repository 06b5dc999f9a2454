//! Times, counts and checks each call of a kernel, wherever in a program it is made.
//!
//! So a `main` that sets up its own data is measured and verified like a bare product.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use hopt_passes::ir::Scalar;
use hopt_passes::product::Factor;

use super::memory::View;
use super::original::{Expected, Parameter, doubt};
use super::reference::{Mismatch, Reference};
use crate::codegen::llvm::{Code, Hooked, Hooks};
use crate::diagnostic::Position;
use crate::mlir::loops::Description;
use crate::mlir::{Module, Op, OpExt, OperationLike, nests, raw};

/// A check copies whole memrefs, of which a nest inside a long loop may touch only a row.
const MAX_CHECKS_OF_NEST: usize = 16;

/// What the kernels did while they were watched.
#[derive(Debug, Default)]
pub struct Record {
    is_checking: bool,
    /// The calls of products. The time and the operations are theirs.
    pub calls: usize,
    /// The calls of a user's nests that were checked.
    pub nests: usize,
    pub seconds: f64,
    pub operations: f64,
    /// The first call that gave a wrong result.
    pub mismatch: Option<(Option<Position>, Mismatch)>,
}

static RECORD: Mutex<Option<Record>> = Mutex::new(None);

fn with_record<T>(action: impl FnOnce(&mut Record) -> T) -> T {
    action(RECORD.lock().expect("no hook panics").get_or_insert_default())
}

/// Runs `work`, which calls a program that was compiled with [`hooks`].
pub fn during<T>(is_checking: bool, work: impl FnOnce() -> T) -> (T, Record) {
    with_record(|record| *record = Record { is_checking, ..Record::default() });
    (work(), with_record(std::mem::take))
}

struct Watched {
    work: Work,
    position: Option<Position>,
    /// What a nest's mismatch ends in.
    doubt: &'static str,
}

enum Work {
    Product(Description),
    Nest { parameters: Vec<Parameter>, calls: AtomicUsize },
}

/// The hooks for the kernels of a lowered module.
pub fn hooks(module: &Module) -> Hooks {
    let (functions, doubt) = (module.root().find_all("llvm.func"), doubt(module));
    let watch = |function: &Op| {
        let original = function.string(nests::ORIGINAL);
        let (parameters, work) = match Description::read(*function) {
            Some(description) => (description.lowered_parameters(), Work::Product(description)),
            None => {
                let name = original.as_ref()?;
                let twin = functions.iter().find(|it| it.string("sym_name").as_ref() == Some(name));
                let parameters = Parameter::all_of(*function, *twin?)?;
                let words = parameters.iter().map(|parameter| parameter.words()).sum();
                (words, Work::Nest { parameters, calls: AtomicUsize::new(0) })
            }
        };
        let watched = Watched { work, position: raw::position(function.location()), doubt };
        // The compiled code keeps this address for as long as it lives.
        let tag = std::ptr::from_ref::<Watched>(Box::leak(Box::new(watched))) as usize;
        Some(Hooked { name: function.string("sym_name")?, parameters, tag, original })
    };
    Hooks { kernels: functions.iter().filter_map(watch).collect(), enter, leave }
}

enum Running {
    Product(RunningProduct),
    Nest(Option<Expected>),
}

struct RunningProduct {
    c: View,
    expected: Option<Reference<'static>>,
    operations: f64,
    started: Instant,
}

unsafe extern "C" fn enter(watched: usize, arguments: *const u64, original: Option<Code>) -> usize {
    // `hooks` made the address, and the glue passes as many words as it asked for.
    let watched = unsafe { &*(watched as *const Watched) };
    let mut running = Box::new((watched, Running::Nest(None)));
    running.1 = match &watched.work {
        Work::Product(description) => Running::Product(unsafe { start(description, arguments) }),
        Work::Nest { parameters, calls } => {
            let is_due = with_record(|record| record.is_checking)
                && calls.fetch_add(1, Ordering::Relaxed) < MAX_CHECKS_OF_NEST;
            let expect = |original| unsafe { Expected::of(parameters, arguments, original) };
            Running::Nest(original.filter(|_| is_due).and_then(expect))
        }
    };
    Box::into_raw(running) as usize
}

unsafe fn start(description: &Description, arguments: *const u64) -> RunningProduct {
    let Description { input, ranks, transposed, factors, readings } = *description;
    let mut words =
        unsafe { std::slice::from_raw_parts(arguments, description.lowered_parameters()) };
    let mut take = |count: usize| words.split_off(..count).expect("there are enough words");
    let [a, b, c] = [0, 1, 2].map(|at| {
        let element = if at == 2 { input.accumulator() } else { input };
        let view = unsafe { View::from_words(element, take(3 + 2 * ranks[at])) };
        if transposed[at] { view.transposed() } else { view }
    });
    let [alpha, beta] = factors.map(|factor| match (factor, c.element) {
        (Factor::Constant(value), _) => value,
        (Factor::RunTime, Scalar::F64) => f64::from_bits(take(2)[0]),
        (Factor::RunTime, Scalar::F32) => f32::from_bits(take(2)[0] as u32).into(),
        (Factor::RunTime, _) => (take(2)[0] as i32).into(),
    });
    let expected = with_record(|record| record.is_checking)
        .then(|| Reference::of_product([&a, &b, &c], readings, alpha, beta));
    let operations =
        c.sizes.iter().chain(a.sizes.last()).fold(2.0, |count, size| count * *size as f64);
    RunningProduct { c, expected, operations, started: Instant::now() }
}

unsafe extern "C" fn leave(running: usize) {
    let ended = Instant::now();
    // It is what `enter` returned for this call.
    let (watched, running) = *unsafe { Box::from_raw(running as *mut (&Watched, Running)) };
    let mismatch = match &running {
        Running::Product(it) => it.expected.as_ref().and_then(|all| all.check_product(&it.c).err()),
        Running::Nest(expected) => expected.as_ref().and_then(|it| it.check(watched.doubt).err()),
    };
    with_record(|record| {
        match running {
            Running::Product(product) => {
                record.calls += 1;
                record.seconds += (ended - product.started).as_secs_f64();
                record.operations += product.operations;
            }
            Running::Nest(expected) => record.nests += usize::from(expected.is_some()),
        }
        if record.mismatch.is_none() {
            record.mismatch = mismatch.map(|mismatch| (watched.position.clone(), mismatch));
        }
    });
}
