//! What a user's file holds: an expression, MLIR or a model.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use hopt_graph::onnx::proto;
use hopt_passes::te::Function;

use crate::codegen::expression;
use crate::mlir::source::Source;
use crate::onnx::Model;

pub enum Content {
    Expression(Box<Function>),
    Module(Source),
    Model(Box<Model>),
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// By its extension, or by how it starts. A pipe is not looked into, since it can be read only once.
pub fn holds_model(path: &Path) -> bool {
    let mut start = [0; 2];
    has_extension(path, "onnx")
        || path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && proto::is_model(&start)
}

impl Content {
    /// Of a file that holds no model. `look` sees the text before it is parsed.
    pub fn read(path: &Path, look: impl FnOnce(&Source)) -> Result<Content> {
        let is_expression = has_extension(path, "te");
        let source = if is_expression { Source::read(path) } else { Source::read_module(path) }?;
        look(&source);
        Ok(match is_expression {
            true => Content::Expression(Box::new(expression::parse(&source)?)),
            false => Content::Module(source),
        })
    }

    /// Of a text that has no file's name to go by. All MLIR that can be called has a `func.func`.
    pub fn of_text(source: Source) -> Result<Content> {
        let is_mlir =
            |line: &str| !line.trim_start().starts_with('#') && line.contains("func.func");
        match expression::parse(&source) {
            Err(_) if source.text.lines().any(is_mlir) => Ok(Content::Module(source)),
            parsed => Ok(Content::Expression(Box::new(parsed?))),
        }
    }
}
