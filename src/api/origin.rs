//! What a model is compiled from, and the builds for the calls that its general code cannot serve.

use std::sync::Arc;
use std::time::SystemTime;

use hopt_graph::Array;

use super::compiler::check_room;
use super::kept::Kept;
use super::operands::Operand;
use super::runnable::Runnable;
use super::{Compiler, Error};
use crate::codegen::Options;
use crate::diagnostic::Event;
use crate::execute::check_memory;
use crate::onnx::{self, Loaded};

/// Each has a copy of the weights.
const MAX_BUILDS: usize = 8;

/// The shape of each input, and the bytes of each whose value is compiled in.
type Circumstances = Vec<(Vec<i64>, Option<Vec<u8>>)>;

type Builds = Kept<Circumstances, Runnable>;

/// A file's length, and when it last changed.
pub type Stamp = (u64, Option<SystemTime>);

pub struct Origin {
    source: onnx::Model,
    stamp: Stamp,
    compiler: Compiler,
    builds: Arc<Builds>,
}

pub fn load(source: &onnx::Model, options: &Options) -> anyhow::Result<Loaded> {
    options.reporter.send(Event::Progress { done: 0, total: 1, message: "reading the model" });
    // The file, its packed weights and their place in memory are there at once.
    check_room(source.stamp().0.saturating_mul(3))?;
    Loaded::new(source, options)
}

/// `suits` is asked of each input: of its number, and of the shape and the value that a build is for.
fn find(
    builds: &Builds,
    suits: impl Fn(usize, &[i64], Option<&Vec<u8>>) -> bool,
) -> Option<Arc<Runnable>> {
    let all_suit = |all: &&Circumstances| {
        all.iter().zip(0..).all(|((shape, value), at)| suits(at, shape, value.as_ref()))
    };
    builds.with(|entries| {
        let key = entries.iter().map(|(key, _)| key).find(all_suit)?.clone();
        entries.get(&key).cloned()
    })
}

/// Refuses inputs that there is no room to copy, as the compiler does a few times.
fn check_copies(inputs: &[Operand<'_>]) -> anyhow::Result<()> {
    const COPIES: i64 = 4;
    let bytes = |it: &Operand<'_>| {
        it.view.sizes.iter().copied().fold(COPIES * it.ty.bytes() as i64, i64::saturating_mul)
    };
    let bytes = inputs.iter().map(bytes).fold(0, i64::saturating_add);
    check_room(bytes as u64).and_then(|()| check_memory(bytes))
}

impl Origin {
    /// `stamp` is that of the source when it was first read.
    pub fn new(source: onnx::Model, stamp: Stamp, compiler: Compiler) -> Origin {
        Origin { source, stamp, compiler, builds: Kept::new(MAX_BUILDS) }
    }

    /// The code for just these inputs.
    pub fn build_for(&self, inputs: &[Operand<'_>]) -> Result<Arc<Runnable>, Error> {
        let known = find(&self.builds, |at, shape, value| {
            let view = inputs[at].view;
            view.sizes[..] == *shape && value.is_none_or(|bytes| view.data().bytes == *bytes)
        });
        if let Some(known) = known {
            return Ok(known);
        }
        if self.source.stamp() != self.stamp {
            let reason =
                "code for just this call cannot be tried, since the model's file has changed";
            return Err(Error::File(std::io::ErrorKind::Other, reason.into()));
        }
        check_copies(inputs).map_err(Error::of_work)?;
        let array = |it: &Operand<'_>| {
            (String::from(it.name), Array { kind: it.ty.0, data: it.view.data() })
        };
        let arrays = Arc::new(Vec::from_iter(inputs.iter().map(array)));
        let (source, own) = (self.source.given(arrays.to_vec()), arrays.clone());
        let again = move |builds: &Builds| {
            find(builds, |at, shape, value| {
                let data = &own[at].1.data;
                data.shape == shape && value.is_none_or(|bytes| data.bytes == *bytes)
            })
        };
        self.builds.compile(&self.compiler, again, move |options| {
            let loaded = load(&source, options)?;
            let circumstance = |(at, (_, Array { data, .. })): (usize, &(String, Array))| {
                let is_fixed = loaded.blueprint.fixed.contains(&at);
                (data.shape.clone(), is_fixed.then(|| data.bytes.clone()))
            };
            Ok((arrays.iter().enumerate().map(circumstance).collect(), Runnable::new(loaded)))
        })
    }
}
