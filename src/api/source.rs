//! What a [`Compiler`](super::Compiler) reads.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use hopt_graph::onnx::proto;

use crate::content::{self, Content};
use crate::mlir::source::{self, MAX_FILE_BYTES};
use crate::onnx::{self, Bytes, Settings};

/// An ONNX model, a tensor expression or MLIR, in a file or in memory. `into()` makes one of a path.
#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    bytes: Option<Bytes>,
}

impl Source {
    /// An expression's file must end in `.te`.
    pub fn file(path: impl Into<PathBuf>) -> Source {
        Source { path: path.into(), bytes: None }
    }

    /// What a file would hold, such as a `String` or a `Vec<u8>`. A model keeps it, to compile from.
    pub fn in_memory(contents: impl AsRef<[u8]> + Send + Sync + 'static) -> Source {
        Source { path: "<input>".into(), bytes: Some(Arc::new(contents)) }
    }

    pub(super) fn name(&self) -> &Path {
        &self.path
    }

    pub(super) fn model(&self, settings: Settings) -> onnx::Model {
        // It may be read again, after the process has changed its directory.
        let whole = || std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        match &self.bytes {
            Some(bytes) => onnx::Model::of_bytes(&self.path, bytes.clone(), settings),
            None => onnx::Model::new(&whole(), settings, Vec::new(), &[]),
        }
    }

    pub(super) fn read(&self, settings: Settings) -> Result<Content> {
        let bytes = self.bytes.as_deref().map(AsRef::as_ref);
        if bytes.map_or_else(|| content::holds_model(&self.path), proto::is_model) {
            return Ok(Content::Model(Box::new(self.model(settings))));
        }
        ensure!(settings.dimensions.is_empty(), "dimensions and typical sizes are for ONNX models");
        let Some(bytes) = bytes else { return Content::read(&self.path, |_| ()) };
        let limit = MAX_FILE_BYTES >> 20;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the text is past the limit of {limit} MiB");
        Content::of_text(source::Source::decode_module(self.path.display().to_string(), bytes)?)
    }
}

impl From<&Path> for Source {
    fn from(path: &Path) -> Source {
        Source::file(path)
    }
}

impl From<PathBuf> for Source {
    fn from(path: PathBuf) -> Source {
        Source::file(path)
    }
}
