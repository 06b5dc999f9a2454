//! The step `cache_read`, and the reads that it names.

use super::{Cache, Location, MAX_LOOPS, State, invalid};
use crate::Refusal;
use crate::analysis::Layout;
use crate::ir::Affine;
use crate::schedule::Placement;
use crate::te::{Definition, TensorId};

/// Reads that agree in this are neighbours, and share a copy.
pub fn without_offsets(index: &[Affine]) -> Vec<Affine> {
    index.iter().map(|index| index - index.constant_term()).collect()
}

impl State {
    /// The places, among a stage's reads, of the first of each group of neighbours in `tensor`. With
    /// a `number`, only that group's.
    pub(crate) fn distinct_reads(
        &self,
        stage: TensorId,
        tensor: TensorId,
        number: Option<usize>,
    ) -> Vec<usize> {
        let (mut seen, mut places) = (Vec::new(), Vec::new());
        for (at, (read, index)) in self.dag[stage].reads().into_iter().enumerate() {
            let group = without_offsets(index);
            if read == tensor && !seen.contains(&group) {
                places.extend(number.is_none_or(|number| number == seen.len()).then_some(at));
                seen.push(group);
            }
        }
        places
    }

    /// How a step names the read at this place among a stage's: `A`, or `A:2` for the second of several.
    pub(crate) fn name_of_read(&self, stage: TensorId, place: usize) -> String {
        let reads = self.dag[stage].reads();
        let (tensor, group) = (reads[place].0, without_offsets(reads[place].1));
        let (name, groups) = (&self.dag[tensor].name, self.distinct_reads(stage, tensor, None));
        match groups.iter().position(|first| without_offsets(reads[*first].1) == group) {
            Some(number) if groups.len() > 1 => format!("{name}:{}", number + 1),
            _ => name.clone(),
        }
    }

    /// The cache that packs the read at this place among a stage's.
    pub(crate) fn cache_of_read(&self, stage: TensorId, place: usize) -> Option<&Cache> {
        self.caches(stage).first()?;
        let reads = self.dag[stage].reads();
        let (tensor, group) = (reads[place].0, without_offsets(reads[place].1));
        let is_its = |number: &Option<usize>| {
            let firsts = self.distinct_reads(stage, tensor, *number);
            firsts.iter().any(|first| without_offsets(reads[*first].1) == group)
        };
        let mut caches = self.caches(stage).iter().zip(&self.stages[stage.0].cached_reads);
        let found = caches
            .find(|(cache, number)| cache.tensor == tensor && (number.is_none() || is_its(number)));
        found.map(|(cache, _)| cache)
    }

    /// The tensor, and the number of the read from 0 if `name` has one.
    fn read_named(&self, stage: &str, name: &str) -> Result<(TensorId, Option<usize>), Refusal> {
        let numbered = name.rsplit_once(':').filter(|_| self.operand(stage, name).is_err());
        let Some((name, number)) = numbered else { return Ok((self.operand(stage, name)?, None)) };
        let tensor = self.operand(stage, name)?;
        let count = self.distinct_reads(self.find(stage)?, tensor, None).len();
        match number.parse::<usize>() {
            Ok(number) if (1..=count).contains(&number) => Ok((tensor, Some(number - 1))),
            _ => invalid(format!("the reads of {name} in {stage} are numbered from 1 to {count}")),
        }
    }

    pub(super) fn cache_read(
        &mut self,
        stage: &str,
        name: &str,
        placement: &Placement,
        layout: Option<Layout>,
    ) -> Result<(), Refusal> {
        let (own, (tensor, read)) = (self.find(stage)?, self.read_named(stage, name)?);
        let (location, is_fused) = match placement {
            Placement::Once if self.dag[tensor].definition != Definition::Constant => {
                return invalid(format!(
                    "{name} is not declared constant, so it may change from call to call"
                ));
            }
            Placement::Once if read.is_some() => {
                return invalid(
                    "a constant is packed once for all its reads; name it without a number".into(),
                );
            }
            Placement::Once => (Location::Nowhere, false),
            Placement::At { place: None, is_fused } => (Location::Root, *is_fused),
            Placement::At { place: Some((host, axis)), is_fused } => {
                (self.place(host, axis)?, *is_fused)
            }
        };
        let shape = &self.dag[tensor].shape;
        let is_padding = |layout: &Layout| {
            layout.0.iter().any(|digit| digit.stride > shape[digit.axis].max(1024))
        };
        if shape.is_empty()
            || layout.as_ref().is_some_and(|layout| {
                layout.0.len() > MAX_LOOPS
                    || !layout.is_valid_for(shape.len())
                    || is_padding(layout)
            })
        {
            return invalid(format!(
                "the layout does not fit {name}: each of its {} axes needs distinct strides, one of them 1",
                shape.len()
            ));
        }
        if self.looks_up(tensor) {
            return Err(Refusal::Unsupported(format!("{name} is indexed by values")));
        }
        let clashes = |id: TensorId, (cache, other): (&Cache, &Option<usize>)| {
            let is_same_read = id == own && read.zip(*other).is_none_or(|(a, b)| a == b);
            cache.tensor == tensor
                && (is_same_read || [cache.location, location].contains(&Location::Nowhere))
        };
        let caches = |id: TensorId| self.caches(id).iter().zip(&self.stages[id.0].cached_reads);
        if self.dag.ids().any(|id| caches(id).any(|cache| clashes(id, cache))) {
            return invalid(format!("{name} is packed already"));
        }
        self.stages[own.0].caches.push(Cache { tensor, location, is_fused, layout });
        self.stages[own.0].cached_reads.push(read);
        Ok(())
    }
}
