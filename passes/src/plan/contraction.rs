//! Recognises a contraction in a stage of an expression, by its accesses alone.
//!
//! An axis of the result is a row if only the first operand moves along it, a column if only the
//! second does, and else part of the batch. The reduction's axes are the depth. With each group
//! taken as one long axis, that is a [`Product`], and the planner treats it like any other.

use super::term::Term;
use super::variants::streaming;
use crate::ir::{Affine, Atom, Packing, Reduction, Var};
use crate::machine::CACHE_LINE;
use crate::product::{Batching, Cells, Factor, Major, Nesting, Operand, Product, Request};
use crate::te::{Dag, Definition, Function, Guarded, MAX_CELLS, Strides, Tensor, TensorId};

/// Rows that lie at most this many bytes apart are read as one run.
const MAX_SPAN: i64 = 2 * CACHE_LINE;

/// An innermost loop of fewer steps spends too much of its time on starting and ending.
const MIN_RUN: i64 = 4;

/// Whether a read at `index` moves along one axis of the reader.
pub(crate) fn moves(index: &[Affine], axis: usize) -> bool {
    index.iter().any(|index| index.uses(Var(axis as u32)))
}

/// Whether it is a reduction with an operand that stays the same along some axis of the result.
pub fn has_reuse(tensor: &Tensor) -> bool {
    let (rank, extents) = (tensor.shape.len(), tensor.extents());
    let is_reused = |(_, index): &(TensorId, &[Affine])| {
        (0..rank).any(|axis| extents[axis] > 1 && !moves(index, axis))
            && (rank..extents.len()).any(|axis| extents[axis] > 1 && moves(index, axis))
    };
    tensor.reads().iter().any(is_reused)
}

/// Each group lists axes of the stage from the outside in, without those that have one step.
#[derive(Clone, Debug)]
pub struct Contraction {
    pub batch: Vec<usize>,
    /// The rows and the columns.
    pub sides: [Vec<usize>; 2],
    pub depth: Vec<usize>,
    /// The axis of the depth whose loop is innermost within a block.
    pub innermost: usize,
    /// The places of A and of B among the stage's reads.
    pub reads: [usize; 2],
    /// Those of the other constants that the sum steps through, such as the scales of B's blocks.
    pub companions: Vec<usize>,
    pub product: Product,
    /// For each axis, the most steps that it has in any call.
    pub limits: Vec<i64>,
    /// The bounds on its sizes, and that its constants are packed once.
    pub request: Request,
}

/// An operand or the result, as the stage's axes step through it.
struct View<'a> {
    tensor: &'a Tensor,
    index: &'a [Affine],
    /// For each axis of the stage, the elements that one step moves.
    strides: Vec<i64>,
    passing: Strides,
}

impl<'a> View<'a> {
    /// `None` if an index divides.
    fn new(
        function: &Function,
        tensor: &'a Tensor,
        id: TensorId,
        index: &'a [Affine],
        axes: usize,
    ) -> Option<View<'a>> {
        let (mut strides, mut pitch) = (vec![0_i64; axes], 1_i64);
        // A symbolic axis keeps the one before it from being contiguous, even if it typically has one cell.
        let least = function
            .shape(id)
            .into_iter()
            .map(|size| if size.as_constant().is_some() { 1 } else { 2 });
        let shape = tensor.shape.iter().zip(least).map(|(size, least)| least.max(*size));
        for (index, size) in index.iter().zip(Vec::from_iter(shape)).rev() {
            for (atom, factor) in index.terms() {
                let Atom::Var(var) = atom else { return None };
                if let Some(stride) = strides.get_mut(var.0 as usize) {
                    *stride = stride.saturating_add(factor.saturating_mul(pitch));
                }
            }
            pitch = pitch.saturating_mul(size);
        }
        Some(View { tensor, index, strides, passing: function.strides(id) })
    }

    /// Whether each point reads a cell of its own, and the cells fill a box.
    fn is_packable(&self, extents: &[i64]) -> bool {
        let long = || (0..extents.len()).filter(|axis| extents[*axis] > 1);
        let is_number = |index: &Affine| {
            let digit = |axis: usize| Some((index.coefficient(Var(axis as u32))?, extents[axis]));
            let mut digits =
                Vec::from_iter(long().filter_map(digit).filter(|(place, _)| *place != 0));
            digits.sort_unstable();
            let next = |wanted: i64, (place, base): (i64, i64)| {
                (place == wanted).then(|| place.saturating_mul(base))
            };
            digits.into_iter().try_fold(1, next).is_some()
        };
        let uses =
            |axis: usize| self.index.iter().filter(|index| index.uses(Var(axis as u32))).count();
        self.index.iter().all(is_number) && long().all(|axis| uses(axis) <= 1)
    }

    /// It as a matrix with these axes for its rows and its columns.
    fn operand(&self, groups: [&[usize]; 2], batch: &[usize], extents: &[i64]) -> Operand {
        let batching = match batch.iter().any(|axis| moves(self.index, *axis)) {
            true => Batching::Each,
            false => Batching::Absent,
        };
        let sizes = groups.map(|group| size(group, extents));
        let [down, across] = groups.map(|group| group.last().map(|axis| self.strides[*axis]));
        // A side of one cell could have any stride, so it gets that of a dense matrix.
        let across = across.unwrap_or(1);
        let down = down.unwrap_or(across.saturating_mul(sizes[1]));
        let plain =
            Operand::new(self.tensor.element, batching, sizes.map(Some), [down, across].map(Some));
        let cells = Cells { is_packable: self.is_packable(extents), ..plain.cells };
        let as_rows = self.runs(groups[1], groups[0], extents).map(|runs| (Major::Row, runs));
        let as_columns =
            || self.runs(groups[0], groups[1], extents).map(|runs| (Major::Column, runs));
        match as_rows.or_else(as_columns) {
            _ if self.passing == Strides::All => {
                Operand { major: Major::Neither, leading: None, cells, ..plain }
            }
            _ if self.passing == Strides::Outer => Operand { leading: None, cells, ..plain },
            Some((major, (leading, span, steps))) => Operand {
                major,
                leading: Some(leading),
                cells: Cells { span, steps, ..cells },
                ..plain
            },
            None => Operand { cells, ..plain },
        }
    }

    /// Where it runs along one group, with the innermost axes of the other inside each cell: the
    /// elements from run to run and from cell to cell, and the steps of the other group in a run.
    fn runs(&self, along: &[usize], other: &[usize], extents: &[i64]) -> Option<(i64, i64, i64)> {
        let span = self.strides[*along.last()?];
        let is_close = (1..=MAX_SPAN / self.tensor.element.bytes()).contains(&span);
        let outer = other.iter().rposition(|axis| self.strides[*axis].abs() > span)?;
        let steps = size(&other[outer + 1..], extents);
        (is_close && steps > 1).then_some((self.strides[other[outer]], span, steps))
    }
}

/// The greatest extent of each of a tensor's axes.
fn limits(function: &Function, id: TensorId) -> Vec<i64> {
    function.widest[id].extents()
}

fn size(group: &[usize], extents: &[i64]) -> i64 {
    group.iter().map(|axis| extents[*axis]).fold(1, i64::saturating_mul)
}

impl Contraction {
    /// `None` unless the stage sums products of two reads, and one of them is used again. Nor is it
    /// one if vectors would have to run along the batch, or if it only slides a window.
    ///
    /// `dag` is the function's typical one, in which stages may have been inlined.
    pub fn of(function: &Function, dag: &Dag, id: TensorId) -> Option<Contraction> {
        let (tensor, typical, extents) = (&dag[id], dag[id].extents(), limits(function, id));
        let body = &tensor.compute().filter(|_| tensor.reduction() == Some(Reduction::Add))?.body;
        let guarded = Guarded::of(dag, id);
        let term = guarded.as_ref().map_or(body, |guarded| &guarded.term);
        let rank = tensor.shape.len();
        let long = |range: std::ops::Range<usize>| range.filter(|axis| extents[*axis] > 1);
        let moving = |index: &[Affine]| {
            long(0..extents.len()).filter(|axis| moves(index, *axis)).map(|axis| 1 << axis).sum()
        };
        let mut term = Term::of(term, dag, moving)?;
        let factors = term.reads.clone();
        // B is the operand that moves along the rows of the result.
        let is_moved_by = |axis: usize, read: usize| moves(factors[read].1, axis);
        let [first, second] = term.operands;
        let own_axis = |axis: &usize| is_moved_by(*axis, first) != is_moved_by(*axis, second);
        if is_moved_by((0..rank).rfind(own_axis)?, first) {
            term.swap();
        }
        let Term { operands: reads, cells, decoding, .. } = term;
        let group = |is_of: [bool; 2]| {
            Vec::from_iter(
                long(0..rank).filter(|axis| reads.map(|read| is_moved_by(*axis, read)) == is_of),
            )
        };
        let sides = [group([true, false]), group([false, true])];
        let batch = Vec::from_iter(long(0..rank).filter(|axis| !sides.concat().contains(axis)));

        let identity = tensor.identity();
        let view = |(id, index)| View::new(function, &dag[id], id, index, extents.len());
        let (a, b, c) =
            (view(factors[reads[0]])?, view(factors[reads[1]])?, view((id, &identity))?);
        let is_constant = |view: &View<'_>| view.tensor.definition == Definition::Constant;
        // The sum goes in the order of the operands that will not be laid out for it.
        let mut depth = Vec::from_iter(long(rank..extents.len()));
        let lead = [&a, &b]
            .into_iter()
            .min_by_key(|view| (is_constant(view), view.is_packable(&extents)))?;
        depth.sort_by_key(|axis| std::cmp::Reverse(lead.strides[*axis].abs()));

        let is_stencil = sides.iter().any(Vec::is_empty)
            && !(a.is_packable(&extents) && b.is_packable(&extents));
        if depth.is_empty() || is_stencil || batch.last() == long(0..rank).next_back().as_ref() {
            return None;
        }
        let (last, longest) = (*depth.last()?, *depth.iter().max_by_key(|axis| typical[**axis])?);
        let innermost =
            if typical[last] < MIN_RUN && typical[longest] >= 2 * MIN_RUN { longest } else { last };
        let slides = |view: &View<'_>| {
            let is_shared = |index: &Affine| long(0..rank).any(|axis| index.uses(Var(axis as u32)));
            view.index.iter().any(|index| index.uses(Var(innermost as u32)) && is_shared(index))
        };
        let two_innermost = |group: &Vec<usize>| {
            group.last_chunk().map(|[next, inner]| [typical[*inner], typical[*next]])
        };
        let symbols = function.extents(id);
        let fixed = |group: &[usize]| {
            group
                .iter()
                .all(|axis| symbols[*axis].as_constant().is_some())
                .then(|| size(group, &typical))
        };
        let groups = [&sides[0], &sides[1], &depth];
        let [m, n, k] = groups.map(|group| fixed(group));
        // An axis counts in an operand's layout even if it typically has one step.
        let stated = Vec::from_iter(
            typical.iter().zip(&extents).map(|(size, most)| *size.max(most.min(&2))),
        );
        // The cells of a word have to be neighbours along the innermost loop, from a multiple of four on.
        let has_words = |view: &View<'_>| {
            let var = Var(innermost as u32);
            let mut moved = view.index.iter().filter(|index| index.uses(var));
            let is_aligned =
                |index: &Affine| (index - var).is_multiple_of(4) && !(index - var).uses(var);
            moved.next().is_some_and(is_aligned) && moved.next().is_none()
        };
        let takes_words = has_words(&a) && has_words(&b) && guarded.is_none();
        let operand = |side: usize, groups| {
            let own = [&a, &b][side].operand(groups, &batch, &stated);
            let is_whole = decoding.bytes.is_none() || is_constant([&a, &b][side]);
            // A step that takes many terms reads more of an input than the one cell that stands for it.
            let major = if is_whole { own.major } else { [Major::Row, Major::Column][side] };
            let own_cells =
                if is_whole { own.cells } else { Cells { is_packable: false, ..Cells::PLAIN } };
            Operand { factor: cells[side].filter(|_| takes_words), major, cells: own_cells, ..own }
        };
        let product = Product {
            batch: (!batch.is_empty()).then(|| Some(size(&batch, &typical))),
            m,
            n,
            k,
            a: operand(0, [&sides[0], &depth]),
            b: operand(1, [&depth, &sides[1]]),
            c: c.operand([&sides[0], &sides[1]], &batch, &stated),
            alpha: Factor::Constant(1.0),
            beta: Factor::Constant(0.0),
            nesting: Nesting {
                sides: sides.each_ref().map(two_innermost),
                depth: (depth.len() > 1).then_some(typical[innermost]),
                slides: slides(&a) || slides(&b),
                has_epilogue: false,
                is_guarded: guarded.is_some(),
                typical: groups.map(|group| Some(size(group, &typical))),
                decoding,
            },
        };
        let is_read_once = |tensor: TensorId| {
            let all = dag.tensors.iter().flat_map(Tensor::reads);
            let own = factors.iter().filter(|(read, _)| *read == tensor).count();
            all.filter(|(read, _)| *read == tensor).count()
                == if decoding.bytes.is_some() { own } else { 1 }
        };
        let once = |(view, at): (&View<'_>, usize)| {
            let may =
                is_constant(view) && view.is_packable(&extents) && is_read_once(factors[at].0);
            may.then_some(Packing::Once)
        };
        let bound = |group: &Vec<usize>| {
            Some(size(group, &extents)).filter(|most| fixed(group).is_none() && *most < MAX_CELLS)
        };
        let is_companion = |at: &usize| {
            let (id, index) = factors[*at];
            dag[id].definition == Definition::Constant
                && reads.iter().all(|read| factors[*read].0 != id)
                && factors.iter().position(|(other, _)| *other == id) == Some(*at)
                && is_read_once(id)
                && depth.iter().any(|axis| moves(index, *axis))
        };
        let companions = (0..factors.len()).filter(is_companion).collect();
        let packing = [(&a, reads[0]), (&b, reads[1])].map(once);
        let mut request = Request { packing, up_to: groups.map(bound), ..Request::default() };
        if packing[1].is_none() && depth.len() == 1 {
            request.tiles = streaming(&product, request.up_to);
        }
        Some(Contraction {
            batch,
            sides,
            depth,
            innermost,
            reads,
            companions,
            product,
            limits: extents,
            request,
        })
    }
}
