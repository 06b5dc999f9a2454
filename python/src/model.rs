//! A compiled or loaded model, and a decoder's cache.

use std::path::PathBuf;

use hopt::Error;
use pyo3::exceptions::{PyKeyError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList, PyMapping};

use crate::arrays::{Few, Lender, places, released, to_numpy};
use crate::errors::{count, raised};
use crate::ports::{NodeArg, described, number_of};

/// What hopt.Model holds.
#[pyclass(frozen, module = "hopt._native")]
pub struct Model(pub hopt::Model);

/// A decoder's keys and values, which stay in place from one step to the next.
///
/// Model.new_cache makes one. It serves one text, and one thread at a time. len() gives the positions that it
/// holds, and cache[name] a copy of one past or present. A step that fails leaves it as it was.
#[pyclass(module = "hopt")]
pub struct Cache(hopt::Cache);

#[pymethods]
impl Cache {
    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __contains__(&self, name: &str) -> bool {
        self.0.keeps(name) && !self.0.is_empty()
    }

    fn __getitem__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        match self.0.get(name) {
            Err(Error::Name(message)) => Err(PyKeyError::new_err(message)),
            outcome => to_numpy(py, raised(outcome)?),
        }
    }

    /// Takes back all but the first `length` positions. With 0, the cache is as good as new.
    fn truncate(&mut self, length: i64) -> PyResult<()> {
        count("length", length).map(|length| self.0.truncate(length))
    }
}

#[pyfunction]
pub fn load(py: Python<'_>, path: PathBuf, threads: Option<i64>) -> PyResult<Model> {
    let threads = threads.map(|threads| count("threads", threads)).transpose()?;
    // SAFETY: `hopt.load` tells its caller that the library's code runs.
    released(py, || unsafe { hopt::Model::load(path, threads) }).map(Model)
}

#[pymethods]
impl Model {
    fn get_inputs(&self) -> Vec<NodeArg> {
        described(self.0.inputs())
    }

    fn get_outputs(&self) -> Vec<NodeArg> {
        described(self.0.outputs())
    }

    fn new_cache(&self, capacity: i64) -> PyResult<Cache> {
        raised(self.0.cache(count("capacity", capacity)?)).map(Cache)
    }

    fn run<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
        out: Option<&Bound<'py, PyAny>>,
        cache: Option<&Bound<'py, Cache>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, ports) = (input_feed.py(), self.0.outputs());
        let busy = |_| PyValueError::new_err("another thread is using the cache");
        let mut cache = cache.map(Bound::try_borrow_mut).transpose().map_err(busy)?;
        let not_names = |_| PyTypeError::new_err("output_names must be a list of names, or None");
        let output_names = output_names
            .map(|it| it.extract::<Vec<PyBackedStr>>().map_err(not_names))
            .transpose()?;
        let mut cache = cache.as_deref_mut().map(|cache| &mut cache.0);
        let is_kept = |at: &usize| cache.as_ref().is_some_and(|it| it.keeps(&ports[*at].name));
        let wanted: Few<usize> = match output_names.filter(|names| !names.is_empty()) {
            Some(names) => {
                names.iter().map(|name| number_of(ports, name)).collect::<PyResult<_>>()?
            }
            None => (0..ports.len()).filter(|at| !is_kept(at)).collect(),
        };
        let fed: Few<(PyBackedStr, Bound<'py, PyAny>)> = match input_feed.cast::<PyDict>() {
            Ok(feed) => {
                feed.iter().map(|(name, it)| Ok((name.extract()?, it))).collect::<PyResult<_>>()?
            }
            Err(_) => input_feed
                .cast::<PyMapping>()?
                .items()?
                .iter()
                .map(|it| it.extract())
                .collect::<PyResult<_>>()?,
        };
        let places = places(out, ports, wanted.iter().copied())?;

        let (mut lender, mut inputs, mut outputs) = (Lender::default(), Few::new(), Few::new());
        for (name, value) in &fed {
            inputs.push((&**name, lender.input(name, value, self.0.inputs())?));
        }
        for (name, array) in &places {
            outputs.push((*name, lender.output(name, array)?));
        }
        let mut made = released(py, || self.0.call(&inputs, &outputs, cache.as_deref_mut()))?;
        let results = PyList::empty(py);
        for (position, at) in wanted.iter().enumerate() {
            let (name, first) = (&ports[*at].name, wanted.iter().position(|other| other == at));
            results.append(
                match (made[*at].take(), places.iter().find(|(own, _)| own == name), &cache) {
                    (Some(tensor), ..) => to_numpy(py, tensor)?,
                    (_, Some((_, array)), _) => array.clone(),
                    (.., Some(cache)) if first == Some(position) => {
                        to_numpy(py, raised(cache.get(name))?)?
                    }
                    _ => results.get_item(first.expect("it is among them"))?,
                },
            )?;
        }
        Ok(results)
    }
}
