//! The steps of branches and loops. The graph in such a node is planned alone. Its ports then become
//! places around the node, and its workspace one of the node's scratch buffers.

use super::{Part, Planner};
use crate::plan::{Area, Mapping, Place, Routine, Rows, Step, Transfer};
use crate::{Dim, Node, Repeat, Work};

/// The workspace of its graphs. For a loop, then room for each slice that it takes, and for each
/// output of its body.
pub(super) fn scratch(node: &Node, parts: &[Part]) -> Vec<Dim> {
    let workspace = parts.iter().map(|part| part.workspace_bytes.clone()).reduce(|a, b| a.max(b));
    let mut all = Vec::from_iter(workspace);
    if let Work::Repeat(repeat) = &node.work {
        let Repeat { body, carried, sliced, .. } = &**repeat;
        let outputs = body.outputs.iter().map(|(_, output)| output);
        all.extend(
            body.inputs[*carried..][..*sliced].iter().chain(outputs).map(|it| body[*it].bytes()),
        );
    }
    all
}

impl Part {
    fn moved_to(&self, ports: &[Place<Dim>], workspace: &Place<Dim>) -> Vec<Step<Dim>> {
        let place = |place: &Place<Dim>| match place.area {
            Area::Port(number) => ports[number].clone().plus(place.offset.clone()),
            Area::Workspace => workspace.clone().plus(place.offset.clone()),
            Area::Weights => place.clone(),
        };
        Mapping { size: &Dim::clone, place: &place }.steps(&self.steps)
    }
}

impl<R: Routine> Planner<'_, R> {
    fn operands(&mut self, node: &Node) -> Vec<Place<Dim>> {
        node.inputs.iter().chain(&node.outputs).map(|value| self.place(*value)).collect()
    }

    pub(super) fn branch(&mut self, at: usize, node: &Node) {
        let mut ports = self.operands(node);
        let flag = ports.remove(0);
        let sides = [0, 1].map(|side| self.parts[at][side].moved_to(&ports, &self.scratch[at][0]));
        self.steps.push(Step::Branch { flag, sides });
    }

    /// What is carried lives in the node's outputs. The body writes its successor elsewhere, since
    /// it may still need the old.
    pub(super) fn repeat(&mut self, at: usize, node: &Node, repeat: &Repeat) {
        let Repeat { body, carried, sliced, .. } = repeat;
        let (operands, scratch) = (self.operands(node), std::mem::take(&mut self.scratch[at]));
        let (inputs, outputs) = operands.split_at(node.inputs.len());
        let (slices, results) = scratch[1..].split_at(*sliced);
        let transfer = |from: &Place<Dim>, to: &Place<Dim>, value| Transfer {
            from: from.clone(),
            to: to.clone(),
            bytes: body[value].bytes(),
            rows: Rows::one(),
        };
        let first = (0..*carried).map(|at| transfer(&inputs[at], &outputs[at], body.inputs[at]));
        self.steps.extend(first.map(Step::Copy));

        let ports = [&outputs[..*carried], slices, &inputs[carried + sliced..], results].concat();
        let mut steps = self.parts[at][0].moved_to(&ports, &scratch[0]);
        let taken = (*carried..carried + sliced)
            .map(|at| transfer(&inputs[at], &ports[at], body.inputs[at]));
        let mut given =
            (0..outputs.len()).map(|at| transfer(&results[at], &outputs[at], body.outputs[at].1));
        steps.extend(given.by_ref().take(*carried).map(Step::Copy));
        self.steps.push(Step::Repeat {
            count: repeat.count.clone(),
            flag: repeat.has_condition.then(|| outputs[0].clone()),
            slices: [taken.collect(), given.collect()],
            body: steps,
        });
    }
}
