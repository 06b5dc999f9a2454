//! The steps of a schedule for a GPU, as lines of text. `docs/gpu.md` says what each does.

use std::fmt;
use std::str::FromStr;

use crate::Refusal;
use crate::schedule::{self, Refused, count};
use crate::te::TextError;

/// What runs the iterations of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Block,
    /// One thread runs them all, interleaved, as if each were a thread.
    Virtual,
    Thread,
}

impl Binding {
    const ALL: [Binding; 3] = [Self::Block, Self::Virtual, Self::Thread];

    pub fn name(self) -> &'static str {
        ["block", "vthread", "thread"][self as usize]
    }
}

/// How an operand is staged in shared memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub tensor: String,
    /// It is fetched in each iteration of this loop.
    pub axis: String,
    /// The cells that a thread fetches at once.
    pub vector: i64,
    /// The unused cells after each row.
    pub pad: i64,
    pub is_transposed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// One that a CPU's schedule may have too.
    Common(schedule::Step),
    Bind {
        stage: String,
        binding: Binding,
        axes: Vec<String>,
    },
    Share {
        stage: String,
        share: Share,
    },
    /// Keeps this many copies of what is shared at the loop, and fetches ahead into them.
    Pipeline {
        stage: String,
        axis: String,
        copies: i64,
    },
    /// Computes the reader's cell from each of the stage's sums, while that is in a register.
    Epilogue {
        stage: String,
        reader: String,
    },
    /// Keeps the registers so few that this many blocks fit one multiprocessor.
    Occupy {
        stage: String,
        blocks: i64,
    },
}

const FORMS: [&str; 5] = [
    "bind STAGE (block | vthread | thread) LOOP...",
    "share STAGE TENSOR at LOOP [vector CELLS] [pad CELLS] [transposed]",
    "pipeline STAGE LOOP COPIES",
    "epilogue STAGE READER",
    "occupy STAGE BLOCKS",
];

fn share(tensor: &str, axis: &str, mut options: &[&str]) -> Option<Share> {
    let mut take = |keyword: &str| match options {
        [first, value, rest @ ..] if *first == keyword => {
            options = rest;
            Some(*value)
        }
        _ => None,
    };
    let vector = take("vector").map_or(Some(1), count)?;
    let pad = take("pad").filter(|cells| *cells != "0").map_or(Some(0), count)?;
    let is_transposed = options == ["transposed"];
    let share = Share { tensor: tensor.into(), axis: axis.into(), vector, pad, is_transposed };
    (is_transposed || options.is_empty()).then_some(share)
}

fn step(words: &[&str]) -> Option<Step> {
    let [kind, stage, rest @ ..] = words else { return None };
    let stage = (*stage).to_owned();
    Some(match (*kind, rest) {
        ("bind", [name, axes @ ..]) if !axes.is_empty() => Step::Bind {
            stage,
            binding: Binding::ALL.into_iter().find(|binding| binding.name() == *name)?,
            axes: axes.iter().map(|axis| (*axis).to_owned()).collect(),
        },
        ("share", [tensor, "at", axis, options @ ..]) => {
            Step::Share { stage, share: share(tensor, axis, options)? }
        }
        ("pipeline", [axis, copies]) => {
            Step::Pipeline { stage, axis: (*axis).into(), copies: count(copies)? }
        }
        ("epilogue", [reader]) => Step::Epilogue { stage, reader: (*reader).into() },
        ("occupy", [blocks]) => Step::Occupy { stage, blocks: count(blocks)? },
        _ => return None,
    })
}

impl FromStr for Step {
    type Err = String;

    fn from_str(line: &str) -> Result<Step, String> {
        let words: Vec<&str> = line.split_whitespace().collect();
        match step(&words) {
            Some(step) => Ok(step),
            None => schedule::Step::parse_among(line, &FORMS).map(Step::Common),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Common(step) => step.fmt(out),
            Step::Bind { stage, binding, axes } => {
                write!(out, "bind {stage} {} {}", binding.name(), axes.join(" "))
            }
            Step::Share { stage, share: Share { tensor, axis, vector, pad, is_transposed } } => {
                write!(out, "share {stage} {tensor} at {axis}")?;
                if *vector > 1 {
                    write!(out, " vector {vector}")?;
                }
                if *pad > 0 {
                    write!(out, " pad {pad}")?;
                }
                out.write_str(if *is_transposed { " transposed" } else { "" })
            }
            Step::Pipeline { stage, axis, copies } => {
                write!(out, "pipeline {stage} {axis} {copies}")
            }
            Step::Epilogue { stage, reader } => write!(out, "epilogue {stage} {reader}"),
            Step::Occupy { stage, blocks } => write!(out, "occupy {stage} {blocks}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    pub steps: Vec<Step>,
}

impl Schedule {
    /// Also gives the line of each step.
    pub fn parse_located(text: &str) -> Result<(Schedule, Vec<usize>), TextError> {
        schedule::parse_steps(text).map(|(steps, lines)| (Schedule { steps }, lines))
    }

    pub fn for_cpu(&self) -> Result<schedule::Schedule, Refused> {
        let common = |(at, step): (usize, &Step)| match step {
            Step::Common(step) => Ok(step.clone()),
            _ => Err(Refused {
                step: at,
                text: step.to_string(),
                refusal: Refusal::Invalid("it is a step for GPUs, and the target is a CPU".into()),
            }),
        };
        let steps = self.steps.iter().enumerate().map(common).collect::<Result<_, _>>()?;
        Ok(schedule::Schedule { steps })
    }
}

impl From<&schedule::Schedule> for Schedule {
    fn from(common: &schedule::Schedule) -> Schedule {
        Schedule { steps: common.steps.iter().cloned().map(Step::Common).collect() }
    }
}

impl FromStr for Schedule {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Schedule, TextError> {
        Schedule::parse_located(text).map(|(schedule, _)| schedule)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| writeln!(out, "{step}"))
    }
}
