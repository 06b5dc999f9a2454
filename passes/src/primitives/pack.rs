//! Copies the part of a buffer that a loop touches into a local buffer with a layout of its own.

use std::collections::HashMap;

use super::parallelize::privatize;
use super::{check_plain, remove_dead_values, simplify, single_lower_bound};
use crate::Refusal;
use crate::analysis::{Digit, Effect, Facts, Footprint, Layout, Site, sites};
use crate::ir::{
    Access, Affine, Block, Branch, BufferId, Kernel, Loop, Op, Role, Scalar, Stmt, Value, Var,
};
use crate::ir::{Type, rename_values, visit, visit_mut};

pub struct Staging<'a> {
    pub source: BufferId,
    pub layout: &'a Layout,
    pub fill: Fill<'a>,
    pub max_bytes: i64,
}

/// When the packed buffer is filled.
#[derive(Clone, Copy)]
pub enum Fill<'a> {
    /// By loops of its own, which visit the cells in the order of a buffer with this layout.
    Before(&'a Layout),
    /// The loop's first iteration stores each value that it loads. Later ones must read no other.
    FirstIteration,
}

pub struct Packed {
    pub buffer: BufferId,
    /// The outermost loops of the copy in and, if the buffer is written, of the copy back.
    pub copies: Vec<Var>,
}

/// Packs what the loop over `around` touches of a buffer, just before that loop.
///
/// The copy covers the footprint's bounding box, cut to the buffer's bounds. Where the loop only
/// widens what it reads, the copy does the widening. Where it writes, the whole box is copied
/// back, so cells that the loop skips keep their values.
pub fn pack(kernel: &mut Kernel, around: Var, staging: &Staging<'_>) -> Result<Packed, Refusal> {
    let source = kernel.buffer(staging.source).clone();
    let traversal = match staging.fill {
        Fill::Before(traversal) => traversal,
        Fill::FirstIteration => staging.layout,
    };
    if ![staging.layout, traversal].iter().all(|layout| layout.is_valid_for(source.shape.len())) {
        return Err(Refusal::Invalid(format!("the layout does not fit {}", source.name)));
    }
    let place = kernel.place(around);
    let mut nest = vec![Stmt::For(kernel.get(around).clone())];
    let mut touched = sites(kernel, &nest, &Facts::at(kernel, &place));
    touched.retain(|site| site.buffer() == staging.source);
    let footprint = Footprint::of(&touched).ok_or_else(|| {
        Refusal::Unsupported(format!(
            "the loop touches no block of {} of constant size",
            source.name
        ))
    })?;
    if let Fill::FirstIteration = staging.fill {
        check_first_reads_all(kernel.get(around), &touched)?;
    }
    touched.iter().try_for_each(|site| check_lanes(site, &footprint, staging.layout))?;
    let is_written = touched.iter().any(|site| site.effect != Effect::Read);
    let threads = kernel.enclosing_loops(&place).into_iter().filter(|each| each.marks.parallel);
    let threads: Vec<Var> = threads.map(|each| each.var).collect();
    if is_written && !threads.is_empty() {
        return Err(Refusal::unsupported("threads would copy back each other's cells"));
    }

    let widened = if is_written { None } else { widened_type(&nest, staging.source) };
    let element = widened.unwrap_or(source.element);
    let shape = staging.layout.shape(&footprint.extents);
    let bytes = shape.iter().copied().fold(element.bytes(), i64::saturating_mul);
    if bytes > staging.max_bytes {
        let (name, most) = (&source.name, staging.max_bytes);
        return Err(Refusal::Unsupported(format!(
            "{name}'s block takes {bytes} bytes, over the {most} allowed"
        )));
    }
    let buffer = kernel.add_local(&format!("{}_packed", source.name), element, &shape);
    let copier = Copier { kernel, staging, footprint: &footprint, buffer };
    let mut copies = Vec::new();
    if let Fill::FirstIteration = staging.fill {
        nest = vec![Stmt::For(copier.fill_in_first_iteration(kernel.get(around)))];
    } else {
        copier.redirect(&mut nest);
        copies.push(copier.copy_nest(traversal, true));
        copies.extend(is_written.then(|| copier.copy_nest(traversal, false)));
    }
    let vars: Vec<Var> = copies.iter().map(|copy| copy.var).collect();
    let mut replacement: Block = copies.into_iter().map(Stmt::For).collect();
    let between = replacement.len().min(1);
    replacement.splice(between..between, nest);
    kernel.replace(around, replacement);
    threads.into_iter().for_each(|threads| privatize(kernel, buffer, threads));
    remove_dead_values(kernel);
    simplify(kernel);
    Ok(Packed {
        buffer,
        copies: vars.into_iter().filter(|var| kernel.find(*var).is_some()).collect(),
    })
}

/// Refuses a loop in which a later iteration may read a cell that the first does not.
fn check_first_reads_all(around: &Loop, touched: &[Site<'_>]) -> Result<(), Refusal> {
    let lower = single_lower_bound(around)?;
    check_plain(around)?;
    if touched.iter().flat_map(|site| &site.loops).any(|each| each.marks.parallel) {
        return Err(Refusal::unsupported(
            "threads in the first iteration could fill the same cell",
        ));
    }
    let is_repeated = |site: &Site<'_>| {
        // Loops that do not move the access may shrink, as long as each runs at first.
        let idle: Vec<&&Loop> =
            site.loops[1..].iter().filter(|each| !site.access.uses(each.var)).collect();
        let at_first = |expr: &Affine| {
            let pinned = idle
                .iter()
                .rev()
                .fold(expr.clone(), |expr, each| expr.with(each.var, &each.lower[0]));
            pinned.with(around.var, &lower)
        };
        let is_reached = |clause: &Vec<Affine>| {
            let first: Vec<Affine> = clause.iter().map(at_first).collect();
            first == *clause
                || !site.facts.allows(&first.iter().map(|expr| -(expr + 1)).collect::<Vec<_>>())
        };
        site.effect == Effect::Read
            && !site.access.uses(around.var)
            && site.facts.clauses().iter().all(is_reached)
    };
    if touched.iter().all(is_repeated) {
        Ok(())
    } else {
        Err(Refusal::unsupported("the first iteration does not read all that the others do"))
    }
}

/// Refuses a vector or window that would not be one run of cells in the packed buffer.
fn check_lanes(site: &Site<'_>, footprint: &Footprint, layout: &Layout) -> Result<(), Refusal> {
    if matches!(site.stmt, Stmt::Call(_)) {
        return Err(Refusal::unsupported("a micro-kernel depends on the buffer's layout"));
    }
    let Some(lanes) = &site.access.lanes else { return Ok(()) };
    let strides = layout.strides(lanes.axis);
    let start = &site.access.index[lanes.axis] - &footprint.corner[lanes.axis];
    let mut offset = start.clone();
    let lane = &site.cell[lanes.axis] - &site.access.index[lanes.axis];
    for stride in &strides[..strides.len() - 1] {
        offset = offset.modulo(*stride);
        if !site.facts.implies(&(Affine::from(stride - 1) - &offset - &lane)) {
            return Err(Refusal::unsupported("a vector would straddle two panels"));
        }
    }
    Ok(())
}

/// The type to which every value loaded from `source` is widened, if nothing else uses any.
fn widened_type(nest: &Block, source: BufferId) -> Option<Scalar> {
    let (mut loaded, mut uses) = (Vec::new(), Vec::new());
    visit(nest, &mut |stmt| match stmt {
        Stmt::Let(value, Op::Load(access)) if access.buffer == source => loaded.push(*value),
        _ => {}
    });
    let loaded: std::collections::HashSet<Value> = loaded.into_iter().collect();
    visit(nest, &mut |stmt| {
        if stmt.operands().iter().any(|operand| loaded.contains(operand)) {
            uses.push(if let Stmt::Let(wide, Op::Widen(_)) = stmt {
                Some(wide.ty.element)
            } else {
                None
            });
        }
    });
    let first = *uses.first()?;
    first.filter(|_| uses.iter().all(|each| *each == first))
}

struct Copier<'a> {
    kernel: &'a Kernel,
    staging: &'a Staging<'a>,
    footprint: &'a Footprint,
    buffer: BufferId,
}

impl Copier<'_> {
    fn packed(&self, access: &Access) -> Access {
        let layout = self.staging.layout;
        let pairs = access.index.iter().zip(&self.footprint.corner);
        let offsets: Vec<Affine> = pairs.map(|(index, corner)| index - corner).collect();
        let mut lanes = access.lanes.clone();
        if let Some(lanes) = &mut lanes {
            let unit = Digit { axis: lanes.axis, stride: 1 };
            lanes.axis =
                layout.0.iter().position(|digit| *digit == unit).expect("the layout is valid");
        }
        Access { buffer: self.buffer, index: layout.index(&offsets), lanes }
    }

    /// Makes `nest` use the packed buffer.
    fn redirect(&self, nest: &mut Block) {
        let element = self.kernel.buffer(self.buffer).element;
        let (mut wide_loads, mut renames) = (HashMap::new(), HashMap::new());
        visit_mut(nest, &mut |stmt| {
            if let Stmt::Let(wide, Op::Widen(narrow)) = stmt {
                renames.extend(wide_loads.get(narrow).map(|load| (*wide, *load)));
            }
            if stmt.access().is_none_or(|access| access.buffer != self.staging.source) {
                return;
            }
            stmt.accesses_mut().into_iter().for_each(|access| *access = self.packed(access));
            if let Stmt::Let(value, _) = stmt
                && value.ty.element != element
            {
                let wide = self.kernel.fresh_value(Type { element, ..value.ty });
                wide_loads.insert(std::mem::replace(value, wide), wide);
            }
        });
        rename_values(nest, &renames);
    }

    fn fill_in_first_iteration(&self, around: &Loop) -> Loop {
        let (mut first, _) = self.kernel.duplicate(&around.body);
        self.store_after_loads(&mut first);
        let mut later = around.body.clone();
        self.redirect(&mut later);
        let conditions = vec![&around.lower[0] - around.var];
        Loop {
            body: vec![Stmt::If(Branch { conditions, then: first, otherwise: later })],
            ..around.clone()
        }
    }

    fn store_after_loads(&self, block: &mut Block) {
        let element = self.kernel.buffer(self.buffer).element;
        for mut stmt in std::mem::take(block) {
            stmt.blocks_mut().into_iter().for_each(|nested| self.store_after_loads(nested));
            block.push(stmt.clone());
            if let Stmt::Let(mut value, Op::Load(access)) = stmt
                && access.buffer == self.staging.source
            {
                if value.ty.element != element {
                    value =
                        self.kernel.define(block, Type { element, ..value.ty }, Op::Widen(value));
                }
                block.push(Stmt::Store(self.packed(&access), value));
            }
        }
    }

    fn copy_nest(&self, traversal: &Layout, is_inward: bool) -> Loop {
        let (kernel, source) = (self.kernel, self.kernel.buffer(self.staging.source));
        let Footprint { corner, extents } = self.footprint;
        let mut index = corner.clone();
        // Where each axis's cells end: at the box, the buffer, and each enclosing loop's next step.
        let ends = |axis: usize| vec![&corner[axis] + extents[axis], source.shape[axis].clone()];
        let mut ends: Vec<Vec<Affine>> = (0..index.len()).map(ends).collect();
        let mut strides: Vec<_> =
            (0..index.len()).map(|axis| traversal.strides(axis).into_iter()).collect();
        let mut loops = Vec::new();
        for &Digit { axis, .. } in &traversal.0 {
            let stride = strides[axis].next().expect("each digit has a stride");
            let upper =
                ends[axis].iter().map(|end| (end - &index[axis]).ceil_div(stride)).collect();
            let mut each = Loop::new(kernel.fresh_var(), upper, Role::Copy.into(), Block::new());
            each.lower.extend((stride == 1).then(|| -index[axis].clone()));
            index[axis] = &index[axis] + each.var * stride;
            ends[axis].insert(0, &index[axis] + stride);
            loops.push(each);
        }

        let outside = Access::new(self.staging.source, index);
        let inside = self.packed(&outside);
        let (from, to) = if is_inward { (outside, inside) } else { (inside, outside) };
        let mut body = Block::new();
        let mut value = kernel.define(&mut body, source.element, Op::Load(from));
        let element = kernel.buffer(self.buffer).element;
        if element != source.element {
            value = kernel.define(&mut body, element, Op::Widen(value));
        }
        body.push(Stmt::Store(to, value));
        let innermost = Loop { body, ..loops.pop().expect("a footprint has an axis") };
        loops
            .into_iter()
            .rev()
            .fold(innermost, |inner, outer| Loop { body: vec![Stmt::For(inner)], ..outer })
    }
}
