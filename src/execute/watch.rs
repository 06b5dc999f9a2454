//! Times, counts and checks each call of a kernel, wherever in a program it is made.
//!
//! So a `main` that sets up its own data is measured and verified like a bare product.

use std::sync::Mutex;
use std::time::Instant;

use hopt_passes::ir::Scalar;
use hopt_passes::product::Factor;

use super::memory::View;
use super::reference::{Mismatch, Reference};
use crate::codegen::llvm::Hooks;
use crate::diagnostic::Position;
use crate::mlir::loops::Description;
use crate::mlir::{Module, OpExt, OperationLike, raw};

/// What the kernels did while they were watched.
#[derive(Debug, Default)]
pub struct Record {
    is_checking: bool,
    pub calls: usize,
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
    description: Description,
    position: Option<Position>,
}

/// The hooks for the kernels of a lowered module.
pub fn hooks(module: &Module) -> Hooks {
    let watch = |function: crate::mlir::Op| {
        let watched = Watched {
            description: Description::read(function)?,
            position: raw::position(function.location()),
        };
        // The compiled code keeps this address for as long as it lives.
        let watched: &Watched = Box::leak(Box::new(watched));
        Some((
            function.string("sym_name")?,
            watched.description.lowered_parameters(),
            std::ptr::from_ref(watched) as usize,
        ))
    };
    Hooks {
        kernels: module.root().find_all("llvm.func").into_iter().filter_map(watch).collect(),
        enter,
        leave,
    }
}

struct Running {
    watched: &'static Watched,
    c: View,
    expected: Option<Reference<'static>>,
    operations: f64,
    started: Instant,
}

unsafe extern "C" fn enter(watched: usize, arguments: *const u64) -> usize {
    // `hooks` made the address, and the glue passes as many words as the description says.
    let watched = unsafe { &*(watched as *const Watched) };
    let Description { input, ranks, transposed, factors } = watched.description;
    let mut words =
        unsafe { std::slice::from_raw_parts(arguments, watched.description.lowered_parameters()) };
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
        .then(|| Reference::of_product([&a, &b, &c], alpha, beta));
    let operations =
        c.sizes.iter().chain(a.sizes.last()).fold(2.0, |count, size| count * *size as f64);
    let mut running =
        Box::new(Running { watched, c, expected, operations, started: Instant::now() });
    running.started = Instant::now();
    Box::into_raw(running) as usize
}

unsafe extern "C" fn leave(running: usize) {
    let ended = Instant::now();
    // It is what `enter` returned for this call.
    let running = unsafe { Box::from_raw(running as *mut Running) };
    let mismatch =
        running.expected.as_ref().and_then(|expected| expected.check_product(&running.c).err());
    with_record(|record| {
        record.calls += 1;
        record.seconds += (ended - running.started).as_secs_f64();
        record.operations += running.operations;
        if record.mismatch.is_none() {
            record.mismatch = mismatch.map(|mismatch| (running.watched.position.clone(), mismatch));
        }
    });
}
