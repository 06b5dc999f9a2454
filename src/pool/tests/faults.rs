//! Workers, servers and tuners that go away.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::*;
use crate::pool::wire::{JOBS, RESULTS};

/// `count` workers. `strike` is called with the number of each attempt at the fateful candidate.
fn workers(
    server: &Server,
    count: usize,
    strike: impl Fn(usize, &Member) -> Then + Clone + Send + 'static,
) -> (Vec<Worker>, Notes<()>) {
    let attempts = Notes::new();
    let worker = |_| {
        let (attempts, strike) = (attempts.clone(), strike.clone());
        Worker::new(server, move |order, member| match is_fateful(order) {
            true => strike(attempts.add(()), member),
            false => Then::Measure,
        })
    };
    ((0..count).map(worker).collect(), attempts)
}

#[test]
fn a_job_outlives_two_workers() {
    let server = Server::new();
    let strike = |attempt, _: &Member| if attempt < 3 { Then::Die } else { Then::Measure };
    let (_workers, attempts) = workers(&server, 3, strike);
    let records = Tuner::new().run(&server).unwrap();
    assert_whole_grid(&records);
    assert_eq!((failures(&records), attempts.all().len()), (vec![], 3));
}

#[test]
fn a_job_that_kills_three_workers_has_crashed_and_spares_the_fourth() {
    let server = Server::new();
    let (_workers, attempts) = workers(&server, 4, |_, _| Then::Die);
    let records = Tuner::new().run(&server).unwrap();
    assert_whole_grid(&records);
    assert_eq!((failures(&records), attempts.all().len()), (vec![(FATEFUL, Status::Crashed)], 3));
}

#[test]
fn a_job_that_kills_the_last_three_workers_has_crashed_too() {
    let server = Server::new();
    let _workers = workers(&server, 3, |_, _| Then::Die);
    let (mut log, patience) = (LogFile::default(), Duration::from_secs(2));
    let ended = Tuner { patience, ..Tuner::new() }.run_with(server.connect(), &mut log, |_| ());
    let error = ended.err().unwrap();
    assert!(error.contains("has no worker for haswell"), "{error}");
    assert_eq!(failures(&log.log.records), [(FATEFUL, Status::Crashed)]);
}

#[test]
fn workers_that_leave_are_no_victims_of_their_job() {
    let server = Server::new();
    let (_workers, attempts) = workers(&server, 5, |attempt, member| {
        if attempt == 5 {
            return Then::Measure;
        }
        member.exit().leave();
        Then::Die
    });
    let records = Tuner::new().run(&server).unwrap();
    assert_whole_grid(&records);
    assert_eq!((failures(&records), attempts.all().len()), (vec![], 5));
}

#[test]
fn a_slow_job_stays_with_its_worker() {
    let server = Server::new();
    let long = 3 * server.connect().silence();
    let (_workers, attempts) = workers(&server, 2, move |_, _| {
        std::thread::sleep(long);
        Then::Measure
    });
    assert_whole_grid(&Tuner::new().run(&server).unwrap());
    assert_eq!(attempts.all().len(), 1);
}

#[test]
fn a_job_whose_worker_freezes_and_thaws_is_logged_once() {
    let server = Server::new();
    let attempts = Notes::new();
    let worker = || {
        let (connection, attempts) = (server.connect(), attempts.clone());
        let tasks = connection.tasks.clone();
        Worker::of(connection, Profile::new(None, &haswell()), 1.0, move |order, _| {
            if is_fateful(order) && attempts.add(()) == 1 {
                // The connection has one thread, so it is silent for as long as this has that.
                let attempts = attempts.clone();
                let frozen = tasks.spawn(async move { wait_until(|| attempts.all().len() == 2) });
                tasks.block_on(frozen).unwrap();
            }
            Then::Measure
        })
    };
    let _workers = [worker(), worker()];
    let roster_connection = server.connect();
    let roster = Roster::new(&roster_connection).unwrap();
    let progress = |progress: &Progress<'_>| {
        // Both outcomes are in before the search can end.
        if progress.record.schedule == FATEFUL {
            wait_until(|| roster.workers().iter().filter(|it| it.holding.is_none()).count() == 2);
        }
    };
    let summary = Tuner::new().run_with(server.connect(), &mut LogFile::default(), progress);
    assert_whole_grid(&summary.unwrap().records);
    assert_eq!(attempts.all().len(), 2);
}

#[test]
fn a_search_waits_for_a_worker_that_joins_after_the_last_has_left() {
    let server = Server::new();
    let _first = workers(&server, 1, |_, _| Then::Die);
    let tuner = Tuner::new();
    let warnings = tuner.warnings.clone();
    std::thread::scope(|scope| {
        let search = scope.spawn(|| tuner.run(&server).unwrap());
        wait_until(|| warnings.mention("has no worker for haswell"));
        let _second = Worker::plain(&server);
        assert_whole_grid(&search.join().unwrap());
    });
}

/// The server is killed while a worker has the fateful candidate, which ends before it is back.
fn search_through_a_restart(loses_its_storage: bool) {
    let mut server = Server::new();
    let is_down = Arc::new(AtomicBool::new(false));
    let may_end = is_down.clone();
    let (_workers, attempts) = workers(&server, 2, move |_, _| {
        wait_until(|| may_end.load(Ordering::Relaxed));
        Then::Measure
    });
    let (warnings, mut log) = (Notes::new(), LogFile::default());
    let connection = server.connect_with(&warnings.reporter());
    std::thread::scope(|scope| {
        let search = scope.spawn(|| Tuner::new().run_with(connection, &mut log, |_| ()).unwrap());
        wait_until(|| !attempts.all().is_empty());
        server.kill();
        is_down.store(true, Ordering::Relaxed);
        wait_until(|| warnings.mention("cannot reach the server"));
        if loses_its_storage {
            std::fs::remove_dir_all(server.folder.path().join("store")).unwrap();
        }
        server.start();
        let records = search.join().unwrap().records;
        assert_whole_grid(&records);
        assert_eq!(failures(&records), []);
    });
}

#[test]
fn a_restart_of_the_server_loses_nothing() {
    search_through_a_restart(false);
}

#[test]
fn nor_does_one_that_wipes_its_storage() {
    search_through_a_restart(true);
}

#[test]
fn a_server_that_stays_away_ends_the_search_and_leaves_its_log() {
    let mut server = Server::new();
    let _worker =
        Worker::new(&server, |it, _| if is_fateful(it) { Then::Die } else { Then::Measure });
    let (connection, mut log) = (server.connect(), LogFile::default());
    let tuner = Tuner { patience: Duration::from_millis(500), ..Tuner::new() };
    let progress = |progress: &Progress<'_>| _ = (progress.trials == 4).then(|| server.kill());
    let error = tuner.run_with(connection, &mut log, progress).err().unwrap();
    assert!(error.contains("cannot reach the server at nats://127."), "{error}");
    assert_eq!(log.log.records.len(), 4);
    // The worker may wait for it with a result.
    server.start();
}

#[test]
fn a_tuner_that_starts_again_logs_what_ended_without_it() {
    let mut server = Server::new();
    let measured = Notes::new();
    let worker = |()| {
        let measured = measured.clone();
        Worker::new(&server, move |order, _| {
            // After the default, none ends until three have begun.
            let is_default = measured.add(order.trial.ticket.schedule.clone()) == 1;
            wait_until(|| is_default || measured.all().len() > 3);
            Then::Measure
        })
    };
    let workers = [(); 3].map(worker);
    let mut log = LogFile::default();
    // It ends between logging its second trial and saying so, when all that it began has ended.
    let die = |progress: &Progress<'_>| {
        if progress.trials == 2 {
            wait_until(|| server.queued(JOBS) == 0);
            resume_unwind(Box::new(()));
        }
    };
    let first_run = || Tuner::new().run_with(server.connect(), &mut log, die).is_ok();
    assert!(catch_unwind(AssertUnwindSafe(first_run)).is_err());
    drop(workers);
    let ended = measured.all().len();
    assert_eq!((log.log.records.len(), server.queued(RESULTS)), (2, ended as u64 - 1));

    server.kill();
    server.start();
    let profile = Profile::new(None, &haswell());
    let _slower = Worker::of(server.connect(), profile, 3.0, |_, _| Then::Measure);
    Tuner::new().run_with(server.connect(), &mut log, |_| ()).unwrap();
    assert_whole_grid(&log.log.records);
    let by_the_first = log.log.records.iter().filter(|record| record.seconds == Some(1e-3));
    let by_the_first = HashSet::<_>::from_iter(by_the_first.map(|it| it.schedule.clone()));
    assert_eq!(by_the_first, HashSet::from_iter(measured.all()));
}

#[test]
fn a_new_log_takes_no_races_of_one_that_was_removed() {
    let server = Server::new();
    let worker = Worker::plain(&server);
    let die = |progress: &Progress<'_>| {
        if progress.trials == 2 {
            wait_until(|| server.queued(JOBS) == 0);
            resume_unwind(Box::new(()));
        }
    };
    let first_run =
        || Tuner::new().run_with(server.connect(), &mut LogFile::default(), die).is_ok();
    assert!(catch_unwind(AssertUnwindSafe(first_run)).is_err());
    drop(worker);
    assert!(server.queued(RESULTS) > 0);

    let profile = Profile::new(None, &haswell());
    let _slower = Worker::of(server.connect(), profile, 3.0, |_, _| Then::Measure);
    let records = Tuner::new().run(&server).unwrap();
    assert_whole_grid(&records);
    assert!(records.iter().all(|record| record.seconds > Some(1e-3)), "{records:#?}");
}

#[test]
fn a_job_that_stays_in_its_queue_beside_idle_workers_is_sent_again() {
    let server = Server::new();
    let _deaf = Member::join(server.connect(), Profile::new(None, &haswell())).unwrap();
    std::thread::scope(|scope| {
        let search = scope.spawn(|| Tuner::new().run(&server).unwrap());
        let link = server.connect();
        wait_until(|| link.wait(link.stream(JOBS)).unwrap().cached_info().state.messages > 1);
        let _worker = Worker::plain(&server);
        assert_whole_grid(&search.join().unwrap());
    });
}
