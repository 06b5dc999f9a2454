//! The step `tensorize`, where it names an instruction.

use super::{Nests, State};
use crate::Refusal;
use crate::ir::Kernel;
use crate::machine::Isa;
use crate::machine::instruction::{INSTRUCTIONS, Instruction};
use crate::primitives::{Words, group_terms};
use crate::te::TensorId;

/// A stage, and one of the operands that it takes in words.
pub type Operand = (TensorId, Words);

pub fn is_known(name: &str) -> bool {
    INSTRUCTIONS.iter().any(|row| row.name == name)
}

/// Takes that step for each stage that has it.
pub fn group_all(
    kernel: &mut Kernel,
    state: &State,
    nests: &Nests,
    isa: Isa,
) -> Result<Vec<Operand>, Refusal> {
    let mut all = Vec::new();
    for id in &state.order {
        let step = state.stages[id.0].routine.as_ref().filter(|(_, name)| is_known(name));
        let Some(((number, name), nest)) = step.zip(nests.get(*id)) else { continue };
        if Instruction::all_of(isa).all(|row| row.name != name) {
            return Err(Refusal::Unsupported(format!("{isa} has no {name}")));
        }
        let level = nest.loops.iter().find(|level| level.number == *number);
        let depth = level.map(|level| level.var).filter(|var| kernel.find(*var).is_some());
        let depth = depth.ok_or_else(|| Refusal::unsupported("the loop runs only once"))?;
        let (_, words) = group_terms(kernel, depth, isa, Some(name))?;
        all.extend(words.map(|words| (*id, words)));
    }
    Ok(all)
}
