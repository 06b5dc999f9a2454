//! Puts the loops that a stage was lowered to into the kernel that it was lifted from.

use std::collections::HashMap;

use super::stage::{Operand, Stage};
use crate::analysis::Facts;
use crate::ir::{Affine, Block, Buffer, BufferId, Kernel, Param, Storage, Value, Var};
use crate::ir::{rename_values, substitute, visit_mut};

pub struct Splicer<'a> {
    pub kernel: &'a mut Kernel,
    /// The buffers that earlier stages have brought. Each is done with them before the next starts.
    pub spare: &'a mut Vec<BufferId>,
    pub stage: &'a Stage,
    /// The values of its scalar operands.
    pub scalars: &'a [Value],
    pub facts: &'a Facts,
    /// The kernel's own sizes, which alone the shape of a buffer may have in it.
    pub symbols: &'a [Var],
}

impl Splicer<'_> {
    /// `None` if the loop IR cannot express the result.
    pub fn run(&mut self, lowered: &Kernel) -> Option<Block> {
        // No name that the copy gets may be one that the parameters have.
        let unused = lowered.fresh_var();
        while self.kernel.fresh_var() < unused {}
        let (mut body, _) = self.kernel.duplicate(&lowered.body);
        let sizes = &self.stage.sizes;
        let size = |var| {
            let at = lowered.params.iter().position(|param| *param == Param::Index(var));
            at.map(|at| sizes[at].clone())
        };
        substitute(&mut body, &size);
        let (mut windows, mut scalars) = (HashMap::new(), Vec::new());
        for (param, operand) in lowered.params[sizes.len()..].iter().zip(&self.stage.operands) {
            match (param, operand) {
                (Param::Buffer(id), Operand::Window(window)) => _ = windows.insert(*id, window),
                (Param::Scalar(value), Operand::Scalar(_)) => scalars.push(*value),
                _ => unreachable!("a kernel takes its function's operands in order"),
            }
        }
        rename_values(&mut body, &scalars.into_iter().zip(self.scalars.iter().copied()).collect());

        let (mut locals, mut is_placed) = (HashMap::new(), true);
        visit_mut(&mut body, &mut |stmt| {
            for access in stmt.accesses_mut() {
                let placed = match windows.get(&access.buffer) {
                    Some(window) => window.place(access),
                    None => {
                        let known = locals.get(&access.buffer).copied();
                        let taken = Vec::from_iter(locals.values().copied());
                        let local = known
                            .or_else(|| self.local(lowered.buffer(access.buffer), &size, &taken));
                        locals.extend(local.map(|local| (access.buffer, local)));
                        local.map(|buffer| crate::ir::Access { buffer, ..access.clone() })
                    }
                };
                is_placed &= placed.map(|placed| *access = placed).is_some();
            }
        });
        is_placed.then_some(body)
    }

    /// A buffer of the kernel that is at least as large as `wanted`, and not among `taken`.
    fn local(
        &mut self,
        wanted: &Buffer,
        size: &impl Fn(Var) -> Option<Affine>,
        taken: &[BufferId],
    ) -> Option<BufferId> {
        let bounded = |extent: &Affine| match extent.substitute(size) {
            extent if extent.mentions(&|var| !self.symbols.contains(&var)) => {
                self.facts.range(&extent).max.map(Affine::from)
            }
            extent => Some(extent),
        };
        let shape: Vec<Affine> = wanted.shape.iter().map(bounded).collect::<Option<_>>()?;
        let rows = |shape: &[Affine]| shape.first()?.as_constant();
        let fits = |id: &&BufferId| {
            let spare = self.kernel.buffer(**id);
            !taken.contains(id)
                && spare.element == wanted.element
                && rows(&spare.shape).and(rows(&shape)).is_some()
                && spare.shape[1..] == shape[1..]
        };
        if let Some(&id) = self.spare.iter().find(fits) {
            let spare = &mut self.kernel.buffers[id.0].shape;
            spare[0] = rows(spare).max(rows(&shape))?.into();
            return Some(id);
        }
        debug_assert_eq!(wanted.storage, Storage::Local);
        let id = self.kernel.add_local(&wanted.name, wanted.element, &[]);
        self.kernel.buffers[id.0].shape = shape;
        self.spare.push(id);
        Some(id)
    }
}
