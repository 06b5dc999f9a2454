//! The plan of one call on a device. An expression, a function and a model all come to one.

use hopt_graph::plan::{self, Place, Port};
use hopt_passes::te::Dag;

use super::generate::Routine;

/// What the workspace and the weights keep their buffers apart by.
pub const BUFFER_ALIGNMENT: i64 = 256;

pub type Plan = plan::Plan<Routine>;

/// Adds a call, which a profile names by the tensors that it writes.
pub fn call(plan: &mut Plan, routine: Routine, operands: Vec<Place>) {
    let label = Vec::from_iter(routine.entries.iter().map(|it| it.result.as_str())).join(", ");
    let scratch = routine.scratch.clone();
    plan.call(routine, operands, &scratch, label);
}

pub fn of_expression(dag: &Dag, routine: Routine) -> Plan {
    let mut plan = Plan::new(Port::all_of(dag), BUFFER_ALIGNMENT);
    let operands = (0..plan.ports.len()).map(Place::port).collect();
    call(&mut plan, routine, operands);
    plan
}
