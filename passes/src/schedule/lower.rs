//! Lowers a schedule, with the changes that no step asks for.
//!
//! A change that the later parts refuse is given up, so a schedule that is legal stays so, and a
//! refusal speaks of the loops that the schedule has.

use super::{
    Cache, Level, Location, Lowered, Nests, Refused, Schedule, State, Target, blame, emit, finish,
};
use crate::Refusal;
use crate::pass::Remarks;
use crate::pass::copy::MAX_PACKED_BYTES;
use crate::te::{Dag, Function};

/// `dag` must be valid; see [`Dag::check`].
pub fn lower(dag: &Dag, schedule: &Schedule, target: &Target<'_>) -> Result<Lowered, Refused> {
    lower_function(&dag.clone().into(), schedule, target)
}

/// `schedule` is one for the function's typical DAG. The kernel takes each size as an index, then the
/// inputs, and then the outputs. It is right at all sizes within their bounds.
pub fn lower_function(
    function: &Function,
    schedule: &Schedule,
    target: &Target<'_>,
) -> Result<Lowered, Refused> {
    let after = |count: usize| State::at_all_sizes(function).taking(&schedule.steps[..count]);
    let lower = |state: State| lower_state(state, function.typical(), target);
    let failure = |count| after(count).map_err(|refused| refused.refusal).and_then(lower).err();
    lower(after(schedule.steps.len())?).map_err(|refusal| blame(&schedule.steps, refusal, failure))
}

/// `written` is the DAG before any step, at its typical sizes.
fn lower_state(mut state: State, written: &Dag, target: &Target<'_>) -> Result<Lowered, Refusal> {
    state.sweep_scans();
    let dropped = drop_unbounded_copies(&mut state)?;
    let mut bounded = state.clone();
    let build = |state: &State| with_partial_sums(state, written, target);
    let mut lowered = match bounded.bound_by_conditions() {
        true => build(&bounded).or_else(|refusal| {
            remarking(build(&state), format!("a condition does not bound its loops: {refusal}"))
        }),
        false => build(&state),
    }?;
    lowered.remarks.extend(dropped);
    Ok(lowered)
}

fn remarking(lowered: Result<Lowered, Refusal>, remark: String) -> Result<Lowered, Refusal> {
    let mut lowered = lowered?;
    lowered.remarks.push(remark);
    Ok(lowered)
}

fn with_partial_sums(
    state: &State,
    written: &Dag,
    target: &Target<'_>,
) -> Result<Lowered, Refusal> {
    let build = |state: &State, nests: &Nests| {
        finish::run(emit::run(state, nests, &target.machine), state, nests, target)
    };
    let (nests, mut cut) = (Nests::infer(state)?, state.clone());
    if !cut.cut_long_sums(written, &nests, &target.machine) {
        return build(state, &nests);
    }
    Nests::infer(&cut).and_then(|nests| build(&cut, &nests)).or_else(|refusal| {
        remarking(
            build(state, &nests),
            format!("long sums are not cut into partial sums: {refusal}"),
        )
    })
}

/// A copy has a buffer of a fixed size, so it cannot hold what grows with a size without bound.
fn drop_unbounded_copies(state: &mut State) -> Result<Remarks, Refusal> {
    let mut remarks = Remarks::new();
    if state.overlay.sizes.is_empty() {
        return Ok(remarks);
    }
    let nests = Nests::infer(state)?;
    for id in &state.order {
        let nest = nests.get(*id).expect("it is a stage");
        let is_bounded = |cache: &Cache| {
            let tensor = &state.dag[cache.tensor];
            let mut reads = nest.body.reads().into_iter().filter(|(read, _)| *read == cache.tensor);
            let fits = reads.all(|(_, index)| {
                let moves = |level: &&Level| index.iter().any(|index| index.uses(level.var));
                let mut inside = nest.chain().skip(nests.depth_of(nest, cache)).filter(moves);
                let extents = inside.clone().map(|level| level.extent);
                let bytes = extents.fold(tensor.element.arithmetic().bytes(), i64::saturating_mul);
                bytes <= MAX_PACKED_BYTES || !inside.any(Level::is_symbolic)
            });
            let is_bounded = fits || cache.location == Location::Nowhere;
            if !is_bounded {
                remarks.push(format!("{} is not packed: its block grows with a size", tensor.name));
            }
            is_bounded
        };
        state.stages[id.0].retain_caches(is_bounded);
    }
    Ok(remarks)
}
