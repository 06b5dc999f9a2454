//! Gives every value its place, and lists the steps of one call.

mod homes;
mod offsets;

use std::collections::HashMap;
use std::sync::Arc;

use hopt_passes::analysis::Layout;
use hopt_passes::schedule::packing_dag;
use hopt_passes::te::{self, Data, Tensor};

use crate::graph::{Graph, ValueId};
use crate::plan::{Place, Plan, Port, Routine, Rows, Step, Transfer};
use homes::{Home, Homes, Move};
use offsets::Buffer;

/// The graph's inputs, and then its outputs.
fn ports(graph: &Graph) -> Vec<Port> {
    let port = |name: &String, value: ValueId, is_written| Port {
        name: name.clone(),
        kind: graph[value].kind,
        shape: graph[value].shape.clone(),
        is_written,
    };
    let inputs = graph.inputs.iter().map(|input| port(&graph[*input].name, *input, false));
    inputs.chain(graph.outputs.iter().map(|(name, output)| port(name, *output, true))).collect()
}

/// What takes room in the workspace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tenant {
    Value(ValueId),
    Scratch { node: usize, number: usize },
}

/// A constant as a kernel takes it: the shape that it sees, and the layout of that.
type Packing = (Vec<i64>, Layout);

struct Planner<'a, R> {
    graph: &'a Graph,
    homes: Homes,
    plan: Plan<R>,
    workspace: HashMap<Tenant, Place>,
    /// By the address of the cells, which a constant shares with its views.
    stored: HashMap<*const Data, Vec<(Option<Packing>, Place)>>,
}

impl<R: Routine> Planner<'_, R> {
    fn lay_out_workspace(&mut self) {
        let Planner { graph, homes, plan, .. } = self;
        let mut numbers = HashMap::new();
        let mut buffers = Vec::new();
        let mut keep = |tenant: Tenant, bytes: i64, node: usize| {
            let number = *numbers.entry(tenant).or_insert_with(|| {
                buffers.push(Buffer { bytes: plan.aligned(bytes), first: node, last: node });
                buffers.len() - 1
            });
            buffers[number].last = node;
        };
        let tenant = |value: ValueId| {
            let owner = homes.find(Home::of(value)).value;
            let is_elsewhere = graph[owner].constant.is_some() || homes.ports.contains_key(&owner);
            (!is_elsewhere).then(|| (Tenant::Value(owner), graph[owner].bytes()))
        };
        for (at, node) in graph.nodes.iter().enumerate() {
            let moved = homes.moves[at].iter().flat_map(|each| [each.from.value, each.to.value]);
            let operands = node.inputs.iter().chain(&node.outputs).filter(|_| node.dag.is_some());
            for (tenant, bytes) in moved.chain(operands.copied()).filter_map(tenant) {
                keep(tenant, bytes, at);
            }
            let scratch = node.kernel.iter().flat_map(|kernel| plan.routines[*kernel].scratch());
            for (number, bytes) in scratch.enumerate() {
                keep(Tenant::Scratch { node: at, number }, *bytes, at);
            }
        }
        for (tenant, bytes) in graph.outputs.iter().filter_map(|(_, output)| tenant(*output)) {
            keep(tenant, bytes, graph.nodes.len());
        }
        let offsets = offsets::offsets(&buffers);
        let ends = offsets.iter().zip(&buffers).map(|(offset, buffer)| offset + buffer.bytes);
        let start = self.plan.reserve(ends.max().unwrap_or(0));
        self.workspace = numbers
            .into_iter()
            .map(|(tenant, number)| (tenant, start.plus(offsets[number])))
            .collect();
    }

    /// Where bytes that are not constant are, if anything uses them.
    fn locate(&self, home: Home) -> Option<Place> {
        let Home { value, offset } = self.homes.find(home);
        let port = self.homes.ports.get(&value).map(|number| Place::port(*number));
        Some(port.or(self.workspace.get(&Tenant::Value(value)).copied())?.plus(offset))
    }

    /// A constant is stored at its first use, once for each way in which it is packed.
    fn place(&mut self, home: Home, packing: Option<(&Tensor, Layout)>) -> Place {
        let Some(data) = &self.graph[home.value].constant else {
            return self.locate(home).expect("each value that is used has room");
        };
        let key = packing.as_ref().map(|(tensor, layout)| (tensor.shape.clone(), layout.clone()));
        let forms = self.stored.entry(Arc::as_ptr(data)).or_default();
        let known = forms.iter().find(|(form, _)| *form == key).map(|(_, place)| *place);
        let start = known.unwrap_or_else(|| {
            let packed = packing.map(|(tensor, layout)| {
                te::evaluate(&packing_dag(tensor, &layout), &[data]).remove(0)
            });
            let place = self.plan.add_weights(packed.map_or(data.clone(), Arc::new));
            forms.push((key, place));
            place
        });
        start.plus(home.offset)
    }

    fn call(&mut self, at: usize) {
        let node = &self.graph.nodes[at];
        let (Some(dag), Some(routine)) = (&node.dag, node.kernel) else { return };
        let tensors = dag.inputs().into_iter().chain(dag.outputs());
        let mut operands = Vec::new();
        for (id, value) in tensors.zip(node.inputs.iter().chain(&node.outputs)) {
            let packing = self.plan.routines[routine].layout(id).map(|layout| (&dag[id], layout));
            operands.push(self.place(Home::of(*value), packing));
        }
        let scratch = 0..self.plan.routines[routine].scratch().len();
        operands
            .extend(scratch.map(|number| self.workspace[&Tenant::Scratch { node: at, number }]));
        let label = format!("{} ({})", node.operator, node.name);
        self.plan.steps.push(Step::Call { routine, operands, label });
    }

    fn copy(&mut self, from: Home, to: Place, bytes: i64, rows: Rows) {
        let from = self.place(from, None);
        self.plan.steps.extend((from != to).then_some(Step::Copy(Transfer {
            from,
            to,
            bytes,
            rows,
        })));
    }

    fn check(&mut self, number: usize) {
        let flag = self.place(Home::of(self.graph.checks[number].1), None);
        self.plan.steps.push(Step::Check { number, flag });
    }

    fn list_steps(&mut self) {
        let graph = self.graph;
        let mut checks = HashMap::<ValueId, Vec<usize>>::new();
        for (number, (message, flag)) in graph.checks.iter().enumerate() {
            self.plan.checks.push(message.clone());
            match graph[*flag].constant {
                Some(_) => self.check(number),
                None => checks.entry(*flag).or_default().push(number),
            }
        }
        for (at, node) in graph.nodes.iter().enumerate() {
            for Move { from, to, bytes, rows } in std::mem::take(&mut self.homes.moves[at]) {
                let to = self.place(to, None);
                self.copy(from, to, bytes, rows);
            }
            self.call(at);
            let due = node.outputs.iter().filter_map(|output| checks.get(output)).flatten();
            due.for_each(|number| self.check(*number));
        }
        for ((_, output), port) in graph.outputs.iter().zip(graph.inputs.len()..) {
            if graph[*output].bytes() > 0 {
                self.copy(Home::of(*output), Place::port(port), graph[*output].bytes(), Rows::ONE);
            }
        }
    }
}

/// `kernels` are the compiled forms of [`Graph::kernels`]. Buffers start at multiples of `alignment`.
pub fn run<R: Routine>(graph: &mut Graph, kernels: Vec<R>, alignment: i64) -> Plan<R> {
    let mut plan = Plan::new(ports(graph), alignment);
    plan.routines = kernels;
    let homes = Homes::new(graph);
    let mut planner =
        Planner { graph, homes, plan, workspace: HashMap::new(), stored: HashMap::new() };
    planner.lay_out_workspace();
    planner.list_steps();
    let places =
        Vec::from_iter((0..graph.values.len()).map(|at| planner.locate(Home::of(ValueId(at)))));
    let plan = planner.plan;
    graph.values.iter_mut().zip(places).for_each(|(value, place)| value.place = place);
    plan
}
