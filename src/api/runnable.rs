//! One call of a model's code: its outputs, its workspace, and a decoder's cache.

use std::sync::{Arc, Mutex};

use super::operands::{Few, Operand, StandIns};
use super::{Error, Tensor, Type};
use crate::codegen::export::signature::Status;
use crate::execute::memory::{Extents, View};
use crate::onnx::Described;
use crate::onnx::engine::{self, Engine, Refusal};
use crate::onnx::wording::first_few;
use crate::system::process;

/// A cache starts with room for so many positions, unless it is asked for more.
const LEAST_CAPACITY: i64 = 64;

pub struct Runnable {
    engine: Box<dyn Engine>,
    /// Those of earlier calls. No call waits for the lock, so a fork cannot leave one waiting for ever.
    workspaces: Mutex<Vec<Tensor>>,
    /// What its caches know it by.
    identity: Arc<()>,
}

/// For each port, the caller's array. An input may lack one only if it is in the cache.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub inputs: &'a [Option<Operand<'a>>],
    pub outputs: &'a [Option<Operand<'a>>],
}

pub enum Outcome {
    /// Each output that it has made.
    Done(Vec<Option<Tensor>>),
    /// The code does not take these shapes.
    Refused(Error),
}

/// The keys or the values of one layer.
struct Entry {
    /// The numbers of its past and of its present, and their names.
    ports: [usize; 2],
    names: [String; 2],
    /// The axis along which it grows.
    axis: usize,
    /// Its memory, and how many positions of that are in use.
    held: Option<(Tensor, i64)>,
}

/// A decoder's keys and values, which stay in place from one step to the next. It serves one text, and
/// is made by [`Model::cache`](super::Model::cache). A call that fails leaves it as it was.
pub struct Cache {
    owner: Arc<()>,
    capacity: i64,
    entries: Vec<Entry>,
}

impl Entry {
    /// The positions that are in use.
    fn view(&self) -> Option<View> {
        let (memory, length) = self.held.as_ref()?;
        let mut view = memory.cells.view.clone();
        view.sizes[self.axis] = *length;
        Some(view)
    }

    fn tensor(&self, memory: &Tensor, length: i64) -> engine::Tensor {
        let mut tensor = engine::Tensor::new(memory.cells.view.start(), memory.shape());
        tensor.capacity = std::mem::replace(&mut tensor.shape[self.axis], length);
        tensor
    }

    /// Before the first step it has no positions, and its other axes have the sizes of the inputs' that
    /// are named alike.
    fn past(&self, ports: &[Described], call: Call<'_>) -> Result<engine::Tensor, Error> {
        if let Some((memory, length)) = &self.held {
            return Ok(self.tensor(memory, *length));
        }
        let given = ports.iter().zip(call.inputs).filter_map(|(port, it)| Some((port, (*it)?)));
        let sizes = given.flat_map(|(port, input)| port.axes.iter().zip(&input.view.sizes));
        let mut tensor = engine::Tensor::EMPTY;
        for (at, axis) in
            ports[self.ports[0]].axes.iter().enumerate().filter(|it| it.0 != self.axis)
        {
            let named = sizes.clone().find(|(other, _)| other.name == axis.name).map(|it| *it.1);
            let size = if axis.name.is_empty() { Some(axis.least) } else { named };
            tensor.shape[at] = size.ok_or_else(|| {
                let (past, name) = (&self.names[0], &axis.name);
                Error::Input(format!(
                    "no input decides {name} for '{past}', so give that in the first step"
                ))
            })?;
        }
        Ok(tensor)
    }

    /// Whether its memory has room for a present of this shape.
    fn holds(&self, shape: &[i64]) -> bool {
        let fits = |(at, (room, size)): (usize, (&i64, &i64))| {
            room == size || at == self.axis && room > size
        };
        self.held
            .as_ref()
            .is_some_and(|(memory, _)| memory.shape().iter().zip(shape).enumerate().all(fits))
    }
}

impl Cache {
    /// The positions that it holds.
    pub fn len(&self) -> usize {
        let lengths = self.entries.iter().filter_map(|entry| entry.held.as_ref());
        lengths.map(|(_, length)| *length as usize).max().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Takes back all but the first `length` positions. With 0, it serves a new text of any batch.
    pub fn truncate(&mut self, length: usize) {
        for entry in &mut self.entries {
            entry.held.take_if(|_| length == 0);
            entry.held.iter_mut().for_each(|(_, own)| *own = length.min(*own as usize) as i64);
        }
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.names.iter().any(|own| own == name))
    }

    /// Whether that is the name of a past or a present.
    pub fn keeps(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    /// A copy of what it holds for such a name.
    pub fn get(&self, name: &str) -> Result<Tensor, Error> {
        let held =
            self.entry(name).and_then(|entry| Some((entry.held.as_ref()?.0.ty(), entry.view()?)));
        let (ty, view) = held.ok_or_else(|| Error::Name(format!("the cache holds no '{name}'")))?;
        Tensor::copy_of(ty, &view)
    }

    pub(super) fn has_input(&self, number: usize) -> bool {
        self.entries.iter().any(|entry| entry.ports[0] == number)
    }
}

fn explain(refusal: Refusal, call: Call<'_>) -> Error {
    const MAX_NAMED: usize = 6;
    let shape = |it: &Operand<'_>| format!("'{}' {:?}", it.name, it.view.sizes);
    let shapes = first_few(&Vec::from_iter(call.inputs.iter().flatten().map(shape)), MAX_NAMED);
    match refusal.status == Status::OutOfMemory as i64 {
        true => Error::OutOfMemory,
        false => Error::Input(format!("{refusal}; the inputs are {shapes}")),
    }
}

impl Runnable {
    pub fn new(engine: impl Engine + 'static) -> Runnable {
        Runnable {
            engine: Box::new(engine),
            workspaces: Mutex::default(),
            identity: Arc::default(),
        }
    }

    pub fn ports(&self) -> [&[Described]; 2] {
        self.engine.ports()
    }

    /// `None` if nothing of it grows.
    pub fn cache(&self, capacity: usize) -> Option<Cache> {
        let [inputs, outputs] = self.ports();
        let entry = |(past, port): (usize, &Described)| {
            let (axis, present) = port.growth?;
            let names = [port, &outputs[present]].map(|port| port.name.clone());
            Some(Entry { ports: [past, present], names, axis, held: None })
        };
        let entries = Vec::from_iter(inputs.iter().enumerate().filter_map(entry));
        let capacity = capacity.try_into().unwrap_or(i64::MAX).max(LEAST_CAPACITY);
        (!entries.is_empty()).then(|| Cache { owner: self.identity.clone(), capacity, entries })
    }

    fn workspace(&self, bytes: i64) -> Result<Tensor, Error> {
        let spare = self.workspaces.try_lock().ok().and_then(|mut spare| spare.pop());
        match spare.map(|spare| (spare.shape()[0], spare)) {
            Some((room, spare)) if room >= bytes => Ok(spare),
            // A decoder asks for a little more in each step.
            Some((room, spare)) => {
                drop(spare);
                Tensor::new(Type::U8, &[bytes.max(room + room / 4)])
            }
            None => Tensor::new(Type::U8, &[bytes]),
        }
    }

    pub fn run(&self, call: Call<'_>, cache: Option<&mut Cache>) -> Result<Outcome, Error> {
        let [input_ports, output_ports] = self.ports();
        if cache.as_ref().is_some_and(|cache| !Arc::ptr_eq(&cache.owner, &self.identity)) {
            return Err(Error::Input("the cache is that of another model".into()));
        }
        let (least, entries) =
            cache.map_or((0, &mut [][..]), |it| (it.capacity, &mut it.entries[..]));
        let mut stand_ins = StandIns::default();
        let shape_of = |it: &Option<Operand<'_>>| {
            it.map_or(engine::Tensor::EMPTY, |it| {
                engine::Tensor::new(it.view.start(), &it.view.sizes)
            })
        };
        let mut inputs = Few::from_iter(call.inputs.iter().map(shape_of));
        for entry in entries.iter().filter(|entry| call.inputs[entry.ports[0]].is_none()) {
            inputs[entry.ports[0]] = entry.past(input_ports, call)?;
        }
        let mut outputs = Few::from_elem(engine::Tensor::EMPTY, output_ports.len());
        let bytes = match self.engine.shapes(&inputs, &mut outputs) {
            Ok(bytes) => bytes,
            Err(refusal) if refusal.status > 0 => {
                return Ok(Outcome::Refused(explain(refusal, call)));
            }
            Err(refusal) => return Err(explain(refusal, call)),
        };
        for (tensor, input) in inputs.iter_mut().zip(call.inputs) {
            tensor.data = input.map_or(Ok(tensor.data), |input| stand_ins.dense(input))?;
        }

        let mut made = Vec::from_iter(output_ports.iter().map(|_| None));
        for (at, (tensor, port)) in outputs.iter_mut().zip(output_ports).enumerate() {
            let (ty, mut shape) =
                (Type(port.kind), Extents::from_slice(&tensor.shape[..port.axes.len()]));
            match (entries.iter().find(|entry| entry.ports[1] == at), call.outputs[at]) {
                (Some(_), Some(Operand { name, .. })) => {
                    return Err(Error::Input(format!("the output '{name}' goes to the cache")));
                }
                (Some(entry), None) => {
                    let length = shape[entry.axis];
                    // Into new memory, the model's own code copies the past.
                    if call.inputs[entry.ports[0]].is_some() || !entry.holds(&shape) {
                        shape[entry.axis] =
                            if length <= least { least } else { length + length / 2 };
                        made[at] = Some(Tensor::new(ty, &shape)?);
                    }
                    let memory = made[at].as_ref().or(entry.held.as_ref().map(|(it, _)| it));
                    *tensor = entry.tensor(memory.expect("it has room by now"), length);
                }
                (None, Some(given)) => {
                    given.check_type(ty).and_then(|()| given.check_shape(&shape))?;
                    tensor.data = stand_ins.dense(given)?;
                }
                (None, None) => {
                    tensor.data = made[at].insert(Tensor::new(ty, &shape)?).as_mut_ptr()
                }
            }
        }

        let mut workspace = self.workspace(bytes)?;
        let sizes = inputs.iter().flat_map(|tensor| tensor.shape).map(|size| size as usize);
        let digest = || sizes.fold(0, |all: usize, size| all.rotate_left(13) ^ size);
        let (threads, own) = (self.engine.threads(), Arc::as_ptr(&self.identity).addr());
        if threads > 1 && !process::has_room_for_threads(threads, [own, digest()]) {
            return Err(Error::OutOfMemory);
        }
        // SAFETY: each tensor has the type, the rank and the memory of its port. The caller has seen to it
        // that its outputs overlap nothing, and all others are this call's or the cache's own.
        let outcome = unsafe { self.engine.run(&inputs, &outputs, workspace.cells.bytes_mut()) };
        _ = self.workspaces.try_lock().map(|mut spare| spare.push(workspace));
        outcome.map_err(|refusal| explain(refusal, call))?;
        stand_ins.write_back();
        for entry in entries {
            let memory = made[entry.ports[1]].take().or(entry.held.take().map(|(it, _)| it));
            entry.held = memory.map(|it| (it, outputs[entry.ports[1]].shape[entry.axis]));
        }
        Ok(Outcome::Done(made))
    }
}
