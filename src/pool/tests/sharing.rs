//! Who gets which job.

use super::*;
use crate::codegen::target;
use crate::pool::wire::{JOBS, RESULTS};

#[test]
fn every_worker_has_a_job_at_once_and_only_ratios_are_compared() {
    let server = Server::new();
    let holders = Notes::new();
    let worker = |number: u32| {
        let (holders, mut has_waited) = (holders.clone(), false);
        let script = move |order: &Order, _: &Member| {
            if order.trial.default.is_some() && !std::mem::replace(&mut has_waited, true) {
                holders.add(number);
                wait_until(|| holders.all().len() == 12);
            }
            Then::Measure
        };
        Worker::of(server.connect(), Profile::new(None, &haswell()), number.into(), script)
    };
    let workers = Vec::from_iter((1..=12).map(worker));
    let records = Tuner::new().run(&server).unwrap();
    assert_whole_grid(&records);
    assert!(records.iter().all(|it| it.schedule == FASTEST || it.speedup == Some(1.0)));
    wait_until(|| server.queued(JOBS) + server.queued(RESULTS) == 0);
    workers.iter().for_each(|worker| worker.is_dropped.store(true, Ordering::Relaxed));
}

#[test]
fn a_budget_of_trials_is_kept_and_has_room_for_the_finals() {
    let server = Server::new();
    let _workers = [(); 4].map(|()| Worker::plain(&server));
    for trials in [1, 2, 7, 14] {
        let budget = Budget { trials: Some(trials), time: None };
        let records = Tuner { budget, ..Tuner::new() }.run(&server).unwrap();
        assert_eq!(records.len(), trials);
        assert_eq!(records[trials - 1].is_final, trials == 14);
    }
}

#[test]
fn a_job_goes_to_its_cpu_with_that_machines_own_caches() {
    let server = Server::new();
    let mut board = Machine::named("neoverse-n1").unwrap();
    board.caches[1].bytes = 256 << 10;
    let seen = Notes::new();
    let worker = |machine: Machine| {
        let seen = seen.clone();
        Worker::of(server.connect(), Profile::new(None, &machine), 1.0, move |order, _| {
            seen.add((machine, target::described(&order.trial.job.cpu).unwrap()));
            Then::Measure
        })
    };
    let _workers = [worker(haswell()), worker(board)];
    let records = Tuner { cpu: "neoverse-n1", ..Tuner::new() }.run(&server).unwrap();
    assert_whole_grid(&records);
    assert!(records.iter().all(|record| record.cpu == "neoverse-n1"));
    assert!(seen.all().len() >= 14 && seen.all().iter().all(|it| *it == (board, board)));

    let error = Tuner { cpu: "znver4", ..Tuner::new() }.run(&server).unwrap_err();
    assert!(
        error.ends_with("for znver4; with --cpu, it can tune for haswell, neoverse-n1"),
        "{error}"
    );
}

#[test]
fn two_tuners_share_the_workers_but_not_one_search() {
    let server = Server::new();
    let _workers = [(); 2].map(|()| Worker::plain(&server));
    let begun = Notes::new();
    let search = |name| {
        let (mut log, connection) = (LogFile::default(), server.connect());
        let progress = |progress: &Progress<'_>| {
            if progress.trials == 2 {
                begun.add(());
                wait_until(|| begun.all().len() == 2);
                let twin = Tuner { name, ..Tuner::new() }.dispatcher(&server.connect()).err();
                assert!(twin.unwrap().to_string().starts_with("another `hopt tune` is tuning"));
            }
        };
        Tuner { name, ..Tuner::new() }.run_with(connection, &mut log, progress).unwrap().records
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| search("other"));
        assert_whole_grid(&search("one"));
        assert_whole_grid(&other.join().unwrap());
    });
}

#[test]
fn a_search_does_not_wait_for_its_trials_past_its_time() {
    let server = Server::new();
    let has_ended = Arc::new(AtomicBool::new(false));
    let is_released = has_ended.clone();
    let _worker = Worker::new(&server, move |order, _| {
        wait_until(|| order.trial.default.is_none() || is_released.load(Ordering::Relaxed));
        Then::Measure
    });
    let budget = Budget { trials: None, time: Some(Duration::from_secs(2)) };
    let records = Tuner { budget, ..Tuner::new() }.run(&server).unwrap();
    assert!(records.len() <= 1);
    assert_eq!(server.queued(JOBS), 0);
    has_ended.store(true, Ordering::Relaxed);
}
