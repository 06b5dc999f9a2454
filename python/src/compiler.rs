//! The choices of `hopt.compile`, `hopt.InferenceSession` and `hopt.tune`, and what a search has found.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hopt::Source;
use hopt::tune::{Budget, Log};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use crate::arrays::{Lender, released};
use crate::function::Function;
use crate::model::Model;
use crate::process;

#[derive(FromPyObject)]
enum Readable {
    Contents(PyBackedBytes),
    File(PathBuf),
}

impl From<Readable> for Source {
    fn from(readable: Readable) -> Source {
        match readable {
            Readable::Contents(bytes) => Source::in_memory(bytes),
            Readable::File(path) => Source::file(path),
        }
    }
}

/// The least and the most of a dimension.
fn range(name: &str, sizes: &Bound<'_, PyAny>) -> PyResult<[i64; 2]> {
    sizes.extract().map(|size| [size; 2]).or_else(|_| sizes.extract()).map_err(|_| {
        PyTypeError::new_err(format!(
            "the dimension '{name}' takes a size, or the least and the most"
        ))
    })
}

/// What hopt.tune has found. Give it as the `log` of hopt.compile or hopt.InferenceSession.
#[pyclass(frozen, module = "hopt")]
pub struct Tuning {
    log: Arc<Log>,
    /// The number of trials that this search has made.
    #[pyo3(get)]
    trials: usize,
    /// How many times as fast as by default the kernels now are, all together.
    #[pyo3(get)]
    speedup: f64,
}

#[pymethods]
impl Tuning {
    fn __repr__(&self) -> String {
        format!("<hopt.Tuning trials={} speedup={:.3}>", self.trials, self.speedup)
    }
}

#[pyclass(frozen, module = "hopt._native")]
pub struct Compiler(hopt::Compiler);

#[pymethods]
impl Compiler {
    #[new]
    #[pyo3(signature = (*, threads=None, log=None, dims=None, typical=None, entry=None, disk_cache=true, flush_subnormals=false))]
    fn new(
        threads: Option<i64>,
        log: Option<&Bound<'_, PyAny>>,
        dims: Option<Vec<(String, Bound<'_, PyAny>)>>,
        typical: Option<Vec<(String, i64)>>,
        entry: Option<&str>,
        disk_cache: bool,
        flush_subnormals: bool,
    ) -> PyResult<Compiler> {
        let mut compiler = crate::observer::compiler(threads)?
            .disk_cache(disk_cache)
            .flush_subnormals(flush_subnormals);
        for (name, sizes) in dims.iter().flatten() {
            let [least, most] = range(name, sizes)?;
            compiler = compiler.dimension(name, least..=most);
        }
        compiler =
            typical.iter().flatten().fold(compiler, |it, (name, size)| it.typical(name, *size));
        compiler = entry.into_iter().fold(compiler, hopt::Compiler::entry);
        Ok(Compiler(match log.map(|log| (log, log.cast::<Tuning>())) {
            Some((_, Ok(tuning))) => compiler.log(tuning.get().log.clone()),
            Some((path, _)) => compiler.log_file(path.extract::<PathBuf>()?),
            None => compiler,
        }))
    }

    fn model(&self, py: Python<'_>, source: Readable) -> PyResult<Model> {
        released(py, || self.0.model(source)).map(Model)
    }

    fn function(&self, source: Readable, constants: &Bound<'_, PyDict>) -> PyResult<Function> {
        let (mut lender, names) = (Lender::default(), constants.keys().extract::<Vec<String>>()?);
        let lent = names.iter().zip(constants.values());
        let lent = lent.map(|(name, value)| Ok((name.as_str(), lender.input(name, &value, &[])?)));
        let lent: Vec<_> = lent.collect::<PyResult<_>>()?;
        // SAFETY: the manual says that a user's own loops can crash the process, as C code can.
        let compiler = unsafe { self.0.clone().trusting_mlir() };
        released(constants.py(), || compiler.function_with(source, &lent)).map(Function)
    }

    fn tune(
        &self,
        py: Python<'_>,
        source: Readable,
        log: Option<PathBuf>,
        seconds: Option<f64>,
        trials: Option<i64>,
        worker: Vec<OsString>,
    ) -> PyResult<Tuning> {
        /// About three years.
        const MAX_SECONDS: f64 = 1e8;
        let is_timely = seconds.is_none_or(|seconds| 0.0 < seconds && seconds <= MAX_SECONDS);
        if !is_timely || trials.is_some_and(|trials| trials < 1) {
            let complaint =
                format!("time and trials must be positive, and time at most {MAX_SECONDS:e}");
            return Err(PyValueError::new_err(complaint));
        }
        let (time, trials) = (seconds.map(Duration::from_secs_f64), trials.map(|it| it as usize));
        let (budget, worker) = (Budget { trials, time }, process::command(&worker));
        let (log, summary) = released(py, || self.0.tune(source, budget, log.as_deref(), worker))?;
        let speedup = summary.curve.last().copied().unwrap_or(1.0);
        Ok(Tuning { log: log.into(), trials: summary.records.len(), speedup })
    }
}
