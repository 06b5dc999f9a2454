//! `-hopt-tensorize`: has a product of narrow integers take several terms with each instruction.
//!
//! Which cells make a word can be told only once the loads are packed and vectorized. So where this
//! acts, it does the work of `-hopt-copy` and `-hopt-vect` too.

use super::{Remarks, copy, loops_with, vect};
use crate::Refusal;
use crate::ir::{Kernel, Packing, Role};
use crate::machine::Machine;
use crate::primitives::{group_terms, simplify};

pub fn run(kernel: &mut Kernel, machine: &Machine) -> Result<Remarks, Refusal> {
    let grouped = match loops_with(kernel, Role::Depth)[..] {
        _ if kernel.is_adopted => Err(Refusal::unsupported("it is not a hop.matmul's")),
        _ if kernel.buffers.iter().any(|buffer| buffer.packing == Packing::Once) => {
            Err(Refusal::unsupported("B is packed ahead"))
        }
        [] => Err(Refusal::unsupported("no loop sums")),
        ref all => {
            let mut trial = kernel.clone();
            let each = all.iter().map(|depth| group_terms(&mut trial, *depth, machine.isa, None));
            each.collect::<Result<Vec<_>, _>>().map(|words| (trial, words))
        }
    };
    let (mut trial, words) = match grouped {
        Ok((trial, all)) => (trial, Vec::from_iter(all.into_iter().flat_map(|(_, words)| words))),
        Err(refusal) => return Ok(vec![format!("{} is not tensorized: {refusal}", kernel.noun())]),
    };
    // What is still read of an operand itself is the few terms that fill no word.
    words.iter().for_each(|words| trial.buffers[words.source.0].packing = Packing::Never);
    copy::run(&mut trial, machine)?;
    vect::run(&mut trial, machine)?;
    for words in &words {
        words.form(&mut trial);
        words.retire(&mut trial);
    }
    simplify(&mut trial);
    *kernel = trial;
    Ok(Remarks::new())
}
