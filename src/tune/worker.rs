//! `hopt worker`: takes jobs on standard input, and answers on standard output.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io::{BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hopt_passes::product::{Factor, Product};
use hopt_passes::schedule::Target;
use hopt_passes::te::{self, Dag, Function};

use super::on_gpu::Bench;
use super::runner::Reply;
use super::{Job, Measurement, Status};
use crate::codegen::expression::Variant;
use crate::codegen::{Options, target};
use crate::execute::memory::Placement;
use crate::execute::race::{self, Pace, Repeat, median};
use crate::execute::reference::{Mismatch, Reference};
use crate::execute::{self, Bound, Compiled, Values};
use crate::mlir::hop::{self, Matmul};
use crate::mlir::source::Source;

const PACE: Pace = Pace {
    sample_seconds: 0.001,
    warm_seconds: 0.002,
    settling: Duration::ZERO,
    slow_seconds: f64::INFINITY,
};
/// A candidate that takes this many times as long as its rival is not worth another round.
const HOPELESS: f64 = 1.4;

/// A workload, with what its candidates are checked against.
enum Subject {
    OnCpu(Box<OnCpu>),
    OnGpu(Box<Bench>),
}

struct OnCpu {
    computation: Computation,
    options: Options,
    values: Values,
    reference: OnceCell<Reference<'static>>,
}

enum Computation {
    Expression(Box<Function>),
    Product(Box<Product>),
}

/// A candidate that has passed its check.
type Contender = race::Runner<'static>;

fn wrong(Mismatch(reason): Mismatch) -> Failure {
    (Status::Wrong, reason)
}

fn crashed(error: anyhow::Error) -> Failure {
    (Status::Crashed, format!("{error:#}"))
}

type Failure = (Status, String);

fn invalid(error: impl Into<anyhow::Error>) -> Failure {
    (Status::Invalid, format!("{:#}", error.into()))
}

impl OnCpu {
    fn new(job: &Job) -> Result<OnCpu> {
        let machine = target::described(&job.cpu).map_err(|complaint| anyhow!(complaint))?;
        target::check_runnable(&machine)?;
        let (options, reference) = (Options::new(machine, job.threads), OnceCell::new());
        let (computation, sizes, operands) = if job.is_product {
            let source = Source { name: "the workload".into(), text: job.workload.clone() };
            let module = source.parse(&options.reporter)?;
            let last = Matmul::read_all(&module)?.pop();
            let product = last.context("the workload has no product")?.product;
            let mut matrices = Dag::default();
            for ([shape, _], operand) in
                hop::text::layouts(&product).iter().zip([product.a, product.b, product.c])
            {
                let shape: Option<Vec<i64>> = shape.iter().map(|size| size.as_constant()).collect();
                matrices.input("", operand.element, &shape.context("the product is not static")?);
            }
            (
                Computation::Product(Box::new(product)),
                Vec::new(),
                execute::random_inputs(&matrices, 1),
            )
        } else {
            let function: Function = job.workload.parse()?;
            let sizes = function.typical_sizes();
            let dag = function.reference(&sizes);
            let inputs = execute::random_inputs(&dag, 1);
            reference
                .get_or_init(|| Reference::of_values(te::evaluate(&dag, &Vec::from_iter(&inputs))));
            (Computation::Expression(Box::new(function)), sizes, inputs)
        };
        Ok(OnCpu { computation, options, values: Values { sizes, operands }, reference })
    }

    fn compile(&self, candidate: &str) -> Result<Compiled> {
        let options = &self.options;
        match &self.computation {
            Computation::Product(product) => Compiled::of_product(product, candidate, options),
            Computation::Expression(function) => {
                let target = Target::new(options.cpu_or_host(), options.threads);
                let only = Variant::new((**function).clone(), candidate.parse()?, &target)?;
                Compiled::of_expression(function, &[only], options)
            }
        }
    }

    fn checked(&self, candidate: &str) -> Result<Repeat<'static>, Failure> {
        let code = Arc::new(self.compile(candidate).map_err(invalid)?);
        let mut bound = Bound::new(code, &self.values, Placement::staggered).map_err(invalid)?;
        // The rows of A or B may overlap, so a product's reference reads them where they lie.
        let reference = self.reference.get_or_init(|| {
            let Computation::Product(product) = &self.computation else {
                unreachable!("it has one")
            };
            let [alpha, beta] = [product.alpha, product.beta]
                .map(|factor| if let Factor::Constant(value) = factor { value } else { 1.0 });
            Reference::of_product(
                [0, 1, 2].map(|at| &bound.arrays[at].view),
                [product.a.reading, product.b.reading],
                alpha,
                beta,
            )
        });
        bound.run().map_err(invalid)?;
        reference.check(&bound.outputs()).map_err(wrong)?;
        Ok(race::timed(move |calls| Ok((0..calls).try_for_each(|_| bound.run())?)))
    }
}

impl Subject {
    fn new(job: &Job) -> Result<Subject> {
        Ok(match job.cpu.parse() {
            Ok(device) => Subject::OnGpu(Box::new(Bench::new(device, job.workload.parse()?)?)),
            Err(_) => Subject::OnCpu(Box::new(OnCpu::new(job)?)),
        })
    }

    fn contender(&self, candidate: &str) -> Result<Contender, Failure> {
        let repeat = match self {
            Subject::OnCpu(subject) => subject.checked(candidate)?,
            Subject::OnGpu(bench) => {
                let session = bench.load(candidate.parse().map_err(invalid)?).map_err(invalid)?;
                bench.reference.check(&bench.outputs(&session).map_err(crashed)?).map_err(wrong)?;
                Box::new(move |calls| session.run(calls))
            }
        };
        let mut contender = Contender::new(repeat, PACE.sample_seconds);
        contender.sample(PACE).map_err(crashed).map(|_| contender)
    }
}

/// The first of `contenders` against the others.
fn measure(contenders: &mut [Contender], most_rounds: u32) -> Result<Measurement> {
    let ratio = |own: &race::Runner<'_>, rival: &race::Runner<'_>| median(&own.speedups(rival));
    contenders.iter_mut().for_each(|contender| contender.by_round.clear());
    race::run(contenders, PACE, |rounds, contenders| {
        let bound = if rounds == 1 { 2.0 * HOPELESS } else { HOPELESS };
        let may_stop = rounds > 0 && most_rounds < crate::codegen::log::CONFIRMING_ROUNDS;
        let is_hopeless =
            may_stop && matches!(contenders, [own, best, ..] if ratio(own, best) * bound < 1.0);
        rounds < most_rounds.max(1) as usize && !is_hopeless
    })?;
    let (own, rivals) = contenders.split_first().expect("the candidate is among them");
    Ok(Measurement::Timed {
        seconds: median(&own.by_round),
        ratios: rivals.iter().map(|rival| ratio(own, rival)).collect(),
        rounds: own.by_round.len() as u32,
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
            let raced = measure(&mut contenders, job.rounds).map_err(crashed);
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
