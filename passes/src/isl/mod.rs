//! Everything that talks to ISL: questions about integer sets, and code generation.
//!
//! Problems go in as text, which doubles as the key of a cache. Each call runs under a limit on
//! ISL's operations, so that no input makes it hang.

mod codegen;
#[allow(unsafe_code)]
mod ffi;
mod matrix;
mod query;
mod witnesses;

pub(crate) use codegen::too_complex;
pub use codegen::{Band, Generated};
pub use ffi::{Interrupt, version};
pub use query::{Range, covers, feasible, only_value, range, sample};

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use isl_rs::{Context, LibISLError};

use crate::ir::{Affine, Var};

/// Holds if any of its expressions is at least zero.
pub type Clause = Vec<Affine>;

/// The most operations that one call to ISL may take.
pub const MAX_OPERATIONS: u64 = 20_000_000;

thread_local! {
    static CONTEXT: (Context, AtomicBool) = (ffi::quiet_context(), AtomicBool::new(false));
}

fn with_context<T>(operations: u64, action: impl FnOnce(&Context) -> T) -> T {
    CONTEXT.with(|(context, is_interrupted)| {
        context.reset_error();
        context.reset_operations();
        context.set_max_operations(if is_interrupted.load(Ordering::SeqCst) {
            1
        } else {
            operations
        });
        action(context)
    })
}

/// Runs `work`, and says whether it triggered the interrupt. If so, ISL answered nothing after that.
pub fn interruptible<T>(work: impl FnOnce(Interrupt<'_>) -> T) -> (T, bool) {
    CONTEXT.with(|(context, is_interrupted)| {
        let result = work(Interrupt::of(context, is_interrupted));
        let was_triggered = is_interrupted.swap(false, Ordering::SeqCst);
        if was_triggered {
            query::forget();
        }
        (result, was_triggered)
    })
}

type IslResult<T> = Result<T, LibISLError>;

/// Numbers variables by position, so that problems that differ in names alone share their text.
struct Numbering(Vec<Var>);

impl Numbering {
    fn of<'a>(first: &[Var], exprs: impl IntoIterator<Item = &'a Affine>) -> Numbering {
        let mut vars = first.to_vec();
        exprs.into_iter().for_each(|expr| expr.collect_vars(&mut vars));
        Numbering(vars)
    }

    fn names(range: std::ops::Range<usize>) -> String {
        range.map(|number| format!("v{number}")).collect::<Vec<_>>().join(", ")
    }

    fn expr(&self, expr: &Affine) -> String {
        let mut text = String::new();
        let number = |var| self.0.iter().position(|known| *known == var).expect("it is numbered");
        expr.write(&mut text, &number).expect("strings grow");
        text
    }

    fn formula<'a>(&self, clauses: impl IntoIterator<Item = &'a Clause>) -> String {
        let mut text = String::from("true");
        for clause in clauses {
            let cases: Vec<_> = clause.iter().map(|expr| self.expr(expr) + " >= 0").collect();
            let cases = if cases.is_empty() { "false".into() } else { cases.join(" or ") };
            write!(text, " and ({cases})").expect("strings grow");
        }
        text
    }
}
