//! `-hopt-blis`: hands the inner three loops to BLIS's micro-kernel.
//!
//! That kernel has one tile size and reads packed panels, so the pass first changes the tile and
//! packs both operands to suit it.

use super::copy::{MAX_PACKED_BYTES, block_level, sites_of, source_order};
use super::{Remarks, copy_loops, has_vectors, loops_around, loops_with, scale::Scaling};
use crate::Refusal;
use crate::analysis::{Digit, Facts, Layout};
use crate::ir::{Access, BufferId, Kernel, Loop, Op, Role, Scalar, Stmt, Storage, Var, visit_mut};
use crate::machine::Machine;
use crate::primitives::{
    Fill, MicroKernel, Staging, distribute, pack, perfect_nest, retile, tensorize, unpack,
};

/// The micro-kernels load this many bytes past the end of a panel, and do not use them.
pub(crate) const OVERREAD_BYTES: i64 = 1024;

/// The shim in `runtime/blis.c`.
pub(crate) fn callee(element: Scalar) -> &'static str {
    if element == Scalar::F64 { "hopt_blis_dgemm" } else { "hopt_blis_sgemm" }
}

/// The sides of the register tile that the user asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GivenTile {
    pub mr: Option<i64>,
    pub nr: Option<i64>,
}

impl GivenTile {
    /// The tile that a user's schedule gives, as far as the kernel shows it.
    pub fn of_loops(kernel: &Kernel) -> GivenTile {
        let nest =
            loops_with(kernel, Role::Depth).first().and_then(|depth| Nest::at(kernel, *depth).ok());
        let side = |var: Var| Facts::around(kernel, var).max_trips(kernel.get(var));
        let is_cut =
            |nest: &Nest, axis: usize| kernel.get(nest.tiles[axis]).constant_trips() != Some(1);
        let [mr, nr] = [0, 1].map(|axis| {
            nest.as_ref().filter(|nest| is_cut(nest, axis)).and_then(|nest| side(nest.points[axis]))
        });
        GivenTile { mr, nr }
    }
}

pub fn run(kernel: &mut Kernel, machine: &Machine, given: GivenTile) -> Result<Remarks, Refusal> {
    // A tile can conflict only in a nest that the kernel could otherwise serve.
    let mut trial = kernel.clone();
    if let Err(refusal) = replace_tiles(&mut trial, machine, GivenTile::default()) {
        return Ok(vec![format!("BLIS's kernel is not called: {refusal}")]);
    }
    if given != GivenTile::default() {
        trial = kernel.clone();
        replace_tiles(&mut trial, machine, given)?;
    }
    *kernel = trial;
    Ok(Remarks::new())
}

fn replace_tiles(kernel: &mut Kernel, machine: &Machine, given: GivenTile) -> Result<(), Refusal> {
    if has_vectors(&kernel.body) {
        return Err(Refusal::unsupported("the loops are vector code already"));
    }
    // The micro-kernel does its own prefetching.
    visit_mut(&mut kernel.body, &mut |stmt| {
        stmt.blocks_mut()
            .into_iter()
            .for_each(|block| block.retain(|stmt| !matches!(stmt, Stmt::Prefetch(..))));
    });
    for buffer in (0..kernel.buffers.len()).map(BufferId) {
        if kernel.buffer(buffer).storage == Storage::Local && !sites_of(kernel, buffer).is_empty() {
            unpack(kernel, buffer)?;
        }
    }
    let depths = loops_with(kernel, Role::Depth);
    if depths.is_empty() {
        return Err(not_tiled());
    }
    for depth in depths {
        let nest = Nest::at(kernel, depth)?;
        let element = kernel.buffer(nest.output.buffer).element;
        let sizes = choose_tile(machine, element, given)?;
        // The loops that scale C keep the tiles that they have.
        for level in 0..2 {
            let around = loops_around(kernel, depth);
            let tile = around[around.len() - 1 - level];
            if tile.body.len() > 1 {
                distribute(kernel, tile.var)?;
            }
        }
        for (axis, size) in sizes.into_iter().enumerate() {
            retile(kernel, nest.tiles[axis], nest.points[axis], size)?;
        }
        let nest = Nest::at(kernel, depth)?;
        let left = pack_panels(kernel, &nest, 0, sizes[0])?;
        let right = pack_panels(kernel, &nest, 1, sizes[1])?;
        let callee = callee(element);
        let [row, column] = nest.points;
        tensorize(kernel, &MicroKernel { callee, depth, row, column, left, right })?;
    }
    copy_loops::vectorize_all(kernel, machine);
    crate::primitives::simplify(kernel);
    Ok(())
}

/// The shim runs a kernel either way round, so a user may give its tile transposed.
fn choose_tile(machine: &Machine, element: Scalar, given: GivenTile) -> Result<[i64; 2], Refusal> {
    let cpu = machine.name;
    let [mr, nr] = (machine.isa.blis_tile(element))
        .ok_or_else(|| Refusal::Unsupported(format!("there is none for {element} on {cpu}")))?;
    let suits = |[mr, nr]: &[i64; 2]| {
        given.mr.is_none_or(|side| side == *mr) && given.nr.is_none_or(|side| side == *nr)
    };
    let is_whole = given.mr.is_some() && given.nr.is_some();
    [[mr, nr], [nr, mr]].into_iter().take(1 + usize::from(is_whole)).find(suits).ok_or_else(|| {
        let sides = [("M_R", given.mr), ("N_R", given.nr)];
        let sides: Vec<String> = sides.iter().filter_map(|(name, side)| Some(format!("{name} = {}", (*side)?))).collect();
        Refusal::Invalid(format!(
            "the register tile {} conflicts with BLIS's {element} kernel for {cpu}, which is {mr}x{nr}; \
             give that tile, or none",
            sides.join(", ")
        ))
    })
}

fn not_tiled() -> Refusal {
    Refusal::unsupported("the loops do not end in a register tile of two loops under k")
}

/// The inner five loops. Each pair is for the output's rows, then its columns.
struct Nest {
    tiles: [Var; 2],
    depth: Var,
    points: [Var; 2],
    inputs: [Access; 2],
    output: Access,
}

impl Nest {
    fn at(kernel: &Kernel, depth: Var) -> Result<Nest, Refusal> {
        let around = loops_around(kernel, depth);
        let inner = perfect_nest(kernel, depth, 3);
        let (Some(tiles), [_, first, second]) = (around.last_chunk::<2>(), inner.as_slice()) else {
            return Err(not_tiled());
        };
        let output = second.body.iter().find_map(Stmt::written).ok_or_else(not_tiled)?.clone();
        let loads = second.body.iter().filter_map(|stmt| {
            if let Stmt::Let(_, Op::Load(access)) = stmt { Some(access.clone()) } else { None }
        });
        let mut inputs: [Access; 2] =
            loads.collect::<Vec<_>>().try_into().map_err(|_| not_tiled())?;
        if !tiles.iter().all(|each| each.is(Role::Tile)) || !first.is(Role::Register) {
            return Err(not_tiled());
        }
        // A loop that runs once may be missing from every index.
        let [rows, columns] = output.index.last_chunk().ok_or_else(not_tiled)?;
        let sort = |[first, second]: [&Loop; 2]| {
            if columns.uses(first.var) || rows.uses(second.var) {
                [second.var, first.var]
            } else {
                [first.var, second.var]
            }
        };
        let (tiles, points) = (sort(*tiles), sort([first, second]));
        let follows =
            |input: &Access, axis: usize| input.uses(tiles[axis]) || input.uses(points[axis]);
        if follows(&inputs[0], 1) || follows(&inputs[1], 0) {
            inputs.reverse();
        }
        Ok(Nest { tiles, depth, points, inputs, output })
    }
}

/// Packs input number `side` as panels `[k][size]`.
fn pack_panels(
    kernel: &mut Kernel,
    nest: &Nest,
    side: usize,
    size: i64,
) -> Result<BufferId, Refusal> {
    let input = &nest.inputs[side];
    let rank = input.index.len();
    let is_depth_last =
        input.index[rank - 1].uses(nest.depth) || input.index[rank - 2].uses(nest.points[side]);
    let (across, along) = if is_depth_last { (rank - 2, rank - 1) } else { (rank - 1, rank - 2) };
    let digits =
        (0..rank - 2).map(|axis| (axis, 1)).chain([(across, size), (along, 1), (across, 1)]);
    let layout = Layout(digits.map(|(axis, stride)| Digit { axis, stride }).collect());
    let reads = sites_of(kernel, input.buffer);
    let site = reads.iter().find(|site| site.binds(nest.depth)).ok_or_else(not_tiled)?;
    let around = site.loops[block_level(site)].var;
    let fill = Fill::Before(&source_order(&layout, rank));
    let staging =
        Staging { source: input.buffer, layout: &layout, fill, max_bytes: MAX_PACKED_BYTES };
    let packed = pack(kernel, around, &staging)?.buffer;
    allow_overreads(kernel, packed, OVERREAD_BYTES);
    Ok(packed)
}

/// Makes a local buffer of panels safe for a routine that reads whole panels, and some bytes more.
pub(crate) fn allow_overreads(kernel: &mut Kernel, packed: BufferId, bytes: i64) {
    let buffer = &mut kernel.buffers[packed.0];
    let outermost = buffer.shape[0].as_constant().unwrap_or(1);
    let step = buffer.bytes().unwrap_or(outermost) / outermost;
    buffer.shape[0] = (outermost + (bytes + step - 1) / step).into();
    // An edge panel is multiplied whole. What it holds past the edge must be harmless to compute on,
    // and unlike zero, NaN raises no flag when it meets an infinity.
    let mut clearing = Scaling::Zero.whole(kernel, packed);
    visit_mut(&mut clearing, &mut |stmt| {
        if let Stmt::Let(value, Op::Constant(number)) = stmt
            && value.ty.element.is_float()
        {
            *number = f64::NAN.into();
        }
    });
    kernel.body.splice(0..0, clearing);
}
