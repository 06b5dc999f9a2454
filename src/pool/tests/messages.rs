//! Messages that no worker or tuner of this version would send.

use serde_json::{Value, json};

use super::*;
use crate::codegen::target;
use crate::pool::connection::flat;
use crate::pool::inbox::Inbox;
use crate::pool::wire::{self, HEARTBEATS, Heartbeat, JOBS, RESULTS, Report};
use crate::tune::{Trial, Verdict};

fn job() -> Job {
    Job {
        workload: PRODUCT.into(),
        is_product: false,
        cpu: target::file::line(&haswell()),
        threads: 1,
        candidate: FASTEST.into(),
        rivals: vec![FATEFUL.into()],
        rounds: 3,
    }
}

fn heartbeat(profile: Profile) -> Heartbeat {
    Heartbeat { id: 1, profile, trials: 0, holding: None, is_leaving: false }
}

#[test]
fn a_malformed_message_costs_only_itself() {
    let server = Server::new();
    let complaints = Notes::new();
    let connection = server.connect_with(&complaints.reporter());
    let _worker = Worker::of(connection, Profile::new(None, &haswell()), 1.0, |_, _| Then::Measure);
    let crew = wire::crew("haswell", wire::VERSION);
    let order = wire::encode(&Order { trial: Trial::of_one_race(job()), limit: FOR_EVER });
    let (deep, large) = (vec![b'['; 100_000], vec![b' '; 1_000_000]);
    for bytes in [&b""[..], b"\xff\x1b[2J", b"{}", &order[..order.len() / 2], &deep, &large] {
        server.enqueue(JOBS, &format!("{crew}.search.1"), bytes).unwrap();
        server.enqueue(RESULTS, "search.1", bytes).unwrap();
    }
    server.enqueue(JOBS, &format!("{crew}.too.many.parts"), &order).unwrap();

    let (tuner, noise) = (Tuner::new(), server.connect());
    let (warnings, connection) =
        (tuner.warnings.clone(), server.connect_with(&tuner.warnings.reporter()));
    let babble = |_: &Progress<'_>| {
        noise
            .wait(async { noise.client.publish(HEARTBEATS, "{".into()).await.map_err(flat) })
            .unwrap()
    };
    let records = tuner.run_with(connection, &mut LogFile::default(), babble).unwrap().records;
    assert_whole_grid(&records);
    assert_eq!(failures(&records), []);
    assert!(complaints.mention("dropped a malformed job"));
    assert!(warnings.mention("dropped a malformed result"));
    wait_until(|| server.queued(JOBS) + server.queued(RESULTS) == 0);
}

#[test]
fn a_job_that_never_gets_a_readable_result_is_given_up() {
    let server = Server::new();
    let attempts = Notes::new();
    let mut member = Member::join(server.connect(), Profile::new(None, &haswell())).unwrap();
    std::thread::scope(|scope| {
        let search = scope.spawn(|| Tuner::new().run(&server).unwrap());
        while !search.is_finished() {
            let Some(order) = member.take().unwrap() else { continue };
            let slowness = if is_fateful(&order) { -(attempts.add(()) as f64) } else { 1.0 };
            member.finish(order.trial.run(&mut Scripted(slowness)).unwrap()).unwrap();
        }
        let records = search.join().unwrap();
        assert_whole_grid(&records);
        assert_eq!(failures(&records), [(FATEFUL, Status::Invalid)]);
        assert_eq!(attempts.all().len(), 4);
    });
}

#[test]
fn a_workload_that_is_too_large_for_the_server_costs_only_itself() {
    let server = Server::configured("max_payload: 4096\njetstream { store_dir: store }");
    let _worker = Worker::plain(&server);
    let large = || {
        let stages = (1..200).map(|at| format!("\nD{at}[i: 40] = D{}[i] + {at}.0", at - 1));
        request("large", &format!("{PRODUCT}\nD0[i: 40] = C[i, 0]{}", String::from_iter(stages)))
    };
    let tuner = Tuner { requests: vec![large(), request("product", PRODUCT)], ..Tuner::new() };
    let warnings = tuner.warnings.clone();
    assert_whole_grid(&tuner.run(&server).unwrap());
    assert!(warnings.mention("a workload is left out: its job is larger than the 4096 bytes"));

    let error = Tuner { requests: vec![large()], ..Tuner::new() }.run(&server).unwrap_err();
    assert!(error.contains("large: its job is larger than the 4096 bytes"), "{error}");
}

#[test]
fn a_worker_refuses_a_job_that_has_a_path_a_call_or_no_end() {
    let server = Server::new();
    let _worker = Worker::new(&server, |order, _| panic!("it ran {order:?}"));
    let call = "K_C = 8} : (memref<f32>)\nfunc.call @abort() : () -> () {";
    let product = Job { is_product: true, candidate: "K_C = 8".into(), rivals: vec![], ..job() };
    let refused = [
        (Job { cpu: "/etc/machine.json".into(), ..job() }, "no machine file"),
        (Job { cpu: "cuda".into(), ..job() }, "no machine file"),
        (
            Job { cpu: target::file::line(&Machine::named("znver4").unwrap()), ..job() },
            "for znver4",
        ),
        (Job { threads: 0, ..job() }, "0 threads"),
        (Job { rounds: u32::MAX, ..job() }, "its race is longer"),
        (Job { candidate: call.into(), ..product.clone() }, "a list of its attributes"),
        (Job { rivals: vec![call.into()], ..product }, "a list of its attributes"),
    ];
    let link = server.connect();
    let mut inbox = Inbox::new(&link, RESULTS, "search");
    for (job, words) in refused {
        let order = wire::encode(&Order { trial: Trial::of_one_race(job), limit: FOR_EVER });
        server
            .enqueue(JOBS, &format!("{}.search.1", wire::crew("haswell", wire::VERSION)), &order)
            .unwrap();
        let mut answer = None;
        wait_until(|| {
            _ = link.wait(inbox.receive(1, link.beat, |message| answer = Some(message)));
            answer.is_some()
        });
        let answer = answer.unwrap();
        link.wait(async { answer.double_ack().await.map_err(flat) }).unwrap();
        let verdict = Report::decode(&answer.payload).unwrap().outcome.verdict;
        assert!(matches!(&verdict, Verdict::Refused(it) if it.contains(words)), "{verdict:?}");
    }
}

#[test]
fn a_worker_of_another_version_is_named_and_gets_no_job() {
    let server = Server::new();
    let profile = Profile::new(Some("old"), &haswell());
    let profile =
        Profile { version: "0.0.1".into(), machine: "of another format".into(), ..profile };
    let _old = Worker::of(server.connect(), profile, 1.0, |_, _| panic!("it got a job"));
    let error = Tuner::new().run(&server).unwrap_err();
    assert!(error.contains("the worker old has hopt 0.0.1, and this is hopt "), "{error}");

    let (_new, tuner) = (Worker::plain(&server), Tuner::new());
    let warnings = tuner.warnings.clone();
    assert_whole_grid(&tuner.run(&server).unwrap());
    assert!(warnings.mention("the worker old has hopt 0.0.1"));
}

#[test]
fn text_from_the_wire_is_short_and_has_no_control_characters() {
    let wild = format!("\u{1b}[2J\u{9b}\r\n{}", "x".repeat(10_000));
    let is_tame = |text: &str| text.len() <= 1000 && !text.contains(char::is_control);
    let mut profile = Profile::new(None, &haswell());
    [profile.name, profile.version, profile.cpu] = [(); 3].map(|()| wild.clone());
    let heard = Heartbeat::decode(&wire::encode(&heartbeat(profile))).unwrap().profile;
    assert!([heard.name, heard.version, heard.cpu].iter().all(|text| is_tame(text)));

    let failure = Verdict::Raced(Measurement::Failed(Status::Wrong, wild.clone()));
    let report =
        Report { worker: (wild, 1), outcome: Trial::of_one_race(job()).ending_in(failure) };
    let Report { worker, outcome } = Report::decode(&wire::encode(&report)).unwrap();
    let Verdict::Raced(Measurement::Failed(_, reason)) = outcome.verdict else { panic!() };
    assert!(is_tame(&worker.0) && is_tame(&reason));
}

#[test]
fn a_result_that_no_race_gives_is_malformed() {
    let outcome = Trial::of_one_race(job()).run(&mut Scripted(1.0)).unwrap();
    let report = json!(Report::new(&heartbeat(Profile::new(None, &haswell())), outcome));
    let with = |measurement: Value| {
        let mut report = report.clone();
        report["outcome"]["verdict"]["Raced"] = measurement;
        Report::decode(&wire::encode(&report))
    };
    let timed = |seconds: f64, ratios: &[f64]| json!({"Timed": {"seconds": seconds, "ratios": ratios, "rounds": 3}});
    assert!(with(timed(1.0, &[2.0])).is_ok());
    for wrong in
        [timed(0.0, &[2.0]), timed(1.0, &[1e300]), timed(1.0, &[]), json!({"Failed": ["ok", ""]})]
    {
        assert!(with(wrong.clone()).is_err(), "{wrong}");
    }
}
