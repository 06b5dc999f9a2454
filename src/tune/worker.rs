//! `hopt worker`: takes jobs on standard input, and answers on standard output.

use std::collections::HashMap;
use std::io::{BufRead, Write};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use hopt_passes::gpu::Schedule;
use hopt_passes::product::{Factor, Product};
use hopt_passes::schedule::Target;
use hopt_passes::te::{self, Dag, Data};

use super::on_gpu::Bench;
use super::runner::Reply;
use super::{Job, Measurement, Status};
use crate::codegen::pipeline::Own;
use crate::codegen::{Options, expression, target};
use crate::execute::memory::{Array, Call, Placement};
use crate::execute::reference::Expected;
use crate::execute::{self, Compiled, median};
use crate::mlir::hop::{self, Matmul};
use crate::mlir::source::Source;

/// One sample repeats a call until it has taken this long.
const SAMPLE_SECONDS: f64 = 0.001;
/// A candidate that takes this many times as long as its rival is not worth another round.
const HOPELESS: f64 = 1.4;

/// A workload, with what its candidates are checked against.
enum Subject {
    Expression { dag: Dag, inputs: Vec<Data>, expected: Vec<Data>, target: Target<'static> },
    Product(Box<(Product, Options)>),
    OnGpu(Bench),
}

/// A candidate that has passed its check.
struct Contender {
    repeat: Repeat,
    /// The time of its last call.
    latest: f64,
}

/// Makes so many calls, and gives the seconds that they took.
type Repeat = Box<dyn FnMut(u64) -> Result<f64>>;

fn timed(mut call: impl FnMut(u64) + 'static) -> Repeat {
    Box::new(move |calls| {
        let started = Instant::now();
        call(calls);
        Ok(started.elapsed().as_secs_f64())
    })
}

fn compare(found: &[Data], expected: &[Data]) -> Result<(), Failure> {
    let difference = found.iter().zip(expected).find_map(|(found, its)| found.difference(its));
    difference.map_or(Ok(()), |difference| Err((Status::Wrong, difference)))
}

fn crashed(error: anyhow::Error) -> Failure {
    (Status::Crashed, format!("{error:#}"))
}

type Failure = (Status, String);

fn invalid(error: impl Into<anyhow::Error>) -> Failure {
    (Status::Invalid, format!("{:#}", error.into()))
}

impl Subject {
    fn new(job: &Job) -> Result<Subject> {
        if let Ok(device) = job.cpu.parse() {
            return Bench::new(device, job.workload.parse()?).map(Subject::OnGpu);
        }
        let machine = target::described(&job.cpu).map_err(|complaint| anyhow!(complaint))?;
        target::check_runnable(&machine)?;
        if job.is_product {
            let source = Source { name: "the workload".into(), text: job.workload.clone() };
            let options = Options::new(machine, job.threads);
            let module = source.parse(&options.reporter)?;
            let last = Matmul::read_all(&module)?.pop();
            let product = last.ok_or(anyhow!("the workload has no product"))?.product;
            return Ok(Subject::Product(Box::new((product, options))));
        }
        let dag: Dag = job.workload.parse()?;
        let inputs = execute::random_inputs(&dag, 1);
        let expected = te::evaluate(&dag, &inputs.iter().collect::<Vec<_>>());
        Ok(Subject::Expression { dag, inputs, expected, target: Target::new(machine, job.threads) })
    }

    fn contender(&self, candidate: &str) -> Result<Contender, Failure> {
        let schedule = || candidate.parse::<Schedule>().map_err(invalid);
        let repeat: Repeat = match self {
            Subject::Expression { dag, inputs, expected, target } => {
                let lowered = expression::lower(dag, schedule()?, target).map_err(invalid)?;
                let code = Compiled::new(dag, &lowered, &target.machine).map_err(invalid)?;
                let mut bound = code
                    .bind(&inputs.iter().collect::<Vec<_>>(), Placement::staggered)
                    .map_err(invalid)?;
                code.run(&mut bound);
                compare(&bound.outputs(), expected)?;
                timed(move |calls| (0..calls).for_each(|_| code.run(&mut bound)))
            }
            Subject::Product(subject) => product_contender(&subject.0, candidate, &subject.1)?,
            Subject::OnGpu(bench) => {
                let session = bench.load(schedule()?).map_err(invalid)?;
                compare(&bench.outputs(&session).map_err(crashed)?, &bench.expected)?;
                Box::new(move |calls| session.run(calls))
            }
        };
        let mut contender = Contender { repeat, latest: SAMPLE_SECONDS };
        contender.sample().map_err(crashed).map(|_| contender)
    }
}

fn product_contender(
    product: &Product,
    attributes: &str,
    options: &Options,
) -> Result<Repeat, Failure> {
    let program = execute::compile(
        &hop::text::function(product, attributes),
        "product",
        &[Own::All],
        options,
        Vec::new(),
    );
    let (program, mut random, mut arrays) =
        (program.map_err(invalid)?, fastrand::Rng::with_seed(1), Vec::new());
    let layouts =
        hop::text::layouts(product).ok_or_else(|| invalid(anyhow!("the product is not static")))?;
    for ([sizes, strides], operand) in layouts.iter().zip([product.a, product.b, product.c]) {
        let array =
            Array::strided(operand.element, sizes, strides, 0, Placement::staggered(arrays.len()))
                .map_err(invalid)?;
        array.view.randomize(&mut random);
        arrays.push(array);
    }
    let [alpha, beta] = [product.alpha, product.beta]
        .map(|factor| if let Factor::Constant(value) = factor { value } else { 1.0 });
    let expected = Expected::of([0, 1, 2].map(|at| &arrays[at].view), alpha, beta);
    Call::of_pointers(&program, &arrays, true).map_err(invalid)?.run();
    expected.check(&arrays[2].view).map_err(|mismatch| (Status::Wrong, mismatch.to_string()))?;
    Ok(timed(move |calls| {
        let call = Call::of_pointers(&program, &arrays, true).expect("it took them before");
        (0..calls).for_each(|_| _ = call.run());
    }))
}

impl Contender {
    fn sample(&mut self) -> Result<f64> {
        let calls = (SAMPLE_SECONDS / self.latest).clamp(1.0, 1e6) as u64;
        // A short call is timed warm: it would otherwise pay for what ran before it.
        if self.latest < 2.0 * SAMPLE_SECONDS {
            (self.repeat)(calls.div_ceil(4))?;
        }
        self.latest = (self.repeat)(calls)?.max(1e-9) / calls as f64;
        Ok(self.latest)
    }
}

/// The first of `contenders` against the others, which take turns to go first.
fn race(contenders: &mut [Contender], most_rounds: u32) -> Result<Measurement> {
    let mut times = vec![Vec::new(); contenders.len()];
    let ratios = |times: &[Vec<f64>]| {
        let against = |rival: &Vec<f64>| {
            median(&rival.iter().zip(&times[0]).map(|(rival, own)| rival / own).collect::<Vec<_>>())
        };
        times[1..].iter().map(against).collect::<Vec<f64>>()
    };
    for round in 0..most_rounds.max(1) as usize {
        for at in (0..contenders.len()).map(|at| (at + round) % times.len()).collect::<Vec<_>>() {
            times[at].push(contenders[at].sample()?);
        }
        let bound = if round == 0 { 2.0 * HOPELESS } else { HOPELESS };
        if most_rounds < crate::codegen::log::CONFIRMING_ROUNDS
            && ratios(&times).first().is_some_and(|ratio| ratio * bound < 1.0)
        {
            break;
        }
    }
    Ok(Measurement::Timed {
        seconds: median(&times[0]),
        ratios: ratios(&times),
        rounds: times[0].len() as u32,
    })
}

/// The contenders of a workload's last job stay compiled, since the next one has most of them too.
type Kept = (Subject, HashMap<String, Contender>);

fn work(
    job: &Job,
    known: &mut HashMap<String, Kept>,
    replies: &mut dyn Write,
) -> Result<Measurement> {
    let key = format!("{} {} {}", job.cpu, job.threads, job.workload);
    if !known.contains_key(&key) {
        known.insert(key.clone(), (Subject::new(job)?, HashMap::new()));
    }
    let (subject, kept) = known.get_mut(&key).expect("it is there by now");
    let mut take = |text: &String| kept.remove(text).map_or_else(|| subject.contender(text), Ok);
    let rivals = job.rivals.iter().map(|rival| {
        take(rival)
            .map_err(|(_, reason)| anyhow!("a schedule that worked before has failed: {reason}"))
    });
    let mut contenders: Vec<Contender> = rivals.collect::<Result<_>>()?;
    reply(replies, &Reply::Ready)?;
    let (measurement, first) = match take(&job.candidate) {
        Ok(candidate) => {
            contenders.insert(0, candidate);
            let raced = race(&mut contenders, job.rounds).map_err(crashed);
            (
                raced.unwrap_or_else(|(status, it)| Measurement::Failed(status, it)),
                Some(&job.candidate),
            )
        }
        Err((status, reason)) => (Measurement::Failed(status, reason), None),
    };
    if kept.len() > 3 {
        kept.clear();
    }
    kept.extend(first.into_iter().chain(&job.rivals).cloned().zip(contenders));
    Ok(measurement)
}

fn reply(replies: &mut dyn Write, reply: &Reply) -> Result<()> {
    let line = serde_json::to_string(reply)? + "\n";
    replies.write_all(line.as_bytes()).and_then(|()| replies.flush()).context("cannot reply")
}

pub fn serve(jobs: impl BufRead, replies: &mut dyn Write) -> Result<()> {
    let mut known = HashMap::new();
    for line in jobs.lines() {
        let outcome = work(&serde_json::from_str(&line?)?, &mut known, replies);
        let last = outcome.map_or_else(|error| Reply::Unable(format!("{error:#}")), Reply::Done);
        reply(replies, &last)?;
    }
    Ok(())
}
