//! Lends Python's arrays to the crate, and hands the crate's tensors to NumPy. Neither copies.

use dlpark::DlpackFlags;
use dlpark::ffi::DLDeviceType;
use dlpark::python::ImportedDlpack;
use hopt::{Argument, Port, Tensor, Type};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};
use smallvec::SmallVec;

use crate::errors::raised;
use crate::ports::number_of;
use crate::types;

pub type Few<T> = SmallVec<[T; 6]>;

/// Keeps the memory of one call's arguments alive, whatever other threads do to their containers.
#[derive(Default)]
pub struct Lender<'py> {
    objects: Few<Bound<'py, PyAny>>,
    imported: Vec<ImportedDlpack>,
}

fn unsupported(name: &str, ty: impl std::fmt::Display) -> PyErr {
    PyTypeError::new_err(format!("'{name}' is of {ty}, which hopt does not support"))
}

fn is_sequence(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>()
}

/// Numbers of the type `wanted`. Floats that stand for integers keep their type, and so are refused.
fn converted<'py>(
    name: &str,
    numbers: Bound<'py, PyUntypedArray>,
    wanted: Type,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let is_float = [Type::F64, Type::F32, Type::F16, Type::BF16].contains(&wanted);
    let fits = match numbers.dtype().kind() {
        b'i' | b'u' => wanted != Type::BOOL,
        kind => kind == b'f' && is_float || numbers.is_empty(),
    };
    if !fits {
        return Ok(numbers);
    }
    let result = numbers.call_method1("astype", (types::dtype(numbers.py(), wanted)?,))?;
    if !is_float && !result.call_method0("tolist")?.eq(numbers.call_method0("tolist")?)? {
        return Err(PyOverflowError::new_err(format!(
            "'{name}' has a number that {wanted} cannot hold"
        )));
    }
    Ok(result.cast_into()?)
}

impl<'py> Lender<'py> {
    fn of_numpy<'a>(
        &mut self,
        name: &str,
        array: &Bound<'py, PyUntypedArray>,
        is_output: bool,
    ) -> PyResult<Argument<'a>> {
        let dtype = array.dtype();
        let ty = types::of_dtype(&dtype)?.ok_or_else(|| unsupported(name, &dtype))?;
        let (mut shape, mut strides, mut is_whole) = (Few::new(), Few::new(), true);
        let shift = ty.bytes().ilog2();
        for (size, stride) in array.shape().iter().zip(array.strides()) {
            is_whole &= stride.trailing_zeros() >= shift || *size < 2;
            shape.push(*size as i64);
            strides.push(*stride as i64 >> shift);
        }
        if !is_whole || dtype.is_native_byteorder() == Some(false) {
            if is_output {
                return Err(PyValueError::new_err(format!(
                    "the output '{name}' has its bytes swapped, or strides that are not whole cells"
                )));
            }
            let copy = array.call_method1("astype", (types::dtype(array.py(), ty)?, "C"))?;
            return self.of_numpy(name, copy.cast()?, false);
        }
        self.objects.push(array.clone().into_any());
        // SAFETY: NumPy describes this memory, and the lender keeps its array.
        unsafe {
            let fields = &(*array.as_array_ptr()).fields;
            let is_writable = fields.flags & NPY_ARRAY_WRITEABLE != 0;
            Ok(Argument::from_typed_parts(ty, fields.data.cast(), &shape, &strides, is_writable))
        }
    }

    fn of_dlpack<'a>(&mut self, name: &str, object: &Bound<'py, PyAny>) -> PyResult<Argument<'a>> {
        let malformed = |error| PyValueError::new_err(format!("'{name}' is malformed: {error}"));
        // PyTorch exports such a view without its sign.
        let is_negated = object.getattr_opt(intern!(object.py(), "is_neg"))?;
        if is_negated.map(|ask| ask.call0()?.is_truthy()).transpose()? == Some(true) {
            return Err(PyValueError::new_err(format!(
                "'{name}' is negated lazily; give its resolve_neg()"
            )));
        }
        let import =
            |it: &Bound<'py, PyAny>| dlpark::python::from_dlpack(it.as_borrowed(), None, None);
        let imported = match import(object) {
            // So the protocol tells of a producer that is older than its keywords.
            Err(error) if error.is_instance_of::<PyTypeError>(object.py()) => {
                import(&object.call_method0("__dlpack__")?)
            }
            outcome => outcome,
        }?;
        let tensor = imported.validate().map_err(malformed)?;
        if ![DLDeviceType::CPU, DLDeviceType::CUDAHOST].contains(&tensor.device().device_type) {
            return Err(PyValueError::new_err(format!("'{name}' is not in the CPU's memory")));
        }
        let ty = types::of_dlpack(tensor.dtype());
        let ty = ty.ok_or_else(|| {
            unsupported(
                name,
                format_args!(
                    "DLPack's type {} of {} bits",
                    tensor.dtype().code.0,
                    tensor.dtype().bits
                ),
            )
        })?;
        if tensor.data_ptr().is_null() && tensor.num_elements() > 0 {
            return Err(PyValueError::new_err(format!("'{name}' has no memory")));
        }
        let start =
            tensor.data_ptr().cast::<u8>().cast_mut().wrapping_add(tensor.byte_offset() as usize);
        let strides = tensor.strides_or_compact().map_err(malformed)?;
        let is_writable =
            !imported.flags().intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED);
        // SAFETY: its producer describes this memory, and the lender keeps the import.
        let argument =
            unsafe { Argument::from_typed_parts(ty, start, tensor.shape(), &strides, is_writable) };
        self.imported.push(imported);
        Ok(argument)
    }

    /// `None` if it is not an array of NumPy's or of a DLPack producer.
    fn in_place<'a>(
        &mut self,
        name: &str,
        object: &Bound<'py, PyAny>,
        is_output: bool,
    ) -> PyResult<Option<Argument<'a>>> {
        static SCALAR: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        match object.cast::<PyUntypedArray>() {
            Ok(array) => self.of_numpy(name, array, is_output).map(Some),
            // NumPy's newer scalars are producers too, but count as numbers in every version.
            Err(_) if object.is_instance(SCALAR.import(object.py(), "numpy", "generic")?)? => {
                Ok(None)
            }
            Err(_) if object.get_type().hasattr(intern!(object.py(), "__dlpack__"))? => {
                self.of_dlpack(name, object).map(Some)
            }
            Err(_) => Ok(None),
        }
    }

    /// The argument must not outlive the lender.
    pub fn output<'a>(&mut self, name: &str, object: &Bound<'py, PyAny>) -> PyResult<Argument<'a>> {
        self.in_place(name, object, true)?.ok_or_else(|| {
            PyTypeError::new_err(format!(
                "the output '{name}' must be an array, but is a {}",
                object.get_type()
            ))
        })
    }

    /// Likewise. A number or a list becomes an array, of the type that `ports` has for its name.
    pub fn input<'a>(
        &mut self,
        name: &str,
        object: &Bound<'py, PyAny>,
        ports: &[Port],
    ) -> PyResult<Argument<'a>> {
        if let Some(argument) = self.in_place(name, object, false)? {
            return Ok(argument);
        }
        let (py, port) = (object.py(), ports.iter().find(|port| port.name == name));
        let numpy = py.import(intern!(py, "numpy"))?;
        let mut array =
            numpy.call_method1(intern!(py, "asarray"), (object,))?.cast_into::<PyUntypedArray>()?;
        let has_own_type = array.ndim() > 0 && !is_sequence(object);
        if let Some(wanted) = port.and_then(|port| port.ty).filter(|_| !has_own_type) {
            array = converted(name, array, wanted)?;
        }
        self.of_numpy(name, &array, false)
    }
}

/// Runs `work` without the GIL.
pub fn released<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T, hopt::Error>,
) -> PyResult<T> {
    /// The arguments in the work are not `Send`, but it runs on this thread, and touches no object.
    struct Detachable<F>(F);
    unsafe impl<F> Send for Detachable<F> {}
    let work = Detachable(work);
    raised(py.detach(move || { work }.0()))
}

/// The array that `out` gives for each of some outputs: by name, or else for the `wanted` ones in order.
pub fn places<'a, 'py>(
    out: Option<&Bound<'py, PyAny>>,
    ports: &'a [Port],
    wanted: impl ExactSizeIterator<Item = usize>,
) -> PyResult<Vec<(&'a str, Bound<'py, PyAny>)>> {
    let Some(out) = out else { return Ok(Vec::new()) };
    if let Ok(by_name) = out.cast::<PyDict>() {
        let place = |(name, array): (Bound<'py, PyAny>, _)| {
            Ok((ports[number_of(ports, name.extract()?)?].name.as_str(), array))
        };
        return by_name.iter().map(place).collect();
    }
    let arrays: Few<_> = if is_sequence(out) {
        out.try_iter()?.collect::<PyResult<_>>()?
    } else {
        [out.clone()].into_iter().collect()
    };
    if arrays.len() != wanted.len() {
        let (found, wanted) = (arrays.len(), wanted.len());
        return Err(PyValueError::new_err(format!(
            "the number of outputs is {wanted}, but out has {found}"
        )));
    }
    let given = wanted.zip(arrays).filter(|(_, array)| !array.is_none());
    Ok(given.map(|(at, array)| (ports[at].name.as_str(), array)).collect())
}

/// The `base` of an array that hopt has made.
#[pyclass(frozen, module = "hopt._native")]
struct Memory {
    _tensor: Tensor,
}

pub fn to_numpy(py: Python<'_>, mut tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (dtype, start) = (types::dtype(py, tensor.ty())?, tensor.as_mut_ptr());
    let mut shape = Few::from_iter(tensor.shape().iter().map(|size| *size as isize));
    let owner = Bound::new(py, Memory { _tensor: tensor })?;
    // SAFETY: the tensor has these cells in row-major order, and the array keeps it. Each call takes over
    // the reference that it is given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            dtype.into_dtype_ptr(),
            shape.len() as i32,
            shape.as_mut_ptr(),
            std::ptr::null_mut(),
            start.cast(),
            NPY_ARRAY_WRITEABLE,
            std::ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
