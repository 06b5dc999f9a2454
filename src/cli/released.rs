//! What release 0.1.0 exported here beside `main`, and the commands no longer use.

#![allow(deprecated)]

use std::path::{Path, PathBuf};

use anyhow::Result;
use hopt_passes::te::Dag;

use super::{Console, input, onnx};
use crate::codegen::log::{Damage, Log, report_damage};
use crate::content::Content;
use crate::mlir::source::Source;
use crate::onnx::Model;

pub use crate::diagnostic::one_line;
pub use crate::npy::read_all as read_arrays;
pub use crate::system::files::{check_distinct, check_writable, write_together};

/// What a file holds, by its extension.
pub enum Input {
    Expression(Dag),
    Module(Source),
    Model(Box<Model>),
}

impl Input {
    #[deprecated = "it is internal to the commands"]
    pub fn read(path: &PathBuf, flags: &onnx::Flags, written: &[&PathBuf]) -> Result<Input> {
        Ok(match input::open(path, flags, written, &Console::new())? {
            Content::Expression(function) => Input::Expression(function.to_string().parse()?),
            Content::Module(source) => Input::Module(source),
            Content::Model(model) => Input::Model(model),
        })
    }

    #[deprecated = "an error now carries its own diagnostics"]
    pub fn report<T>(&self, outcome: T) -> T {
        outcome
    }
}

#[deprecated = "an error now carries its own diagnostics"]
pub fn quoting<T>(_: &Source, outcome: T) -> T {
    outcome
}

#[deprecated = "`Log::damaged` has the lines"]
pub fn warn_of_damage(path: &Path, log: &Log) {
    let damage = Vec::from_iter(log.damaged.iter().copied().map(Damage::torn));
    report_damage(path, &damage, &Console::new().reporter);
}
