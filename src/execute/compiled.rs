//! An exported function that is loaded into this process, and its calls.
//!
//! It is the entry point that a library would have, so what is run, checked and timed here is what
//! `hopt build` ships.

use std::sync::Arc;

use anyhow::Result;
use hopt_passes::ir::Scalar;
use hopt_passes::product::Product;
use hopt_passes::schedule::Target;
use hopt_passes::te::{self, Arrangement, Data, Function};

use super::arguments::{self, Argument, Known, Value, Words};
use super::jit::Program;
use super::memory::{Array, Placement};
use super::{Arrays, watch};
use crate::codegen::export::signature::{self, Access, Returns, Role, Signature, Status};
use crate::codegen::export::{self, Caller, Exported};
use crate::codegen::expression::{self, Variant, choose_for};
use crate::codegen::{Options, llvm, pipeline};
use crate::npy;

/// Why a call did nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Arguments(String),
    #[error("out of memory: an allocation failed")]
    OutOfMemory,
}

pub struct Compiled {
    program: Program,
    /// Of each entry point. The first is the function itself, and the others pack its constants.
    signatures: Vec<Signature>,
    /// What its packed constants know it by.
    identity: Arc<()>,
    /// The most that a call uses.
    pub threads: usize,
}

/// A constant in the layout that one [`Operator`](crate::Operator) reads it in. It is `Send` and `Sync`.
#[derive(Debug)]
pub struct Packed {
    cells: Array,
    owner: Arc<()>,
    parameter: usize,
}

// Nothing writes its cells once it is made.
unsafe impl Sync for Packed {}

impl Packed {
    pub(crate) fn start(&self) -> *mut u8 {
        self.cells.view.start()
    }
}

impl Compiled {
    pub fn new(exported: Exported, options: &Options) -> Result<Compiled> {
        Compiled::load(exported, options, false)
    }

    pub fn of_expression(
        function: &Function,
        variants: &[Variant],
        options: &Options,
    ) -> Result<Compiled> {
        Compiled::new(
            export::expression::export(function, variants, "run", Caller::ThisProcess, options)?,
            options,
        )
    }

    /// By the user's schedule, or else the log's best, or else the default.
    pub fn as_chosen(function: &Function, options: &Options) -> Result<Compiled> {
        let target = Target::new(options.cpu_or_host(), options.threads);
        Compiled::of_expression(function, &choose_for(function, &target, options)?, options)
    }

    /// The same for operands that lie so. Those after the last of `arrangements` lie as declared.
    pub fn arranged(
        function: &Function,
        arrangements: &[Option<Arrangement>],
        options: &Options,
    ) -> Result<Compiled> {
        let pairs = expression::operands(function).into_iter().zip(arrangements);
        let pairs = Vec::from_iter(pairs.filter_map(|(id, it)| Some((id, it.clone()?))));
        Compiled::as_chosen(&te::arranged(function, &pairs).map_err(anyhow::Error::msg)?, options)
    }

    /// `attributes` are those of `hop.matmul`, as text.
    pub fn of_product(product: &Product, attributes: &str, options: &Options) -> Result<Compiled> {
        Compiled::new(
            export::product::export(product, attributes, "run", Caller::ThisProcess, options)?,
            options,
        )
    }

    /// One whose products can be checked by [`watch::during`].
    pub fn watched(exported: Exported, options: &Options) -> Result<Compiled> {
        Compiled::load(exported, options, true)
    }

    fn load(mut exported: Exported, options: &Options, is_watched: bool) -> Result<Compiled> {
        let machine = exported.lower(options)?;
        let Exported { module, interface } = exported;
        pipeline::guard_failures(&module);
        let hooks = is_watched.then(|| watch::hooks(&module));
        let names = Vec::from_iter(interface.functions.iter().map(|it| it.definition.as_str()));
        let jit = llvm::Options { hooks, ..llvm::Options::new(machine) };
        let program = Program::compile(&module, &names, &jit)?;
        let signatures =
            interface.functions.into_iter().map(|it| it.signature.expect("it has one"));
        let (signatures, threads) = (signatures.collect(), program.threads(options.threads));
        Ok(Compiled { program, signatures, identity: Arc::default(), threads })
    }

    pub fn signature(&self) -> &Signature {
        &self.signatures[0]
    }

    /// # Safety
    ///
    /// The words must be what the signature of the entry point describes.
    #[inline]
    pub unsafe fn call_with_words(&self, entry: usize, words: &[u64]) -> Result<(), Fault> {
        self.check_status(entry, unsafe { self.program.call(entry, words) })
    }

    #[inline]
    fn check_status(&self, entry: usize, bits: u64) -> Result<(), Fault> {
        let returned = bits as i32;
        match returned {
            _ if returned == 0 || self.signatures[entry].returns != Returns::Status => Ok(()),
            _ if returned == Status::OutOfMemory as i32 => Err(Fault::OutOfMemory),
            _ => Err(Fault::Arguments(format!("the function returned the status {returned}"))),
        }
    }

    /// Gives the constant that is parameter number `parameter` the layout that the function reads.
    pub fn pack(&self, parameter: usize, value: &Argument<'_>) -> Result<Packed, Fault> {
        self.pack_at(parameter, value, Placement::staggered(parameter))
    }

    /// The same for one call, which has no time for pages of its own.
    pub fn pack_on_heap(&self, parameter: usize, value: &Argument<'_>) -> Result<Packed, Fault> {
        self.pack_at(parameter, value, Placement::Heap)
    }

    fn pack_at(
        &self,
        parameter: usize,
        value: &Argument<'_>,
        placement: Placement,
    ) -> Result<Packed, Fault> {
        let declared = &self.signature().parameters[parameter];
        let (Some(array), Value::Array { view, .. }) = (declared.array(), &value.value) else {
            return Err(Fault::Arguments(format!("{} must be an array", declared.name)));
        };
        let (name, known) = (&declared.name, &mut Known::new());
        arguments::check_kind(name, &declared.role, value).map_err(Fault::Arguments)?;
        arguments::check_type(name, array, view, known).map_err(Fault::Arguments)?;
        // Its cost is paid once, so it may take any view.
        let needs_copy =
            array.packer.is_none() || arguments::admit(name, array, view, known).is_err();
        let dense = needs_copy.then(|| Array::copy_of(view, placement)).transpose();
        let dense = dense.map_err(|_| Fault::OutOfMemory)?;
        let cells = match array.packer {
            None => dense.expect("it is copied"),
            Some(packer) => {
                let result =
                    self.signatures[packer].parameters[1].array().expect("it packs to one");
                let shape = arguments::shape(result, &Known::new());
                let cells = Array::dense(view.element, &shape, placement)
                    .map_err(|_| Fault::OutOfMemory)?;
                let given = dense.as_ref().map_or(view, |dense| &dense.view);
                let words = [given, &cells.view].map(|view| view.start() as u64);
                // SAFETY: the first is checked, and the second is made for it.
                unsafe { self.call_with_words(packer, &words) }?;
                cells
            }
        };
        Ok(Packed { cells, owner: self.identity.clone(), parameter })
    }

    /// The words of a call, and the constants that had to be packed for it.
    fn prepare(
        &self,
        sizes: &[i64],
        given: &[Argument<'_>],
        placement: fn(usize) -> Placement,
    ) -> Result<(Words, Vec<Packed>), Fault> {
        let mut words =
            arguments::words(self.signature(), sizes, given).map_err(Fault::Arguments)?;
        let mut fresh = Vec::new();
        for ((number, parameter), argument) in self.signature().operands().zip(given) {
            let packed = match argument.value {
                Value::Packed(packed) => packed,
                _ if parameter.array().is_none_or(|array| array.packer.is_none()) => continue,
                _ => {
                    fresh.push(self.pack_at(number, argument, placement(number))?);
                    &fresh[fresh.len() - 1]
                }
            };
            if !Arc::ptr_eq(&packed.owner, &self.identity) || packed.parameter != number {
                let name = &parameter.name;
                return Err(Fault::Arguments(format!(
                    "{name} was not packed as such by this operator"
                )));
            }
            words[number] = packed.start() as u64;
        }
        Ok((words, fresh))
    }

    /// Runs on the caller's memory. `sizes` has all that the function has, or else none.
    pub fn call(&self, sizes: &[i64], arguments: &[Argument<'_>]) -> Result<(), Fault> {
        let (words, _packed) = self.prepare(sizes, arguments, |_| Placement::Heap)?;
        // SAFETY: the words are checked against the signature, and each argument borrows its memory.
        unsafe { self.call_with_words(0, &words) }
    }

    /// Returns the bits of its result, if that is a number. A check that fails in it ends just the call.
    ///
    /// # Safety
    ///
    /// The words must be what its signature describes.
    pub unsafe fn call_guarded(&self, words: &[u64]) -> Result<u64, Fault> {
        match unsafe { self.program.call_guarded(0, words) } {
            Ok(bits) => self.check_status(0, bits).map(|()| bits),
            Err(message) if message == Fault::OutOfMemory.to_string() => Err(Fault::OutOfMemory),
            Err(message) => Err(Fault::Arguments(message)),
        }
    }

    /// Makes so many calls on one array for each operand, which it checks only once.
    pub fn repeat(&self, arrays: &[Array], calls: u64) -> Result<(), Fault> {
        // SAFETY: each array owns its cells, which Rust reaches only through its view.
        let given = arrays.iter().map(|Array { view, .. }| unsafe {
            Argument::from_raw_parts(view.element, view.start(), &view.sizes, &view.strides, true)
        });
        let (words, _packed) = self.prepare(&[], &Vec::from_iter(given), Placement::staggered)?;
        // SAFETY: the words are checked against the signature.
        (0..calls).try_for_each(|_| unsafe { self.call_with_words(0, &words) })
    }

    /// Makes the outputs of a function that takes them last. `values` are of all that it reads.
    pub fn run(&self, values: &[&Data]) -> Result<Vec<Data>, Fault> {
        let signature = self.signature();
        let (wanted, found) = (signature.read().count(), values.len());
        if wanted != found {
            return Err(Fault::Arguments(format!(
                "the expression takes {wanted} inputs, not {found}"
            )));
        }
        let mut known = arguments::with_sizes(signature, &[]);
        let shapes = signature.read().zip(values).map(|((number, _), it)| (number, &it.shape[..]));
        arguments::solve(signature, &mut known, shapes);
        arguments::check_sizes(signature, &known).map_err(Fault::Arguments)?;
        let written = signature.operands().filter_map(|(_, it)| it.array());
        let written = Vec::from_iter(written.filter(|array| array.access != Access::Read));
        let (inputs, earlier) = values.split_at(signature.operands().count() - written.len());
        let mut earlier = earlier.iter();
        let output = |array: &signature::Array| match array.access {
            Access::Update => Ok((*earlier.next().expect("they are counted")).clone()),
            _ => zeros(array.kind.storage(), &arguments::shape(array, &known)),
        };
        let mut outputs: Vec<Data> = written.into_iter().map(output).collect::<Result<_, _>>()?;

        // An allocator may put bytes anywhere, though none that is common does.
        let stand_in = |data: &Data| {
            let is_astray =
                !data.bytes.as_ptr().addr().is_multiple_of(data.element.bytes() as usize);
            let is_whole = Argument::from(data).shape().is_some();
            (is_astray && is_whole).then(|| Array::of(data, Placement::Start)).transpose()
        };
        let stand_ins =
            inputs.iter().copied().chain(&outputs).map(stand_in).collect::<Result<Vec<_>>>();
        let mut stand_ins = stand_ins.map_err(|_| Fault::OutOfMemory)?;
        let own = inputs
            .iter()
            .map(|it| Argument::from(*it))
            .chain(outputs.iter_mut().map(Argument::from));
        let given =
            own.zip(&mut stand_ins).map(|(own, other)| other.as_mut().map_or(own, Argument::from));
        self.call(&[], &Vec::from_iter(given))?;
        for (output, stand_in) in outputs.iter_mut().zip(&stand_ins[inputs.len()..]) {
            stand_in.iter().for_each(|array| *output = array.view.data());
        }
        Ok(outputs)
    }
}

fn zeros(element: Scalar, shape: &[i64]) -> Result<Data, Fault> {
    let (count, mut bytes) =
        (shape.iter().copied().fold(element.bytes(), i64::saturating_mul), Vec::new());
    bytes.try_reserve_exact(count as usize).map_err(|_| Fault::OutOfMemory)?;
    bytes.resize(count as usize, 0);
    Ok(Data { element, shape: shape.into(), bytes })
}

/// The sizes of a call, and a value for each operand that it reads.
pub struct Values {
    pub sizes: Vec<i64>,
    pub operands: Vec<Data>,
}

/// A call whose arguments are its own, each between unreadable pages. It can be made many times.
pub struct Bound {
    code: Arc<Compiled>,
    /// One for each operand. A number is an array of one cell.
    pub arrays: Vec<Array>,
    words: Words,
    _packed: Vec<Packed>,
}

impl Bound {
    /// What is only written starts as bytes that are NaN.
    pub fn new(
        code: Arc<Compiled>,
        values: &Values,
        placement: fn(usize) -> Placement,
    ) -> Result<Bound> {
        let signature = code.signature();
        let known = arguments::with_sizes(signature, &values.sizes);
        arguments::check_sizes(signature, &known).map_err(Fault::Arguments)?;
        let (mut operands, mut arrays) = (values.operands.iter(), Vec::new());
        for (_, parameter) in signature.operands() {
            let placement = placement(arrays.len());
            let mut next = || operands.next().expect("each operand that is read has a value");
            let Role::Array(declared) = &parameter.role else {
                arrays.push(Array::of(next(), placement)?);
                continue;
            };
            let [shape, strides] =
                [arguments::shape, arguments::strides].map(|of| of(declared, &known));
            let mut array =
                Array::strided(declared.kind.storage(), &shape, &strides, 0, placement)?;
            match declared.access {
                Access::Write => array.bytes_mut().fill(0xff),
                _ => array.view.write(next()),
            }
            arrays.push(array);
        }
        let given = Vec::from_iter(arrays.iter_mut().map(Argument::from));
        let (words, packed) = code.prepare(&values.sizes, &given, placement)?;
        drop(given);
        Ok(Bound { code, arrays, words, _packed: packed })
    }

    #[inline]
    pub fn run(&mut self) -> Result<(), Fault> {
        // SAFETY: the words are checked against the signature, and point at memory that it owns.
        unsafe { self.code.call_with_words(0, &self.words) }
    }

    /// What the function may write, as it is now.
    pub fn outputs(&self) -> Arrays {
        let output = |((_, parameter), array): ((usize, &signature::Parameter), &Array)| {
            let declared = parameter.array().filter(|it| it.access != Access::Read)?;
            Some((
                parameter.name.clone(),
                npy::Array { kind: declared.kind, data: array.view.data() },
            ))
        };
        self.code.signature().operands().zip(&self.arrays).filter_map(output).collect()
    }
}

impl<'a> From<&'a mut Array> for Argument<'a> {
    fn from(Array { view, .. }: &'a mut Array) -> Self {
        // SAFETY: the array owns these cells.
        unsafe {
            Argument::from_raw_parts(view.element, view.start(), &view.sizes, &view.strides, true)
        }
    }
}
