//! Gives every value its place, and lists the steps of one call.

mod control;
mod homes;
mod offsets;
mod slots;

use std::collections::HashMap;
use std::sync::Arc;

use hopt_passes::analysis::Layout;
use hopt_passes::te::{Data, MAX_CELLS, Tensor, TensorId};

use crate::plan::{Area, Place, Plan, Port, Routine, Rows, Step, Transfer};
use crate::{Cache, Call, Dim, Graph, Kernel, Node, ValueId, Work, fixed};
use homes::{Home, Homes, Move};
use offsets::Buffer;

/// The graph's inputs, and then its outputs.
pub fn ports(graph: &Graph) -> Vec<Port<Dim>> {
    let port = |name: &String, value: ValueId, is_written| Port {
        name: name.clone(),
        kind: graph[value].kind,
        shape: graph[value].shape.clone(),
        is_written,
    };
    let inputs = graph.inputs.iter().map(|input| port(&graph[*input].name, *input, false));
    let outputs = graph.outputs.iter().map(|(name, output)| port(name, *output, true));
    let mut ports = Vec::from_iter(inputs.chain(outputs));
    for Cache { input, output, axis, lengths } in &graph.caches {
        for (port, length) in [*input, graph.inputs.len() + output].into_iter().zip(lengths) {
            ports[port].shape[*axis] = length.clone();
        }
    }
    ports
}

/// What takes room in the workspace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tenant {
    Value(ValueId),
    Scratch { node: usize, number: usize },
}

/// A constant as a kernel takes it: the shape that it sees, and the layout of that.
type Packing = (Vec<i64>, Layout);

/// What all the graphs of a model share.
struct Shared<R> {
    plan: Plan<R, Dim>,
    kernels: Vec<Kernel>,
    /// By the address of the cells, which a constant shares with its views.
    stored: HashMap<*const Data, Vec<(Option<Packing>, i64)>>,
}

/// The steps of one graph, with ports and a workspace of its own.
struct Part {
    steps: Vec<Step<Dim>>,
    workspace_bytes: Dim,
}

struct Planner<'a, R> {
    graph: &'a Graph,
    shared: &'a mut Shared<R>,
    homes: Homes,
    /// For each node, those of its graphs.
    parts: Vec<Vec<Part>>,
    /// For each node, where its scratch buffers are.
    scratch: Vec<Vec<Place<Dim>>>,
    places: HashMap<ValueId, Place<Dim>>,
    steps: Vec<Step<Dim>>,
}

impl<R: Routine> Planner<'_, R> {
    fn scratch_bytes(&self, at: usize) -> Vec<Dim> {
        match &self.graph.nodes[at].call {
            Some(call) => self.shared.plan.routines[call.kernel].scratch(&call.sizes),
            None => control::scratch(&self.graph.nodes[at], &self.parts[at]),
        }
    }

    /// Each with the nodes at which it is live.
    fn tenants(&self) -> Vec<(Tenant, Buffer<Dim>)> {
        let Planner { graph, homes, .. } = self;
        let (mut numbers, mut all) = (HashMap::new(), Vec::new());
        let mut keep = |tenant: Tenant, bytes: Dim, node: usize| {
            let number = *numbers.entry(tenant).or_insert_with(|| {
                all.push((tenant, Buffer { bytes, first: node, last: node }));
                all.len() - 1
            });
            all[number].1.last = node;
        };
        let tenant = |value: ValueId| {
            let owner = homes.find(Home::of(value)).value;
            let is_elsewhere = graph[owner].constant.is_some() || homes.ports.contains_key(&owner);
            (!is_elsewhere).then(|| (Tenant::Value(owner), graph[owner].bytes()))
        };
        for (at, node) in graph.nodes.iter().enumerate() {
            let moved = homes.moves[at].iter().flat_map(|each| [each.from.value, each.to.value]);
            let operands = node.inputs.iter().chain(&node.outputs);
            let operands = operands.filter(|_| !matches!(node.work, Work::Move));
            for (tenant, bytes) in moved.chain(operands.copied()).filter_map(tenant) {
                keep(tenant, bytes, at);
            }
            for (number, bytes) in self.scratch_bytes(at).into_iter().enumerate() {
                keep(Tenant::Scratch { node: at, number }, bytes, at);
            }
        }
        for (tenant, bytes) in graph.outputs.iter().filter_map(|(_, output)| tenant(*output)) {
            keep(tenant, bytes, graph.nodes.len());
        }
        all
    }

    /// Those of a fixed size go first. Returns the bytes of all.
    fn lay_out_workspace(&mut self) -> Dim {
        let (plan, tenants) = (&self.shared.plan, self.tenants());
        let of_fixed_size = |(_, Buffer { bytes, first, last }): &(_, Buffer<Dim>)| {
            Some(Buffer { bytes: plan.aligned(bytes.fixed()?), first: *first, last: *last })
        };
        let fixed = Vec::from_iter(tenants.iter().filter_map(of_fixed_size));
        let first = offsets::offsets(&fixed);
        let end = first.iter().zip(&fixed).map(|(at, it)| at + it.bytes).max().unwrap_or(0);
        let open = tenants.iter().map(|(_, it)| it).filter(|it| it.bytes.fixed().is_none());
        let (later, bytes) = slots::offsets(&Vec::from_iter(open.cloned()), plan.alignment);
        let (mut first, mut later) =
            (first.into_iter().map(Dim::from), later.into_iter().map(|at| at + end));
        for (tenant, buffer) in tenants {
            let offset = if buffer.bytes.fixed().is_some() { first.next() } else { later.next() };
            let place = Place { area: Area::Workspace, offset: offset.expect("each is laid out") };
            match tenant {
                Tenant::Value(value) => _ = self.places.insert(value, place),
                Tenant::Scratch { node, .. } => self.scratch[node].push(place),
            }
        }
        bytes + end
    }

    /// Where bytes that are not constant are, if anything uses them.
    fn locate(&self, home: Home) -> Option<Place<Dim>> {
        let Home { value, offset } = self.homes.find(home);
        let port = self.homes.ports.get(&value).map(|number| Place::port(*number));
        Some(port.or(self.places.get(&value).cloned())?.plus(offset))
    }

    /// A constant is stored at its first use, once for each way in which it is packed.
    fn place_packed(&mut self, home: Home, packing: Option<(Tensor, Layout)>) -> Place<Dim> {
        let Some(data) = &self.graph[home.value].constant else {
            return self.locate(home).expect("each value that is used has room");
        };
        let key = packing.as_ref().map(|(tensor, layout)| (tensor.shape.clone(), layout.clone()));
        let forms = self.shared.stored.entry(Arc::as_ptr(data)).or_default();
        let known = forms.iter().find(|(form, _)| *form == key).map(|(_, offset)| *offset);
        let start = known.unwrap_or_else(|| {
            let offset = self.shared.plan.add_weights(data.clone(), packing);
            forms.push((key, offset));
            offset
        });
        Place { area: Area::Weights, offset: home.offset + start }
    }

    fn place(&mut self, value: ValueId) -> Place<Dim> {
        self.place_packed(Home::of(value), None)
    }

    fn call(&mut self, at: usize, node: &Node, Call { kernel, sizes, unless_zero }: Call) {
        let mut operands = Vec::new();
        for (slot, value) in node.inputs.iter().chain(&node.outputs).enumerate() {
            let packing = match &self.shared.kernels[kernel] {
                Kernel::Expression(function) => {
                    let (dag, routine) = (function.typical(), &self.shared.plan.routines[kernel]);
                    let packed = |id: &TensorId| Some((dag[*id].clone(), routine.layout(*id)?));
                    dag.inputs().get(slot).and_then(packed)
                }
                Kernel::Builtin(_) => None,
            };
            operands.push(self.place_packed(Home::of(*value), packing));
        }
        operands.append(&mut self.scratch[at]);
        for size in &sizes {
            limit(self.graph, size, || format!("the size {}", size.by_inputs()));
        }
        let label = format!("{} ({})", node.operator, node.name);
        self.steps.push(Step::Call { routine: kernel, sizes, operands, unless_zero, label });
    }

    fn copy(&mut self, from: Place<Dim>, to: Place<Dim>, bytes: Dim, rows: Rows<Dim>) {
        if from != to && bytes != 0 {
            self.steps.push(Step::Copy(Transfer { from, to, bytes, rows }));
        }
    }

    /// The old positions stay where they are if the caller gives one buffer for both.
    fn append(&mut self, node: &Node, Cache { axis, lengths, .. }: &Cache) {
        let (graph, present) = (self.graph, node.outputs[0]);
        let (shape, element) = (&graph[present].shape, graph[present].kind.storage());
        let position = shape[axis + 1..].iter().product::<Dim>() * element.bytes();
        let count: Dim = shape[..*axis].iter().product();
        let spans =
            [[0.into(), lengths[0].clone()], [lengths[0].clone(), &lengths[1] - &lengths[0]]];
        for (input, [start, length]) in node.inputs.iter().zip(spans) {
            let [from_stride, to_stride] =
                [*input, present].map(|it| &graph[it].shape[*axis] * &position);
            let (from, to) = (self.place(*input), self.place(present).plus(start * &position));
            self.copy(
                from,
                to,
                length * &position,
                Rows { count: count.clone(), from_stride, to_stride },
            );
        }
    }

    fn list_steps(&mut self) {
        let graph = self.graph;
        let mut checks = HashMap::<ValueId, Vec<Step<Dim>>>::new();
        for (message, value) in &graph.checks {
            let check =
                Step::Check { number: self.shared.plan.checks.len(), flag: self.place(*value) };
            self.shared.plan.checks.push(message.clone());
            match graph[*value].constant {
                Some(_) => self.steps.push(check),
                None => checks.entry(*value).or_default().push(check),
            }
        }
        for (at, node) in graph.nodes.iter().enumerate() {
            for Move { from, to, bytes, rows } in std::mem::take(&mut self.homes.moves[at]) {
                let [to, from] = [to, from].map(|home| self.place_packed(home, None));
                self.copy(from, to, bytes, rows);
            }
            match (&node.work, &node.call) {
                (_, Some(call)) => self.call(at, node, call.clone()),
                (Work::Append(number), _) => self.append(node, &graph.caches[*number]),
                (Work::Branch(_), _) => self.branch(at, node),
                (Work::Repeat(repeat), _) => self.repeat(at, node, repeat),
                _ => {}
            }
            self.steps.extend(node.outputs.iter().filter_map(|it| checks.remove(it)).flatten());
        }
        for ((_, output), port) in graph.outputs.iter().zip(graph.inputs.len()..) {
            let from = self.place(*output);
            self.copy(from, Place::port(port), graph[*output].bytes(), Rows::one());
        }
    }
}

/// Has each call check a number of cells that no bound keeps within the limit.
fn limit(graph: &Graph, cells: &Dim, what: impl FnOnce() -> String) {
    let [least, most] = cells.range();
    if least < 0 || most > MAX_CELLS {
        let message = format!("{} must be within the limit of {MAX_CELLS} cells", what());
        graph.sizes.demand(&[cells.clone(), -cells + MAX_CELLS], message);
    }
}

impl<R: Routine> Shared<R> {
    fn part(&mut self, graph: &mut Graph) -> Part {
        let of_node =
            |node: &mut Node| node.graphs_mut().iter_mut().map(|it| self.part(it)).collect();
        let parts = graph.nodes.iter_mut().map(of_node).collect();
        let used = graph.inputs.iter().chain(graph.nodes.iter().flat_map(|node| &node.outputs));
        for value in used.map(|id| &graph[*id]).filter(|value| fixed(&value.shape).is_none()) {
            limit(graph, &value.cells(), || format!("the tensor '{}'", value.name));
        }
        let (homes, scratch) = (Homes::new(graph), vec![Vec::new(); graph.nodes.len()]);
        let (places, steps) = Default::default();
        let mut planner = Planner { graph, shared: self, homes, parts, scratch, places, steps };
        let workspace_bytes = planner.lay_out_workspace();
        planner.list_steps();
        let places =
            Vec::from_iter((0..graph.values.len()).map(|at| planner.locate(Home::of(ValueId(at)))));
        let steps = planner.steps;
        graph.values.iter_mut().zip(places).for_each(|(value, place)| value.place = place);
        Part { steps, workspace_bytes }
    }
}

/// `routines` are the compiled forms of the graph's kernels. Buffers start at multiples of `alignment`.
pub fn run<R: Routine>(graph: &mut Graph, routines: Vec<R>, alignment: i64) -> Plan<R, Dim> {
    let plan = Plan { routines, ..Plan::new(ports(graph), alignment) };
    let kernels = graph.kernels.iter().map(|(_, kernel, _)| kernel.clone()).collect();
    let mut shared = Shared { plan, kernels, stored: HashMap::new() };
    let Part { steps, workspace_bytes } = shared.part(graph);
    Plan { steps, workspace_bytes, ..shared.plan }
}
