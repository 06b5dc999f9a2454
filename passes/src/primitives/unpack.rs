//! Undoes packing: reads go to the original buffer again, and the copy disappears.

use super::simplify;
use crate::Refusal;
use crate::analysis::{Effect, Facts, Site, sites};
use crate::ir::{Access, Affine, BufferId, Kernel, Op, Role, Stmt, Storage, visit_mut};

/// `buffer` must be local, and filled by one scalar nest of copy loops before it is read.
pub fn unpack(kernel: &mut Kernel, buffer: BufferId) -> Result<(), Refusal> {
    let name = &kernel.buffer(buffer).name;
    let refusal = || Refusal::Unsupported(format!("{name} is not filled by one plain copy"));
    let all = sites(kernel, &kernel.body, &Facts::of(kernel));
    let own: Vec<&Site<'_>> = all.iter().filter(|site| site.buffer() == buffer).collect();
    let (store, reads) = own.split_first().ok_or_else(refusal)?;
    let copy_loops = store.loops.iter().filter(|each| each.is(Role::Copy));
    let copy_vars: Vec<_> = copy_loops.map(|each| each.var).collect();
    let source = match store.loops.last().map(|innermost| innermost.body.as_slice()) {
        Some([Stmt::Let(loaded, Op::Load(source)), Stmt::Store(_, stored)]) if loaded == stored => {
            source
        }
        _ => return Err(refusal()),
    };
    let is_plain_read =
        |site: &&Site<'_>| matches!(site.stmt, Stmt::Let(..)) && site.access.lanes.is_none();
    let is_source_written =
        all.iter().any(|site| site.buffer() == source.buffer && site.effect != Effect::Read);
    if kernel.buffer(buffer).storage != Storage::Local
        || source.lanes.is_some()
        || is_source_written
        || !reads.iter().all(is_plain_read)
    {
        return Err(refusal());
    }

    // Solve each packed index for the copy loop that steps through it.
    let slots: Vec<_> = store.access.index.iter().map(|_| kernel.fresh_var()).collect();
    let mut origin = source.index.clone();
    for (expr, slot) in store.access.index.iter().zip(&slots) {
        if let Some(var) = copy_vars.iter().find(|var| expr.coefficient(**var) == Some(1)) {
            let solved = Affine::from(*slot) - (expr - *var);
            origin.iter_mut().for_each(|index| *index = index.with(*var, &solved));
        }
    }
    // A copy loop that runs once may be missing from the packed index.
    for each in
        store.loops.iter().filter(|each| each.is(Role::Copy) && each.constant_trips() == Some(1))
    {
        origin.iter_mut().for_each(|index| *index = index.with(each.var, &each.lower[0]));
    }
    // What is left must mean the same at each read as it does at the copy.
    let is_local = |var| {
        store.binds(var) && (copy_vars.contains(&var) || !reads.iter().all(|read| read.binds(var)))
    };
    if copy_vars.is_empty() || origin.iter().any(|index| index.mentions(&is_local)) {
        return Err(refusal());
    }

    let (source, innermost) = (source.buffer, store.loops[store.loops.len() - 1].var);
    kernel.replace(innermost, Vec::new());
    visit_mut(&mut kernel.body, &mut |stmt| {
        for access in stmt.accesses_mut().into_iter().filter(|access| access.buffer == buffer) {
            let value =
                |var| slots.iter().position(|slot| *slot == var).map(|at| access.index[at].clone());
            *access =
                Access::new(source, origin.iter().map(|index| index.substitute(&value)).collect());
        }
    });
    simplify(kernel);
    Ok(())
}
