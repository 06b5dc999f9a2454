//! `-hopt`: turns a product into loops.
//!
//! It builds the plain three loops, which are the iteration domain, and has ISL run them in the
//! order of a schedule. The later passes find their way by the roles that the loops get here.

use super::scale::Scaling;
use super::schedule;
use crate::Refusal;
use crate::ir::{Access, Affine, Block, Branch, BufferId, Kernel, Loop, Marks, Op};
use crate::ir::{Reduction, Role, Stmt, Value, Var};
use crate::machine::Machine;
use crate::plan;
use crate::primitives::{reschedule, simplify};
use crate::product::{
    Batching, Extent, Factor, Major, Operand, Product, Request, Resident, share_sizes,
};

/// The kernel takes A, B and C, each transposed if it is column-major. Each run-time factor
/// follows, alpha first, with an index that is 0 if the factor is zero, 1 if it is one, and else 2.
pub fn run(product: &Product, request: &Request, machine: &Machine) -> Result<Kernel, Refusal> {
    let mut kernel = Kernel::default();
    let mut matrix =
        |name, operand, sizes| Matrix::declare(&mut kernel, name, operand, product.batch, sizes);
    let a = matrix("A", product.a, [product.m, product.k]);
    let b = matrix("B", product.b, [product.k, product.n]);
    let c = matrix("C", product.c, [product.m, product.n]);
    let mut prologue = Block::new();
    let [alpha, beta] = [product.alpha, product.beta]
        .map(|factor| Scaling::declare(&mut kernel, factor, product.c.element, &mut prologue));

    let (batch, vars) = (kernel.fresh_var(), [(); 3].map(|()| kernel.fresh_var()));
    let [i, j, k] = vars;
    let mut body = Block::new();
    let mut load = |access: Access, operand: Operand| {
        let (wide, mut value) =
            (product.c.element, kernel.define(&mut body, operand.element, Op::Load(access)));
        if operand.element != wide {
            value = kernel.define(&mut body, wide, Op::Widen(value));
        }
        operand.reading.steps().fold(value, |value, (kind, number)| {
            let number = kernel.define(&mut body, wide, Op::Constant(number.into()));
            kernel.define(&mut body, wide, Op::Binary(kind, value, number))
        })
    };
    let (left, right) = (load(a.at(batch, i, k), product.a), load(b.at(batch, k, j), product.b));
    let multiply = |body: &mut Block, x: Value, y| kernel.define(body, x.ty, Op::FusableMul(x, y));
    let mut term = multiply(&mut body, left, right);
    if let Some(alpha) = alpha.multiplier() {
        term = multiply(&mut body, alpha, term);
    }
    body.push(Stmt::Update(c.at(batch, i, j), Reduction::Add, term));

    let depth = a.sizes[1].clone();
    let repeat = |var, size: &Affine, marks: Marks, body| {
        vec![Stmt::For(Loop::new(var, vec![size.clone()], marks, body))]
    };
    let body = repeat(k, &depth, Role::Depth.into(), body);
    let body = repeat(j, &c.sizes[1], Marks::default(), body);
    let mut body = repeat(i, &c.sizes[0], Marks::default(), body);
    if product.batch.is_some() {
        body = repeat(batch, &kernel.buffer(c.buffer).shape[0], Role::Block.into(), body);
    }
    // With nothing to add, A and B are not read, and C is still scaled.
    let conditions = alpha.when_not_zero().into_iter().chain([&depth - 1]).collect();
    let sum = match beta {
        Scaling::One if alpha.when_not_zero().is_none() => body,
        _ => vec![Stmt::If(Branch {
            conditions,
            then: body,
            otherwise: beta.whole(&kernel, c.buffer),
        })],
    };
    let bounds = request
        .up_to
        .iter()
        .zip(c.sizes.iter().chain([&depth]))
        .filter_map(|(most, size)| Some(Affine::from((*most)?) - size));
    // The later passes learn the bounds from this guard.
    let bounds: Vec<Affine> = bounds.collect();
    kernel.body =
        [prologue, if bounds.is_empty() { sum } else { vec![Branch::guard(bounds, sum)] }].concat();

    let is_blocked = request.schedule.is_none() && *request != Request::default();
    let place = kernel.place(if product.batch.is_some() { batch } else { i });
    let mut packing = request.packing.map(Option::unwrap_or_default);
    if let Some(time) = &request.schedule {
        reschedule(&mut kernel, i, 3, &schedule::given(time, request.tiles.ku, vars))?;
        schedule::demote_long_register_loops(&mut kernel);
    } else if is_blocked {
        // Only `-hopt-auto` or the user may turn packing off. Nor may prefetches follow, so the
        // tiles go along C's rows, where the hardware sees them coming.
        let along_rows = if product.c.major == Major::Column { Resident::A } else { Resident::B };
        let has_blocks = request.tiles.mc.or(request.tiles.nc).is_some();
        let resident = request.resident.or((!has_blocks).then_some(along_rows));
        let plan = plan::plan(
            product,
            &Request { packing: packing.map(Some), resident, ..request.clone() },
            machine,
        );
        packing = plan.packing;
        reschedule(&mut kernel, i, 3, &schedule::blocked(&plan, vars))?;
    }
    for (matrix, packing) in [&a, &b].into_iter().zip(packing) {
        kernel.buffers[matrix.buffer.0].packing = packing;
    }
    if is_blocked {
        beta.each_tile(&mut kernel, a.buffer, a.axis_of_columns());
    } else if !matches!(beta, Scaling::One) {
        let whole = beta.whole(&kernel, c.buffer);
        kernel.block_mut(&place).splice(0..0, whole);
    }
    if product.alpha == Factor::Constant(0.0) {
        kernel.body.retain(|stmt| matches!(stmt, Stmt::Let(..)));
        let whole = beta.whole(&kernel, c.buffer);
        kernel.body.extend(whole);
    }
    share_sizes(&mut kernel, [a, b, c].map(|matrix| matrix.operand.major == Major::Column));
    simplify(&mut kernel);
    Ok(kernel)
}

/// An operand as a kernel's parameter.
struct Matrix {
    buffer: BufferId,
    operand: Operand,
    /// Its rows and columns.
    sizes: [Affine; 2],
}

impl Matrix {
    fn declare(
        kernel: &mut Kernel,
        name: &str,
        operand: Operand,
        batch: Option<Extent>,
        sizes: [Extent; 2],
    ) -> Matrix {
        let shape = Matrix::arrange(operand, batch.flatten(), Some(1), sizes);
        let buffer =
            kernel.add_argument(name, operand.element, &shape, operand.major != Major::Neither);
        let mut sizes: [Affine; 2] =
            kernel.buffer(buffer).shape.last_chunk().expect("it is a matrix").clone();
        if operand.major == Major::Column {
            sizes.reverse();
        }
        Matrix { buffer, operand, sizes }
    }

    /// Puts sizes or indices in the order of the kernel's axes.
    fn arrange<T>(operand: Operand, each: T, broadcast: T, mut matrix: [T; 2]) -> Vec<T> {
        if operand.major == Major::Column {
            matrix.reverse();
        }
        let batch = match operand.batching {
            Batching::Absent => None,
            Batching::Broadcast => Some(broadcast),
            Batching::Each => Some(each),
        };
        batch.into_iter().chain(matrix).collect()
    }

    fn at(&self, batch: Var, row: Var, column: Var) -> Access {
        let index =
            Matrix::arrange(self.operand, batch.into(), 0.into(), [row.into(), column.into()]);
        Access::new(self.buffer, index)
    }

    fn axis_of_columns(&self) -> usize {
        let axes = Matrix::arrange(self.operand, false, false, [false, true]);
        axes.iter().position(|is_columns| *is_columns).expect("it has columns")
    }
}
