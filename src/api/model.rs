//! An ONNX model that is ready to run.

use std::path::Path;

use anyhow::{Context, bail};
use hopt_graph::Kind;
use hopt_graph::onnx::Bound;

use super::operands::{self, Few, Operand};
use super::origin::{Origin, load};
use super::runnable::{Cache, Call, Outcome, Runnable};
use super::{Argument, Compiler, Error, Extent, Port, Source, Tensor, Type};
use crate::diagnostic::one_line;
use crate::execute::overlap::share_memory;
use crate::onnx::{Declared, Described, Linked};

/// A compiled ONNX model, for all the shapes that it takes. It is `Send` and `Sync`.
///
/// ```no_run
/// use ndarray::Array2;
///
/// let model = hopt::Model::open("model.onnx")?;
/// let (ids, mask) = (Array2::<i64>::zeros((1, 12)), Array2::<i64>::ones((1, 12)));
/// let outputs = model.run(&[("input_ids", (&ids).into()), ("attention_mask", mask.view().into())])?;
/// println!("{}", outputs[0].view::<f32>()?);
/// # Ok::<(), hopt::Error>(())
/// ```
pub struct Model {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// A model has none if the value or the rank of an input decides its shapes.
    general: Option<Runnable>,
    /// A library has none.
    origin: Option<Origin>,
}

fn worked_out(ports: &[Described]) -> Vec<Port> {
    let port = |Described { name, kind, axes, .. }: &Described| {
        let shape = axes.iter().map(|axis| match axis.name.as_str() {
            "" => Extent::Fixed(axis.least),
            name => Extent::Named(name.into()),
        });
        Port { name: name.clone(), ty: Some(Type(*kind)), shape: Some(shape.collect()) }
    };
    ports.iter().map(port).collect()
}

fn as_declared(ports: Vec<Declared>) -> Vec<Port> {
    let extent = |size: Result<i64, String>| match size {
        Ok(size) => Extent::Fixed(size),
        Err(name) if name.is_empty() => Extent::Open,
        Err(name) => Extent::Named(name),
    };
    let port = |Declared { name, kind, shape }| Port {
        name,
        ty: kind.as_deref().and_then(Kind::named).map(Type),
        shape: shape.map(|sizes| sizes.into_iter().map(extent).collect()),
    };
    ports.into_iter().map(port).collect()
}

impl Compiler {
    /// Compiles a model, unless the cache on disk has it.
    pub fn model(&self, source: impl Into<Source>) -> Result<Model, Error> {
        let (settings, compiler) = (self.settings()?, self.clone());
        let (dimensions, mut source) = (settings.dimensions.clone(), source.into().model(settings));
        self.compile(move |options| {
            let mut stamp = source.stamp();
            let (mut inputs, outputs, general) = match load(&source, options) {
                Ok(mut loaded) => {
                    let inputs = as_declared(std::mem::take(&mut loaded.declared));
                    (inputs, worked_out(&loaded.blueprint.outputs), Some(Runnable::new(loaded)))
                }
                Err(error) => {
                    options.reporter.check()?;
                    let error = Error::of_work(error);
                    let ports =
                        matches!(error, Error::Compile(_)).then(|| source.defer()).flatten();
                    let Some(ports) = ports else { bail!(error) };
                    options.reporter.warn(format!(
                        "no one build serves all calls, so each new kind of call will compile: {}",
                        one_line(&error.to_string())
                    ));
                    let [inputs, outputs] = ports.map(as_declared);
                    stamp = source.stamp();
                    (inputs, outputs, None)
                }
            };
            inputs.iter_mut().for_each(|input| input.fix(&dimensions));
            let origin = Some(Origin::new(source, stamp, compiler.settled(options)));
            Ok(Model { inputs, outputs, general, origin })
        })
    }
}

impl Port {
    /// Gives its axes the sizes that the user has fixed.
    fn fix(&mut self, dimensions: &[(String, Bound)]) {
        for (axis, extent) in self.shape.iter_mut().flatten().enumerate() {
            let names = [format!("{}:{axis}", self.name), extent.to_string()];
            let stated = |name: &String| dimensions.iter().find(|(own, _)| own == name)?.1.range;
            if let Some([size, _]) =
                names.iter().find_map(stated).filter(|[least, most]| least == most)
            {
                *extent = Extent::Fixed(size);
            }
        }
    }

    fn check_shape(&self, found: &[i64]) -> Result<(), Error> {
        let Some(shape) = &self.shape else { return Ok(()) };
        let fits = |(own, size): (&Extent, &i64)| !matches!(own, Extent::Fixed(it) if it != size);
        if shape.len() == found.len() && shape.iter().zip(found).all(fits) {
            return Ok(());
        }
        let (name, wanted) =
            (&self.name, Vec::from_iter(shape.iter().map(Extent::to_string)).join(", "));
        Err(Error::Input(format!("'{name}' must have the shape [{wanted}], but has {found:?}")))
    }
}

/// For each port, the array that is given for it.
fn gather<'a>(
    given: &'a [(&str, Argument<'_>)],
    ports: &'a [Port],
    is_written: bool,
) -> Result<Few<Option<Operand<'a>>>, Error> {
    let (names, noun) =
        (ports.iter().map(|port| port.name.as_str()), ["input", "output"][usize::from(is_written)]);
    let mut operands = Few::from_elem(None, ports.len());
    for (at, argument) in operands::by_name(given, names, noun)?.iter().enumerate() {
        let (port, Some(argument)) = (&ports[at], argument) else { continue };
        let operand = operands[at].insert(Operand::new(&port.name, argument, port.ty, is_written)?);
        // An output's shape follows from those of the inputs.
        if !is_written {
            port.check_shape(&operand.view.sizes)?;
        }
    }
    Ok(operands)
}

impl Model {
    /// Compiles with the default choices of a [`Compiler`].
    pub fn open(path: impl AsRef<Path>) -> Result<Model, Error> {
        Compiler::new().model(path.as_ref())
    }

    /// Loads the shared library that `hopt build` has made of a model. With `threads`, all calls of
    /// that library use at most so many.
    ///
    /// # Safety
    ///
    /// The library's code runs in this process, so it must be one that hopt has built.
    pub unsafe fn load(path: impl AsRef<Path>, threads: Option<usize>) -> Result<Model, Error> {
        let (path, _no_fork) = (path.as_ref(), super::background::while_compiling());
        let threads = threads.map(|count| count.try_into().unwrap_or(i32::MAX));
        let linked = unsafe { Linked::open(path, threads) };
        let linked = linked.with_context(|| format!("cannot load '{}'", path.display()));
        let general = Runnable::new(linked.map_err(Error::of_work)?);
        let [inputs, outputs] = general.ports().map(worked_out);
        Ok(Model { inputs, outputs, general: Some(general), origin: None })
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Returns all the outputs, in order. An input that is not dense and row-major goes through a copy.
    pub fn run(&self, inputs: &[(&str, Argument<'_>)]) -> Result<Vec<Tensor>, Error> {
        Ok(self.call(inputs, &[], None)?.into_iter().flatten().collect())
    }

    /// An empty cache for this decoder, with room for `capacity` positions before it has to grow.
    pub fn cache(&self, capacity: usize) -> Result<Cache, Error> {
        self.general.as_ref().and_then(|general| general.cache(capacity)).ok_or_else(|| {
            Error::Input(
                "the model has no cache: no output is an input with more positions after it".into(),
            )
        })
    }

    /// Runs with some outputs written in place, and with a decoder's past and present in `cache`. A past
    /// that is among the inputs takes the place of the cache's.
    ///
    /// Returns an entry for each output, which is `None` if it was given or is in the cache.
    pub fn call(
        &self,
        inputs: &[(&str, Argument<'_>)],
        outputs: &[(&str, Argument<'_>)],
        cache: Option<&mut Cache>,
    ) -> Result<Vec<Option<Tensor>>, Error> {
        let (inputs, outputs) =
            (gather(inputs, &self.inputs, false)?, gather(outputs, &self.outputs, true)?);
        let is_kept = |at: usize| cache.as_ref().is_some_and(|cache| cache.has_input(at));
        if let Some(at) = (0..inputs.len()).find(|at| inputs[*at].is_none() && !is_kept(*at)) {
            return Err(Error::Name(format!("the input '{}' is missing", self.inputs[at].name)));
        }
        for (at, output) in
            outputs.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)))
        {
            let mut others = inputs.iter().chain(&outputs[..at]).flatten();
            if let Some(other) = others.find(|other| share_memory(output.view, other.view)) {
                return Err(operands::overlap(output.name, other.name));
            }
        }
        let (call, origin) = (
            Call { inputs: &inputs, outputs: &outputs },
            self.origin.as_ref().filter(|_| cache.is_none()),
        );
        let refusal =
            match self.general.as_ref().map(|general| general.run(call, cache)).transpose()? {
                Some(Outcome::Done(outputs)) => return Ok(outputs),
                Some(Outcome::Refused(error)) => Some(error),
                None => None,
            };
        // General code asks more of the sizes than the standard does, so code for just these may do.
        let special = origin
            .map(|origin| origin.build_for(&Vec::from_iter(inputs.iter().flatten().copied())));
        match (special, refusal) {
            (Some(Ok(special)), _) => match special.run(call, None)? {
                Outcome::Done(outputs) => Ok(outputs),
                Outcome::Refused(error) => Err(error),
            },
            (Some(Err(Error::File(_, reason))), Some(refusal)) => {
                Err(Error::Input(format!("{refusal}; {reason}")))
            }
            (Some(Err(error @ (Error::Interrupted | Error::OutOfMemory))), _) => Err(error),
            (_, Some(error)) | (Some(Err(error)), None) => Err(error),
            (None, None) => Err(Error::Input("the cache is that of another model".into())),
        }
    }
}
