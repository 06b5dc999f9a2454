//! Where the operands of tiled stages are packed.

use super::annotate::{Stride, stride};
use super::{NONE, Sketch};
use crate::te::Definition;

/// Gives each input of a tiled stage a knob for its packing. This waits until the stages before it
/// are inlined, since that changes what it reads.
pub fn add_knobs(sketch: &mut Sketch) {
    for (id, vector, places, starts) in std::mem::take(&mut sketch.operands) {
        let (dag, stage) = (sketch.state.dag.clone(), sketch.name(id));
        let reads = dag[id].reads();
        for (at, (read, index)) in reads.iter().enumerate() {
            let is_first = sketch.state.distinct_reads(id, *read, None).contains(&at);
            if dag[*read].compute().is_some()
                || index.is_empty()
                || !is_first
                || sketch.state.looks_up(*read)
            {
                continue;
            }
            let (name, is_broadcast) = (
                sketch.state.name_of_read(id, at),
                stride(&dag[*read], index, vector) == Stride::Fixed,
            );
            if dag[*read].definition == Definition::Constant
                && reads.iter().filter(|(other, _)| other == read).count() == 1
                && sketch.state.readers(*read).len() == 1
            {
                sketch.template.lines.push(format!("cache_read {stage} {name} once"));
                continue;
            }
            // A first pass over a window does not see all that later ones read.
            let may_fuse = !is_broadcast && index.iter().all(|index| index.terms().count() <= 1);
            let fused = places.iter().filter(|_| may_fuse).map(|place| format!("at {place} fused"));
            let choices = places
                .iter()
                .map(|place| format!("at {place}"))
                .chain(fused)
                .chain(["at root".into(), NONE.into()]);
            let choices: Vec<String> = choices.collect();
            let starts = if is_broadcast { [choices.len() - 1; 2] } else { starts };
            let placement =
                sketch.template.choice(&format!("{stage}_{name}_packing"), choices, &starts);
            sketch.template.lines.push(format!("cache_read {stage} {name} {placement}"));
        }
    }
}
