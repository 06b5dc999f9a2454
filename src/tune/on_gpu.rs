//! A worker's candidates on a GPU. They share one set of arguments, which stays on the device.

use std::rc::Rc;

use anyhow::Result;
use hopt_graph::plan::Port;
use hopt_passes::gpu::Schedule;
use hopt_passes::te::{self, Dag};

use crate::codegen::expression;
use crate::codegen::gpu;
use crate::execute::device::{Arguments, Device, Queue, Session};
use crate::execute::reference::Reference;
use crate::execute::{self, Arrays};

/// The evaluator takes about a second for this many points. A larger expression's reference is its
/// plainest schedule, which shares and unrolls nothing.
const MAX_EVALUATED_POINTS: f64 = 2e8;

pub struct Bench {
    queue: Queue,
    dag: Dag,
    arguments: Rc<Arguments>,
    pub reference: Reference<'static>,
}

impl Bench {
    pub fn new(device: Device, dag: Dag) -> Result<Bench> {
        let (queue, inputs) = (Queue::open(device)?, execute::random_inputs(&dag, 1));
        let arguments = Rc::new(Arguments::new(&queue, &Port::all_of(&dag), &inputs)?);
        let mut bench =
            Bench { queue, dag, arguments, reference: Reference::of_values(Vec::new()) };
        let computed = bench.dag.tensors.iter().filter(|tensor| tensor.compute().is_some());
        let expected = match computed.map(te::Tensor::points).sum::<f64>() {
            ..=MAX_EVALUATED_POINTS => te::evaluate(&bench.dag, &Vec::from_iter(&inputs)),
            _ => {
                let plainest = bench.outputs(&bench.load(Schedule::default())?)?;
                plainest.into_iter().map(|(_, array)| array.data).collect()
            }
        };
        bench.reference = Reference::of_values(expected);
        Ok(bench)
    }

    pub fn load(&self, schedule: Schedule) -> Result<Session> {
        let gpu = &self.queue.gpu;
        let routine = gpu::generate(
            &expression::lower(&self.dag.clone().into(), schedule, gpu)?,
            gpu,
            "candidate",
        )?;
        Session::new(
            &self.queue,
            gpu::plan_of_expression(&self.dag, routine),
            self.arguments.clone(),
        )
    }

    /// Of one call, which finds nothing of an earlier one's in them.
    pub fn outputs(&self, session: &Session) -> Result<Arrays> {
        self.arguments.spoil(self.dag.inputs().len())?;
        session.run(1)?;
        self.arguments.results()
    }
}
