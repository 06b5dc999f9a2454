//! A node's DAG, whose sizes may be symbolic, as a function that can be compiled.
//!
//! A function has sizes of its own, each free within its bounds, and has to prove that its reads
//! stay inside. The fewer its sizes, the simpler its code, and the more nodes share it. So the
//! model's sizes are first taken whole, and are taken apart only as far as the proof needs.

mod guards;

use anyhow::{Result, anyhow};
use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::{Dag, Function, MAX_CELLS, Passing, Size, TYPICAL_SIZES, Tensor};

use crate::sizes::{Dim, Sizes, Symbol, is_stand_in, is_symbol};

/// A size that can be negative is passed with up to this much added.
const MAX_SHIFT: i64 = MAX_CELLS / 2;

/// A shape, as a node's DAG has it.
pub fn extents(shape: &[Dim]) -> Vec<i64> {
    shape.iter().map(Dim::as_extent).collect()
}

/// The symbols in the indices of its formulas.
fn symbols_in_formulas(dag: &Dag) -> Vec<Var> {
    let mut vars = Vec::new();
    let indices = dag.tensors.iter().filter_map(Tensor::compute).flat_map(|it| it.body.indices());
    indices.for_each(|index| index.collect_vars(&mut vars));
    vars.retain(|var| is_symbol(*var));
    vars
}

pub fn is_static(dag: &Dag) -> bool {
    !dag.tensors.iter().flat_map(Tensor::extents).any(is_stand_in)
        && symbols_in_formulas(dag).is_empty()
}

/// A function, and how a node calls it.
pub struct Instance {
    pub function: Function,
    /// The value of each of its sizes.
    pub sizes: Vec<Dim>,
    /// It is not for the calls in which one of these is 0, since those write nothing.
    pub unless_zero: Vec<Dim>,
}

/// What the sizes of a function are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Basis {
    /// Each extent is one.
    Extents,
    /// Each symbol is one, which keeps the sums among the extents.
    Symbols,
    /// The same, but a quotient by a number is written out, as a strided window needs.
    Dividends,
}

struct Builder<'a> {
    table: &'a Sizes,
    basis: Basis,
    /// Each with what is added to it.
    sizes: Vec<(Dim, i64)>,
}

impl Builder<'_> {
    /// As one of the function's sizes, where `Var(n)` is number `n`.
    fn whole(&mut self, size: Dim, shift: i64) -> Affine {
        let size = (size, shift);
        let number = self.sizes.iter().position(|other| *other == size).unwrap_or_else(|| {
            self.sizes.push(size);
            self.sizes.len() - 1
        });
        Var(number as u32) - shift
    }

    fn symbol(&mut self, var: Var, may_divide: bool) -> Affine {
        if let Symbol::Quotient([dividend, divisor]) = self.table.symbol(var)
            && let Some(divisor) = divisor.as_constant().filter(|_| may_divide)
        {
            return self.sum(&dividend, false).floor_div(divisor);
        }
        let size = self.table.dim(var.into());
        let shift = -size.range()[0].clamp(-MAX_SHIFT, 0);
        self.whole(size, shift)
    }

    fn sum(&mut self, sum: &Affine, may_divide: bool) -> Affine {
        let mut vars = Vec::new();
        sum.collect_vars(&mut vars);
        let own = Vec::from_iter(vars.iter().map(|var| self.symbol(*var, may_divide)));
        sum.substitute(&|var| Some(own[vars.iter().position(|other| *other == var)?].clone()))
    }

    fn extent(&mut self, extent: i64) -> Affine {
        match self.table.of_extent(extent) {
            _ if !is_stand_in(extent) => extent.into(),
            size if self.basis == Basis::Extents => self.whole(size, 0),
            size => self.sum(size.affine(), self.basis == Basis::Dividends),
        }
    }

    /// No size is planned for more than `most_typical`.
    fn build(
        mut self,
        dag: &Dag,
        adds_guards: bool,
        most_typical: i64,
    ) -> Result<Instance, String> {
        let of_tensor = |tensor: &Tensor| {
            Vec::from_iter(tensor.extents().into_iter().map(|it| self.extent(it)))
        };
        let extents = Vec::from_iter(dag.tensors.iter().map(of_tensor));
        let (vars, may_divide) = (symbols_in_formulas(dag), self.basis == Basis::Dividends);
        let own = Vec::from_iter(
            vars.iter().map(|var| Function::in_formula(&self.symbol(*var, may_divide))),
        );
        let replaced = |var: Var| Some(own[vars.iter().position(|other| *other == var)?].clone());
        let mut dag = dag.clone();
        for compute in dag.tensors.iter_mut().filter_map(Tensor::compute_mut) {
            compute.body = compute.body.map_indices(|index| index.substitute(&replaced));
        }

        let empties_outputs = |number: u32| {
            let vanishes = |extent: &Affine| extent.with(Var(number), 0) == Affine::default();
            dag.outputs()
                .iter()
                .all(|id| extents[id.0][..dag[*id].shape.len()].iter().any(vanishes))
        };
        let (mut declared, mut sizes, mut unless_zero) = (Vec::new(), Vec::new(), Vec::new());
        for ((size, shift), number) in self.sizes.into_iter().zip(0..) {
            let value = size + shift;
            let [mut least, most] = value.range().map(|end| end.clamp(0, MAX_CELLS));
            if least == 0 && empties_outputs(number) {
                least = 1;
                unless_zero.push(value.clone());
            }
            // A bound that is so far off would only keep equal kernels apart.
            let most = if most >= MAX_SHIFT { MAX_CELLS } else { most.max(1) };
            let typical = value.typical().min(most_typical + shift).min(most).max(least.max(1));
            declared.push(Size::new(&format!("N{number}")).from(least).to(most).typical(typical));
            sizes.push(value);
        }
        if adds_guards {
            guards::add(&mut dag, &extents, &declared);
        }
        let declare = |id: hopt_passes::te::TensorId| (extents[id.0].clone(), Passing::default());
        let mut function = Function::over(&dag, declared, declare)?;
        dag.outputs().into_iter().for_each(|id| function.output(id));
        Ok(Instance { function, sizes, unless_zero })
    }
}

/// Fails if the DAG is not valid.
pub fn instance(dag: &Dag, table: &Sizes) -> Result<Instance> {
    if is_static(dag) {
        dag.check().map_err(|fault| anyhow!(fault))?;
    }
    instance_of_valid(dag, table)
}

/// For a DAG that is made of checked ones. Its simplified indices may no longer show that a read is
/// never reached.
pub fn instance_of_valid(dag: &Dag, table: &Sizes) -> Result<Instance> {
    if is_static(dag) {
        let function = dag.clone().into();
        return Ok(Instance { function, sizes: Vec::new(), unless_zero: Vec::new() });
    }
    let ways = [
        (Basis::Extents, false),
        (Basis::Symbols, false),
        (Basis::Dividends, false),
        (Basis::Symbols, true),
        (Basis::Extents, true),
    ];
    let mut fault = String::new();
    // A tensor with many symbolic axes may be too large at their typical sizes.
    for most_typical in [MAX_CELLS].into_iter().chain(TYPICAL_SIZES.into_iter().skip(2)) {
        for (basis, adds_guards) in ways {
            match (Builder { table, basis, sizes: Vec::new() }).build(
                dag,
                adds_guards,
                most_typical,
            ) {
                Ok(instance) => return Ok(instance),
                Err(own) => fault = own,
            }
        }
    }
    Err(anyhow!(fault))
}
