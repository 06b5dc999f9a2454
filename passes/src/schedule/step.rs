//! The steps of a schedule, in Rust and as lines of text. `docs/schedules.md` says what each does.

use std::fmt;
use std::str::FromStr;

use super::Schedule;
use crate::analysis::{Digit, Layout};

/// Each names the stage that it acts on, which is the tensor that the stage computes.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Makes `axis.0`, and one more loop of each extent given.
    Split {
        stage: String,
        axis: String,
        factors: Vec<i64>,
    },
    /// Splits each loop, and puts all the outer parts before the inner ones.
    Tile {
        stage: String,
        axes: Vec<(String, i64)>,
    },
    /// Makes `outer+inner` of two neighbours.
    Fuse {
        stage: String,
        outer: String,
        inner: String,
    },
    /// Puts these loops in this order, in the places that they have.
    Reorder {
        stage: String,
        axes: Vec<String>,
    },
    Vectorize {
        stage: String,
        axis: String,
    },
    /// Fully, if there is no factor.
    Unroll {
        stage: String,
        axis: String,
        factor: Option<i64>,
    },
    /// An empty `axis` leaves the choice to the rules of `-hopt-parallel`.
    Parallel {
        stage: String,
        axis: String,
    },
    ComputeAt {
        stage: String,
        host: String,
        axis: String,
    },
    ComputeInline {
        stage: String,
    },
    /// Without a layout, it takes the one that the loops read front to back. Each read of the tensor
    /// gets a copy of its own, and `A:2` names only the second.
    CacheRead {
        stage: String,
        tensor: String,
        placement: Placement,
        layout: Option<Layout>,
    },
    /// Moves the computation to a new stage `stage_local`, which the stage copies.
    CacheWrite {
        stage: String,
    },
    /// Moves a reduction to a new stage `stage_partial`, which keeps `parts` results apart: those of
    /// every `parts`-th term or, if `is_outer`, of consecutive runs.
    Rfactor {
        stage: String,
        axis: String,
        parts: i64,
        is_outer: bool,
    },
    /// Leaves it to the rules of `-hopt-prefetch`.
    PrefetchAll {
        stage: String,
    },
    /// Asks for what the loop reads this many iterations later.
    Prefetch {
        stage: String,
        tensor: String,
        axis: String,
        distance: i64,
    },
    Tensorize {
        stage: String,
        axis: String,
        routine: String,
    },
}

/// When a tensor is packed.
#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    /// Ahead of the calls. It must be a constant.
    Once,
    /// In each iteration of a stage's loop, or else once in each call. If it `is_fused`, the first
    /// pass over the data stores what it loads.
    At { place: Option<(String, String)>, is_fused: bool },
}

const FORMS: [&str; 14] = [
    "split STAGE LOOP FACTOR...",
    "tile STAGE LOOP FACTOR [LOOP FACTOR]...",
    "fuse STAGE OUTER INNER",
    "reorder STAGE LOOP...",
    "vectorize STAGE LOOP",
    "unroll STAGE LOOP [FACTOR]",
    "parallel STAGE [LOOP]",
    "compute_at STAGE HOST LOOP",
    "compute_inline STAGE",
    "cache_read STAGE TENSOR[:READ] (once | at root | at HOST LOOP) [fused] [layout AXIS[/STRIDE]...]",
    "cache_write STAGE",
    "rfactor STAGE LOOP PARTS [outer]",
    "prefetch STAGE [TENSOR LOOP DISTANCE]",
    "tensorize STAGE LOOP ROUTINE",
];

/// A positive number, or a product of some.
pub(crate) fn count(word: &str) -> Option<i64> {
    let factor = |text: &str| text.parse().ok().filter(|factor| *factor > 0);
    word.split('*')
        .try_fold(1_i64, |product, text| Some(product.saturating_mul(factor(text)?).min(1 << 40)))
}

fn cache_read(stage: &str, tensor: &str, rest: &[&str]) -> Option<Step> {
    let digit = |word: &&str| {
        let (axis, stride) = word.split_once('/').unwrap_or((word, "1"));
        Some(Digit { axis: axis.parse().ok()?, stride: count(stride)? })
    };
    let (rest, layout) = match rest.iter().position(|word| *word == "layout") {
        Some(at) => {
            (&rest[..at], Some(Layout(rest[at + 1..].iter().map(digit).collect::<Option<_>>()?)))
        }
        None => (rest, None),
    };
    let is_fused = rest.last() == Some(&"fused");
    let placement = match rest[..rest.len() - usize::from(is_fused)] {
        ["once"] if !is_fused => Placement::Once,
        ["at", "root"] => Placement::At { place: None, is_fused },
        ["at", host, axis] => Placement::At { place: Some((host.into(), axis.into())), is_fused },
        _ => return None,
    };
    Some(Step::CacheRead { stage: stage.into(), tensor: tensor.into(), placement, layout })
}

fn step(words: &[&str]) -> Option<Step> {
    let [kind, name, rest @ ..] = words else { return None };
    let (stage, word) = ((*name).to_owned(), |at: usize| rest[at].to_owned());
    Some(match (*kind, rest) {
        ("split", [_, _, ..]) => Step::Split {
            stage,
            axis: word(0),
            factors: rest[1..].iter().map(|word| count(word)).collect::<Option<_>>()?,
        },
        ("tile", [_, _, ..]) => {
            let axis = |pair: &[&str]| Some((pair[0].to_owned(), count(pair.get(1)?)?));
            Step::Tile { stage, axes: rest.chunks(2).map(axis).collect::<Option<_>>()? }
        }
        ("fuse", [_, _]) => Step::Fuse { stage, outer: word(0), inner: word(1) },
        ("reorder", [_, ..]) => Step::Reorder { stage, axes: (0..rest.len()).map(word).collect() },
        ("vectorize", [_]) => Step::Vectorize { stage, axis: word(0) },
        ("unroll", [_]) => Step::Unroll { stage, axis: word(0), factor: None },
        ("unroll", [_, factor]) => {
            Step::Unroll { stage, axis: word(0), factor: Some(count(factor)?) }
        }
        ("parallel", []) => Step::Parallel { stage, axis: String::new() },
        ("parallel", [_]) => Step::Parallel { stage, axis: word(0) },
        ("compute_at", [_, _]) => Step::ComputeAt { stage, host: word(0), axis: word(1) },
        ("compute_inline", []) => Step::ComputeInline { stage },
        ("cache_read", [tensor, rest @ ..]) => cache_read(name, tensor, rest)?,
        ("cache_write", []) => Step::CacheWrite { stage },
        ("rfactor", [_, parts] | [_, parts, "outer"]) => {
            Step::Rfactor { stage, axis: word(0), parts: count(parts)?, is_outer: rest.len() == 3 }
        }
        ("prefetch", []) => Step::PrefetchAll { stage },
        ("prefetch", [_, _, distance]) => {
            Step::Prefetch { stage, tensor: word(0), axis: word(1), distance: count(distance)? }
        }
        ("tensorize", [_, _]) => Step::Tensorize { stage, axis: word(0), routine: word(1) },
        _ => return None,
    })
}

impl Step {
    /// The complaint also knows `others`, the forms of the steps that another target adds.
    pub(crate) fn parse_among(line: &str, others: &[&str]) -> Result<Step, String> {
        let words: Vec<&str> = line.split_whitespace().collect();
        step(&words).ok_or_else(|| {
            let (forms, first) = ([&FORMS, others].concat(), words.first().unwrap_or(&""));
            let kinds = Vec::from_iter(forms.iter().filter_map(|form| form.split(' ').next()));
            match kinds.iter().position(|kind| kind == first) {
                Some(at) => format!("expected '{}', with positive numbers", forms[at]),
                None => format!(
                    "'{:.40}' is not a step; the steps are {}",
                    first.escape_debug().to_string(),
                    kinds.join(", ")
                ),
            }
        })
    }
}

impl FromStr for Step {
    type Err = String;

    fn from_str(line: &str) -> Result<Step, String> {
        Step::parse_among(line, &[])
    }
}

fn spaced(words: impl IntoIterator<Item = impl ToString>) -> String {
    words.into_iter().map(|word| format!(" {}", word.to_string())).collect()
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Split { stage, axis, factors } => {
                write!(out, "split {stage} {axis}{}", spaced(factors))
            }
            Step::Tile { stage, axes } => write!(
                out,
                "tile {stage}{}",
                spaced(axes.iter().map(|(axis, factor)| format!("{axis} {factor}")))
            ),
            Step::Fuse { stage, outer, inner } => write!(out, "fuse {stage} {outer} {inner}"),
            Step::Reorder { stage, axes } => write!(out, "reorder {stage}{}", spaced(axes)),
            Step::Vectorize { stage, axis } => write!(out, "vectorize {stage} {axis}"),
            Step::Unroll { stage, axis, factor } => {
                write!(out, "unroll {stage} {axis}{}", spaced(factor))
            }
            Step::Parallel { stage, axis } => {
                write!(out, "parallel {stage}{}", spaced((!axis.is_empty()).then_some(axis)))
            }
            Step::ComputeAt { stage, host, axis } => {
                write!(out, "compute_at {stage} {host} {axis}")
            }
            Step::ComputeInline { stage } => write!(out, "compute_inline {stage}"),
            Step::CacheRead { stage, tensor, placement, layout } => {
                let place = match placement {
                    Placement::Once => "once".into(),
                    Placement::At { place, is_fused } => {
                        let place = place
                            .as_ref()
                            .map_or("root".into(), |(host, axis)| format!("{host} {axis}"));
                        format!("at {place}{}", spaced(is_fused.then_some("fused")))
                    }
                };
                let digit = |Digit { axis, stride }: &Digit| {
                    if *stride == 1 { axis.to_string() } else { format!("{axis}/{stride}") }
                };
                let layout = layout
                    .as_ref()
                    .map(|layout| format!("layout{}", spaced(layout.0.iter().map(digit))));
                write!(out, "cache_read {stage} {tensor} {place}{}", spaced(layout))
            }
            Step::CacheWrite { stage } => write!(out, "cache_write {stage}"),
            Step::Rfactor { stage, axis, parts, is_outer } => {
                write!(out, "rfactor {stage} {axis} {parts}{}", spaced(is_outer.then_some("outer")))
            }
            Step::PrefetchAll { stage } => write!(out, "prefetch {stage}"),
            Step::Prefetch { stage, tensor, axis, distance } => {
                write!(out, "prefetch {stage} {tensor} {axis} {distance}")
            }
            Step::Tensorize { stage, axis, routine } => {
                write!(out, "tensorize {stage} {axis} {routine}")
            }
        }
    }
}

/// One method for each step.
impl Schedule {
    pub fn then(mut self, step: Step) -> Schedule {
        self.steps.push(step);
        self
    }

    pub fn split(self, stage: &str, axis: &str, factors: impl Into<Vec<i64>>) -> Schedule {
        self.then(Step::Split { stage: stage.into(), axis: axis.into(), factors: factors.into() })
    }

    pub fn tile<const N: usize>(self, stage: &str, axes: [(&str, i64); N]) -> Schedule {
        self.then(Step::Tile {
            stage: stage.into(),
            axes: axes.map(|(axis, factor)| (axis.into(), factor)).into(),
        })
    }

    pub fn fuse(self, stage: &str, outer: &str, inner: &str) -> Schedule {
        self.then(Step::Fuse { stage: stage.into(), outer: outer.into(), inner: inner.into() })
    }

    pub fn reorder<const N: usize>(self, stage: &str, axes: [&str; N]) -> Schedule {
        self.then(Step::Reorder { stage: stage.into(), axes: axes.map(String::from).into() })
    }

    pub fn vectorize(self, stage: &str, axis: &str) -> Schedule {
        self.then(Step::Vectorize { stage: stage.into(), axis: axis.into() })
    }

    pub fn unroll(self, stage: &str, axis: &str, factor: Option<i64>) -> Schedule {
        self.then(Step::Unroll { stage: stage.into(), axis: axis.into(), factor })
    }

    pub fn parallel(self, stage: &str, axis: &str) -> Schedule {
        self.then(Step::Parallel { stage: stage.into(), axis: axis.into() })
    }

    pub fn compute_at(self, stage: &str, host: &str, axis: &str) -> Schedule {
        self.then(Step::ComputeAt { stage: stage.into(), host: host.into(), axis: axis.into() })
    }

    pub fn compute_inline(self, stage: &str) -> Schedule {
        self.then(Step::ComputeInline { stage: stage.into() })
    }

    /// Packs in each iteration of a loop of `host`. [`Step::CacheRead`] has the other choices.
    pub fn cache_read(
        self,
        stage: &str,
        tensor: &str,
        (host, axis): (&str, &str),
        layout: Option<Layout>,
    ) -> Schedule {
        let placement = Placement::At { place: Some((host.into(), axis.into())), is_fused: false };
        self.then(Step::CacheRead { stage: stage.into(), tensor: tensor.into(), placement, layout })
    }

    pub fn cache_write(self, stage: &str) -> Schedule {
        self.then(Step::CacheWrite { stage: stage.into() })
    }

    pub fn rfactor(self, stage: &str, axis: &str, parts: i64) -> Schedule {
        self.then(Step::Rfactor { stage: stage.into(), axis: axis.into(), parts, is_outer: false })
    }

    pub fn prefetch(self, stage: &str) -> Schedule {
        self.then(Step::PrefetchAll { stage: stage.into() })
    }

    pub fn tensorize(self, stage: &str, axis: &str, routine: &str) -> Schedule {
        self.then(Step::Tensorize {
            stage: stage.into(),
            axis: axis.into(),
            routine: routine.into(),
        })
    }
}
