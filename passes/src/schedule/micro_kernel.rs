//! The routines that `tensorize` can put in place of three loops.

use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Kernel, Op, Scalar, Stmt, Storage, Var};
use crate::machine::Machine;
use crate::pass::blis;
use crate::primitives::{MicroKernel, perfect_nest, tensorize};

/// A routine for `C += scale * A' B`, on a packed panel of each input and a tile of C that may be
/// cut short. It takes the scale and three strided memrefs of rank 2, as `runtime/blis.c` does.
///
/// It is registered with [`super::Target::with_routines`], whose caller vouches for its symbols.
pub trait Routine: Sync {
    /// What schedules call it.
    fn name(&self) -> &str;

    /// Its symbol, and the widths of its two panels, if it has a version for this type and CPU.
    fn version(&self, element: Scalar, machine: &Machine) -> Option<(String, [i64; 2])>;

    /// How many bytes it may load past the end of a panel.
    fn overread(&self) -> i64 {
        0
    }
}

pub struct Blis;

impl Routine for Blis {
    fn name(&self) -> &str {
        "blis"
    }

    fn version(&self, element: Scalar, machine: &Machine) -> Option<(String, [i64; 2])> {
        Some((blis::callee(element).into(), machine.isa.blis_tile(element)?))
    }

    fn overread(&self) -> i64 {
        blis::OVERREAD_BYTES
    }
}

/// Replaces the loop over `depth`, and the two in it.
pub(super) fn call(
    kernel: &mut Kernel,
    depth: Var,
    routine: &dyn Routine,
    machine: &Machine,
) -> Result<(), Refusal> {
    let (name, nest) = (routine.name(), perfect_nest(kernel, depth, 3));
    let misfit = || {
        Refusal::unsupported(
            "the loop must hold two more and nothing else, over the rows and columns of a product",
        )
    };
    let [_, first, second] = nest[..] else { return Err(misfit()) };
    let output = second.body.iter().find_map(Stmt::written).ok_or_else(misfit)?;
    let element = kernel.buffer(output.buffer).element;
    let (callee, sides) = (routine.version(element, machine)).ok_or_else(|| {
        Refusal::Unsupported(format!("{name} has no kernel for {element} on {}", machine.name))
    })?;
    let is_swapped = output.index.last().is_some_and(|columns| columns.uses(first.var));
    let [row, column] = if is_swapped { [second.var, first.var] } else { [first.var, second.var] };

    let panel = |var: Var, side: i64| {
        let loaded = second.body.iter().find_map(|stmt| match stmt {
            Stmt::Let(_, Op::Load(access)) if access.uses(var) => Some(access.buffer),
            _ => None,
        });
        let (id, buffer) = loaded.map(|id| (id, kernel.buffer(id))).ok_or_else(misfit)?;
        let fits = buffer.shape.last() == Some(&side.into())
            && Facts::around(kernel, var).max_trips(kernel.get(var)) <= Some(side);
        if !fits || buffer.storage != Storage::Local {
            let [rows, columns] = sides;
            return Err(Refusal::Invalid(format!(
                "{name} needs a tile of {rows}x{columns} for {element} on {}, and cache_read of both inputs into panels that wide",
                machine.name
            )));
        }
        Ok(id)
    };
    let (left, right) = (panel(row, sides[0])?, panel(column, sides[1])?);
    tensorize(kernel, &MicroKernel { callee: &callee, depth, row, column, left, right })?;
    [left, right]
        .into_iter()
        .for_each(|panels| blis::allow_overreads(kernel, panels, routine.overread()));
    Ok(())
}
