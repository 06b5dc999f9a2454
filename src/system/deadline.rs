//! Bounds the time that one kernel takes in one pass.
//!
//! ISL counts its operations, but one operation on large numbers can take any time.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use hopt_passes::{Refusal, isl};

use crate::system::process::ThreadClock;

/// Processor time, so that a busy machine refuses nothing more than an idle one.
pub const MAX_SECONDS: u64 = 8;

pub fn within<T>(work: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
    let clock = ThreadClock::of_this_thread();
    let end = clock.now() + Duration::from_secs(MAX_SECONDS);
    let (result, was_interrupted) = isl::interruptible(|interrupt| {
        let (finish, finished) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            // Without a thread to watch it, the work just runs to its end.
            _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                while finished.recv_timeout(Duration::from_millis(100))
                    == Err(RecvTimeoutError::Timeout)
                {
                    if clock.now() > end {
                        interrupt.trigger();
                    }
                }
            });
            let _finish = finish;
            work()
        })
    });
    if was_interrupted {
        return Err(Refusal::Limit(format!(
            "its schedule or tiles are too complex: the work is past the limit of {MAX_SECONDS} seconds"
        )));
    }
    result
}
