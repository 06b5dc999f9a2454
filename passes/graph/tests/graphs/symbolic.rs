//! One plan serves calls of any sizes.

use std::ops::{Range, RangeInclusive};

use hopt_graph::passes::Pass;
use hopt_graph::plan::{Area, Place, Step};
use hopt_graph::sizes::Symbol;
use hopt_graph::{Dim, Kind};

use crate::net::{Name, Net, integer, integers};
use crate::run::{ALIGNMENT, Caches, Compiled, scratch_bytes, verified};
use crate::seeds;

/// One layer's attention, which returns its keys and values with those of the new positions.
pub fn decoder_net() -> Net {
    let mut net = Net::new(1);
    let x = net.open_input(&["batch", "2", "new", "4"]);
    let [keys, values] = [(); 2].map(|()| {
        let past = net.open_input(&["batch", "2", "past", "4"]);
        let weights = net.weights(&[4, 4]);
        let new = net.apply("MatMul", [&x, &weights]);
        let present = net.concat(&[past, new], 2);
        net.output(&present);
        present
    });
    let turned = net.with("Transpose", [&keys], vec![integers("perm", &[0, 1, 3, 2])]);
    let scores = net.apply("MatMul", [&x, &turned]);
    let shares = net.apply("Softmax", [&scores]);
    let result = net.apply("MatMul", [&shares, &values]);
    net.output(&result);
    net.resize(&[("batch", 2), ("new", 3), ("past", 5)]);
    net
}

#[test]
fn a_decoder_takes_any_past_apart_or_in_place() {
    let mut net = decoder_net();
    for without in [&[][..], &[Pass::Attention], &[Pass::Attention, Pass::Fuse]] {
        let compiled = verified(&net, without);
        assert_eq!(compiled.graph.caches.len(), 2);
        for [batch, new, past] in [[1, 4, 0], [1, 1, 4], [3, 2, 7], [2, 0, 3], [0, 1, 1]] {
            net.resize(&[("batch", batch), ("new", new), ("past", past)]);
            for caches in [Caches::Apart, Caches::InPlace(past + new), Caches::InPlace(16)] {
                compiled.verify(&net, caches);
            }
        }
    }
}

#[test]
fn a_cache_without_room_for_the_new_positions_is_refused() {
    let net = decoder_net();
    let message = verified(&net, &[]).run(&net, Caches::InPlace(7)).unwrap_err();
    assert!(message.contains("capacity must be 0, or at least"), "{message}");
}

#[test]
fn only_axes_with_different_names_broadcast() {
    for (name, broadcasts) in [("m", true), ("n", false)] {
        let mut net = Net::new(2);
        let operands = ["n", name].map(|rows| net.open_input(&[rows, "3"]));
        let sum = net.apply("Add", &operands);
        net.output(&sum);
        let compiled = Compiled::new(&net, &[]);
        let mut runs = |rows: [i64; 2]| {
            net.set_shapes(&rows.map(|count| vec![count, 3]));
            let is_run = compiled.run(&net, Caches::Apart).is_ok();
            is_run.then(|| compiled.verify(&net, Caches::Apart)).is_some()
        };
        let outcomes = [[4, 4], [4, 2], [4, 1], [1, 0]].map(&mut runs);
        assert_eq!(outcomes, [true, false, broadcasts, broadcasts]);
    }
}

/// Each value is a matrix with 4 columns. Which is the largest depends on the call.
fn random_net(seed: u64) -> Net {
    let mut net = Net::new(seed);
    let mut known = vec![net.open_input(&["n", "4"]), net.open_input(&["m", "4"])];
    known.push(net.input(&[5, 4]));
    for _ in 0..net.random.usize(4..14) {
        let [a, b] = [(); 2].map(|()| net.random.choice(&known).unwrap().clone());
        let next = random_step(&mut net, &a, &b);
        known.push(net.apply("Tanh", [&next]));
    }
    for (at, name) in known.iter().rev().enumerate() {
        if at < 2 || net.random.usize(..5) == 0 {
            net.output(name);
        }
    }
    net
}

fn random_step(net: &mut Net, a: &Name, b: &Name) -> Name {
    match net.random.usize(..7) {
        0 => net.concat(&[a.clone(), b.clone()], 0),
        1 => {
            let scores = net.with("Gemm", [a, b], vec![integer("transB", 1)]);
            net.apply("MatMul", [&scores, b])
        }
        2 => {
            let square = net.with("Gemm", [b, b], vec![integer("transA", 1)]);
            net.apply("MatMul", [a, &square])
        }
        3 => {
            let [start, end] = [net.random.i64(-4..3), net.random.i64(-2..12)];
            let step = net.random.i64(1..4);
            let bounds = [start, end, 0, step].map(|number| net.list(&[number]));
            net.apply("Slice", [a].into_iter().chain(&bounds))
        }
        4 => {
            let turned = net.apply("Transpose", [a]);
            net.reshape(&turned, &[-1, 4])
        }
        5 => {
            let steps = net.reshape(a, &[-1, 1, 4]);
            let [weights, recurrence] = [(); 2].map(|()| net.weights(&[1, 4, 4]));
            let attributes = vec![integer("hidden_size", 4)];
            let states = net.with("RNN", [&steps, &weights, &recurrence], attributes);
            net.reshape(&states, &[-1, 4])
        }
        _ => {
            let condition = net.typed_input(Kind::Bool, &[]);
            net.choose(&condition, [&["Sin", "Softmax", "Neg"], &["Cos"]], a)
        }
    }
}

fn passes_left_out(seed: u64) -> &'static [Pass] {
    if seed.is_multiple_of(2) { &[] } else { &[Pass::Fuse] }
}

#[test]
fn random_nets_agree_with_the_reference_at_random_sizes() {
    for seed in seeds(0..100) {
        println!("seed {seed}");
        let mut net = random_net(seed);
        let compiled = Compiled::new(&net, passes_left_out(seed));
        for _ in 0..4 {
            let sizes = ["n", "m"].map(|name| (name, net.random.i64(0..9)));
            net.resize(&sizes);
            compiled.verify(&net, Caches::Apart);
        }
    }
}

struct Buffer {
    place: Place<Dim>,
    bytes: Dim,
    live: RangeInclusive<usize>,
}

/// The results and the scratch of the outermost graph's nodes, as far as they are in the workspace.
fn buffers(Compiled { graph, plan }: &Compiled) -> Vec<Buffer> {
    let mut last = Vec::from_iter(graph.users().iter().map(|all| all.iter().copied().max()));
    for view in graph.nodes.iter().rev().filter(|node| node.is_view()) {
        last[view.inputs[0].0] = last[view.inputs[0].0].max(last[view.outputs[0].0]);
    }
    let mut scratch = plan.steps.iter().filter_map(|step| match step {
        Step::Call { operands, sizes, .. } => Some((operands.last()?, scratch_bytes(sizes))),
        _ => None,
    });
    let mut all = Vec::new();
    for (at, node) in graph.nodes.iter().enumerate().filter(|(_, node)| !node.is_view()) {
        for id in &node.outputs {
            let live = at..=last[id.0].unwrap_or(at);
            let bytes = graph[*id].bytes();
            all.extend(graph[*id].place.clone().map(|place| Buffer { place, bytes, live }));
        }
        if node.call.is_some() {
            let (place, bytes) = scratch.next().unwrap();
            all.push(Buffer { place: place.clone(), bytes, live: at..=at });
        }
    }
    all.retain(|buffer| buffer.place.area == Area::Workspace);
    all
}

/// It computes nothing, so its sizes can be large and far from the typical ones.
#[test]
fn random_buffers_that_are_live_together_never_overlap() {
    for seed in seeds(0..100) {
        let mut net = random_net(seed);
        let compiled = Compiled::new(&net, passes_left_out(seed));
        let buffers = buffers(&compiled);
        for _ in 0..10 {
            let rows = [(); 2].map(|()| net.random.i64(0..4096) >> net.random.u32(..12));
            let given = |symbol: &Symbol| match symbol {
                Symbol::Axis(axis) => rows[axis.port],
                _ => 0,
            };
            let spans = Vec::from_iter(buffers.iter().map(|Buffer { place, bytes, .. }| {
                let start = place.offset.evaluate(&given);
                Range { start, end: start + bytes.evaluate(&given) }
            }));
            let (case, end) = ((seed, rows), compiled.plan.workspace_bytes.evaluate(&given));
            for (at, (buffer, span)) in buffers.iter().zip(&spans).enumerate() {
                assert!(span.start >= 0 && span.end <= end, "{case:?}");
                assert_eq!(span.start % ALIGNMENT, 0, "{case:?}");
                for (earlier, other) in buffers[..at].iter().zip(&spans) {
                    let is_apart = span.end.min(other.end) <= span.start.max(other.start);
                    assert!(is_apart || !earlier.live.contains(buffer.live.start()), "{case:?}");
                }
            }
        }
    }
}
