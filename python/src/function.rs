//! A compiled expression or MLIR function.

use hopt::{Argument, Error, Port, Type};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyString, PyTuple};

use crate::arrays::{Few, Lender, places, released, to_numpy};
use crate::ports::{NodeArg, described};

/// A compiled tensor expression or MLIR function, as hopt.compile returns it.
///
/// Call it with its inputs, in order or by name. It returns its output, or a tuple if it has several.
/// An output that is given, by its name or in `out`, is written in place. A symbolic size that no shape
/// decides is given by its name.
#[pyclass(frozen, weakref, module = "hopt")]
pub struct Function(pub hopt::Function);

fn find<'a>(ports: &'a [Port], name: &str) -> Option<&'a Port> {
    ports.iter().find(|port| port.name == name)
}

/// The usual numbers, without the time that an array of one would take.
fn number<'a>(object: &Bound<'_, PyAny>, name: &str, inputs: &[Port]) -> Option<Argument<'a>> {
    // What is no input is a size.
    let Some(port) = find(inputs, name) else { return Some(object.extract::<i64>().ok()?.into()) };
    match port.ty? {
        _ if !(object.is_exact_instance_of::<PyInt>()
            || object.is_exact_instance_of::<PyFloat>()) =>
        {
            None
        }
        Type::F32 => Some(object.extract::<f32>().ok()?.into()),
        Type::F64 => Some(object.extract::<f64>().ok()?.into()),
        Type::I32 => Some(object.extract::<i32>().ok()?.into()),
        Type::I64 => Some(object.extract::<i64>().ok()?.into()),
        _ => None,
    }
}

#[pymethods]
impl Function {
    /// Returns what it reads, in order. That includes an output that it adds to.
    fn get_inputs(&self) -> Vec<NodeArg> {
        described(self.0.inputs())
    }

    /// Returns what it writes, in order.
    fn get_outputs(&self) -> Vec<NodeArg> {
        described(self.0.outputs())
    }

    #[pyo3(signature = (*arguments, **named))]
    fn __call__<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, inputs, outputs) = (arguments.py(), self.0.inputs(), self.0.outputs());
        if arguments.len() > inputs.len() {
            let (most, found) = (inputs.len(), arguments.len());
            return Err(PyTypeError::new_err(format!(
                "the number of inputs is {most}, but {found} are given"
            )));
        }
        let (mut keywords, mut out, mut placed) = (Few::new(), None, Vec::new());
        let mut given = Few::new();
        named.into_iter().flatten().for_each(|pair| keywords.push(pair));
        for (port, value) in inputs.iter().zip(arguments.iter_borrowed()) {
            given.push((port.name.as_str(), value));
        }
        for (keyword, value) in &keywords {
            let name = keyword.cast::<PyString>()?.to_str()?;
            let is_out = name == "out" && find(inputs, name).or(find(outputs, name)).is_none();
            match value.is_none() && (is_out || find(outputs, name).is_some()) {
                true => {}
                false if is_out => out = Some(value),
                false => given.push((name, value.as_borrowed())),
            }
        }
        placed.extend(places(out, outputs, 0..outputs.len())?);
        placed.iter().for_each(|(name, array)| given.push((name, array.as_borrowed())));

        let (mut lender, mut lent) = (Lender::default(), Few::new());
        for (name, value) in &given {
            let argument = match find(outputs, name) {
                Some(_) => lender.output(name, value)?,
                None => number(value, name, inputs)
                    .map_or_else(|| lender.input(name, value, inputs), Ok)?,
            };
            lent.push((*name, argument));
        }
        // A wrong keyword is a TypeError, as for any function.
        let as_type =
            |error| if let Error::Name(message) = error { Error::Type(message) } else { error };
        let made = released(py, || self.0.call(&lent).map_err(as_type))?;
        let mut results = made.into_iter().zip(outputs).map(|(made, port)| match made {
            Some(tensor) => to_numpy(py, tensor),
            None => Ok(given
                .iter()
                .find(|(name, _)| *name == port.name)
                .expect("it is given")
                .1
                .to_owned()),
        });
        match outputs.len() {
            0 | 1 => results.next().unwrap_or_else(|| Ok(py.None().into_bound(py))),
            _ => Ok(PyTuple::new(py, results.collect::<PyResult<Few<_>>>()?)?.into_any()),
        }
    }

    fn __repr__(&self) -> String {
        let names =
            |ports: &[Port]| Vec::from_iter(ports.iter().map(|it| it.name.as_str())).join(", ");
        format!("<hopt.Function ({}) -> ({})>", names(self.0.inputs()), names(self.0.outputs()))
    }
}
