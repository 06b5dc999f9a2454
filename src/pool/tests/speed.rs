//! The figures of `docs/pool.md`. These assert nothing, so they run only when asked:
//!
//!     cargo test --release -p hopt --lib pool::tests::speed -- --ignored --nocapture --test-threads 1

use hopt_passes::space;

use super::*;
use crate::execute::race::median;

const DENSE: &str = include_str!("../../../examples/dense.te");

fn server() -> Server {
    let mut server = Server::new();
    server.beat = crate::pool::connection::BEAT;
    server
}

/// Gives each schedule a time of its own, so that the predictor has something to learn.
struct Varied;

impl Runner for Varied {
    fn run(&mut self, job: &Job) -> Result<Measurement> {
        let seconds = |text: &String| {
            1e-3 + 1e-6 * (xxhash_rust::xxh3::xxh3_64(text.as_bytes()) % 1000) as f64
        };
        let own = seconds(&job.candidate);
        let ratios = job.rivals.iter().map(|rival| seconds(rival) / own).collect();
        Ok(Measurement::Timed { seconds: own, ratios, rounds: job.rounds })
    }
}

/// The trials of a whole search of the sketches, with the predictor, on workers that wait out `each`.
fn trials(workers: usize, each: Duration, time: Duration) -> usize {
    let (server, has_ended) = (server(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for _ in 0..workers {
            let mut member =
                Member::join(server.connect(), Profile::new(None, &haswell())).unwrap();
            let has_ended = &has_ended;
            scope.spawn(move || {
                while !has_ended.load(Ordering::Relaxed) {
                    let Some(order) = member.take().unwrap() else { continue };
                    std::thread::sleep(each);
                    member.finish(order.trial.run(&mut Varied).unwrap()).unwrap();
                }
            });
        }
        let mut dense = request("dense", DENSE);
        dense.templates = dense.workload.templates(&haswell(), 1, &space::RULES);
        let budget = Budget { trials: None, time: Some(time) };
        let tuner =
            Tuner { requests: vec![dense], budget, strategy: Strategy::Model, ..Tuner::new() };
        let records = tuner.run(&server);
        has_ended.store(true, Ordering::Relaxed);
        records.unwrap().len()
    })
}

fn print_rows(rows: &[(usize, u64)], seconds: u64) {
    println!("\nworkers  ms a trial  trials in {seconds} s  a second  busy");
    for &(workers, milliseconds) in rows {
        let each = Duration::from_millis(milliseconds);
        let trials = trials(workers, each, Duration::from_secs(seconds));
        let rate = trials as f64 / seconds as f64;
        let busy = 100.0 * rate * each.as_secs_f64() / workers as f64;
        println!("{workers:7}  {milliseconds:10}  {trials:14}  {rate:8.1}  {busy:3.0}%");
    }
}

#[test]
#[ignore = "it is a benchmark"]
fn sixteen_workers_against_one() {
    print_rows(&[(1, 500), (16, 500)], 30);
}

#[test]
#[ignore = "it is a benchmark"]
fn where_the_tuner_is_the_limit() {
    print_rows(&[(128, 500), (256, 500), (1, 0), (16, 0), (64, 0)], 15);
}

#[test]
#[ignore = "it is a benchmark"]
fn what_the_pool_adds_to_a_trial() {
    let server = server();
    let _worker = Worker::plain(&server);
    let connection = server.connect();
    let (mut dispatcher, _) = Tuner::new().dispatcher(&connection).unwrap();
    let (workload, candidate) = (DENSE.into(), FASTEST.into());
    let rivals = vec![FATEFUL.into()];
    let cpu = String::new();
    let job = Job { workload, is_product: false, cpu, threads: 1, candidate, rivals, rounds: 3 };
    let mut milliseconds = Vec::from_iter((0..2000).map(|_| {
        let started = Instant::now();
        dispatcher.run(&job).unwrap();
        1e3 * started.elapsed().as_secs_f64()
    }));
    milliseconds.sort_by(f64::total_cmp);
    let mean = milliseconds.iter().sum::<f64>() / milliseconds.len() as f64;
    let (usual, slow) = (median(&milliseconds), milliseconds[1980]);
    println!("\na round trip in ms: mean {mean:.2}, median {usual:.2}, 99th percentile {slow:.2}");
}
