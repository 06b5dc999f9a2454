//! Which values share their bytes. A view has those of its source. A piece lies within its whole
//! where it can, so that its kernel reads or writes it there, and is copied where it cannot.

use std::collections::HashMap;

use crate::plan::Rows;
use crate::{Dim, Graph, Node, ValueId, Work};

/// A GPU's kernel counts on this much of each operand's address.
const OPERAND_ALIGNMENT: i64 = 16;

/// So many bytes into a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    pub value: ValueId,
    pub offset: Dim,
}

impl Home {
    pub fn of(value: ValueId) -> Home {
        Home { value, offset: 0.into() }
    }
}

#[derive(Clone)]
pub struct Move {
    pub from: Home,
    pub to: Home,
    pub bytes: Dim,
    pub rows: Rows<Dim>,
}

pub struct Homes {
    homes: Vec<Home>,
    /// The values whose bytes are the caller's, each with the number of its port.
    pub ports: HashMap<ValueId, usize>,
    /// What each node has to copy.
    pub moves: Vec<Vec<Move>>,
}

impl Move {
    fn reversed(self) -> Move {
        let Rows { count, from_stride, to_stride } = self.rows;
        let rows = Rows { count, from_stride: to_stride, to_stride: from_stride };
        Move { from: self.to, to: self.from, rows, bytes: self.bytes }
    }

    /// Whether the piece could lie at `within` its whole, in place of being copied.
    fn is_avoidable(&self, within: &Home) -> bool {
        self.rows.count == 1 && within.offset.affine().is_multiple_of(OPERAND_ALIGNMENT)
    }
}

/// What takes each piece to its place in the whole.
fn joining(graph: &Graph, node: &Node, whole: ValueId, pieces: &[ValueId]) -> Vec<Move> {
    let found = graph.pieces(node);
    let count = found.as_ref().map_or(1.into(), |found| found.rows.clone());
    let row_bytes = |value: ValueId| match &found {
        Some(found) => found.row_bytes(&graph[value]),
        None => graph[value].bytes(),
    };
    let mut end = Dim::default();
    let of_piece = |piece: &ValueId| {
        let (bytes, offset) = (row_bytes(*piece), end.clone());
        let rows =
            Rows { count: count.clone(), from_stride: bytes.clone(), to_stride: row_bytes(whole) };
        end = &end + &bytes;
        Move { from: Home::of(*piece), to: Home { value: whole, offset }, bytes, rows }
    };
    pieces.iter().map(of_piece).collect()
}

impl Homes {
    pub fn new(graph: &Graph) -> Homes {
        let mut homes = Homes {
            homes: (0..graph.values.len()).map(ValueId).map(Home::of).collect(),
            ports: graph.inputs.iter().copied().zip(0..).collect(),
            moves: vec![Vec::new(); graph.nodes.len()],
        };
        homes.follow_sources(graph);
        for ((_, output), port) in graph.outputs.iter().zip(graph.inputs.len()..) {
            homes.ports.extend(homes.movable(graph, *output).map(|owner| (owner, port)));
        }
        homes.fill_wholes(graph);
        homes
    }

    /// The same bytes, in the value that owns them.
    pub fn find(&self, Home { value, offset }: Home) -> Home {
        let home = &self.homes[value.0];
        Home { value: home.value, offset: &home.offset + offset }
    }

    /// The owner of a value's bytes, if it has no others and may still be put anywhere.
    fn movable(&self, graph: &Graph, value: ValueId) -> Option<ValueId> {
        let owner = self.homes[value.0].value;
        let is_fixed = graph[owner].constant.is_some()
            || self.ports.contains_key(&owner)
            || self.homes[owner.0].value != owner;
        (!is_fixed && graph[owner].bytes() == graph[value].bytes()).then_some(owner)
    }

    /// Views, and the pieces of a Split.
    fn follow_sources(&mut self, graph: &Graph) {
        let users = graph.users();
        for (at, node) in graph.nodes.iter().enumerate() {
            let (Work::Move, &[source]) = (&node.work, &node.inputs[..]) else { continue };
            for each in joining(graph, node, source, &node.outputs).into_iter().map(Move::reversed)
            {
                let piece = each.to.value;
                if each.is_avoidable(&each.from) {
                    self.homes[piece.0] = self.find(each.from);
                } else if !users[piece.0].is_empty() {
                    self.moves[at].push(each);
                }
            }
        }
    }

    /// The pieces of a Concat. It goes from the last on, since a whole may be a piece of a later one.
    fn fill_wholes(&mut self, graph: &Graph) {
        for (at, node) in graph.nodes.iter().enumerate().rev() {
            let (Work::Move, [_, _, ..]) = (&node.work, &node.inputs[..]) else { continue };
            for each in joining(graph, node, node.outputs[0], &node.inputs) {
                match self.movable(graph, each.from.value) {
                    Some(owner) if each.is_avoidable(&each.to) => {
                        self.homes[owner.0] = self.find(each.to)
                    }
                    _ => self.moves[at].push(each),
                }
            }
        }
        self.homes = self.homes.iter().map(|home| self.find(home.clone())).collect();
    }
}
