//! Runs the compiler on a thread of its own, so that its caller can watch it and give it up.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread::Builder;
use std::time::Duration;

use super::Error;
use crate::diagnostic::{Diagnostic, Event, Reporter, Severity};
use crate::mlir::STACK_BYTES;
use crate::system::process;

/// How often an observer is asked whether to go on.
const PATIENCE: Duration = Duration::from_millis(50);

/// It hears of a compilation or a search, on the thread that has asked for that.
pub trait Observer: Send + Sync {
    fn warning(&self, _message: &str) {}

    /// `done` of `total` parts are finished, and `message` says so in words. The two are equal when
    /// the work has ended, in whatever way.
    fn progress(&self, _done: usize, _total: usize, _message: &str) {}

    /// If so, the call returns [`Error::Interrupted`] at once. The work ends in the background, when
    /// it has finished the part that it is at.
    fn is_interrupted(&self) -> bool {
        false
    }
}

/// Each is read for as long as its work may hold other locks, some of which are LLVM's.
static COMPILING: RwLock<()> = RwLock::new(());
static LOOKING_UP: RwLock<()> = RwLock::new(());

pub(super) fn while_compiling() -> RwLockReadGuard<'static, ()> {
    COMPILING.read().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn while_looking_up() -> RwLockReadGuard<'static, ()> {
    LOOKING_UP.read().unwrap_or_else(PoisonError::into_inner)
}

/// While it lives, no thread compiles or holds a lock of hopt's.
///
/// Keep one across a `fork`, and drop it in both processes. The child can then use all that was
/// compiled, and compile more. Take one also before the program ends, if work was interrupted.
#[must_use]
pub struct Pause {
    _locks: [RwLockWriteGuard<'static, ()>; 2],
}

impl Pause {
    /// Waits for the compilations that have begun.
    pub fn begin() -> Pause {
        process::forget_threads();
        let lock = |it: &'static RwLock<()>| it.write().unwrap_or_else(PoisonError::into_inner);
        Pause { _locks: [&COMPILING, &LOOKING_UP].map(lock) }
    }
}

/// The thread has the stack that the compiler needs, and its MLIR context ends with it.
fn thread() -> Builder {
    Builder::new().name("hopt".into()).stack_size(STACK_BYTES)
}

/// For work that borrows, and so has to be waited for.
pub(crate) fn compiling<T: Send>(
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> Result<T, Error> {
    let _running = while_compiling();
    let outcome = std::thread::scope(|scope| {
        thread().spawn_scoped(scope, work)?.join().unwrap_or_else(|panic| resume_unwind(panic))
    });
    outcome.map_err(|error| Error::Compile(format!("{error:#}")))
}

enum Message {
    Warning(String),
    Progress(usize, usize, String),
    End,
}

impl Message {
    fn of(event: Event<'_>) -> Option<Message> {
        match event {
            Event::Diagnostic(Diagnostic {
                severity: Severity::Warning,
                position,
                message,
                ..
            }) => {
                let place = position.map(|position| format!("{position}: "));
                Some(Message::Warning(place.unwrap_or_default() + &message))
            }
            Event::Progress { done, total, message } => {
                Some(Message::Progress(done, total, message.into()))
            }
            _ => None,
        }
    }
}

struct Unobserved;

impl Observer for Unobserved {}

pub(super) fn observed<T: Send + 'static>(
    observer: Option<&dyn Observer>,
    work: impl FnOnce(Reporter) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let (observer, (sender, messages)) = (observer.unwrap_or(&Unobserved), mpsc::channel());
    let ending = sender.clone();
    let reporter = Reporter::new(move |event| _ = Message::of(event).map(|it| sender.send(it)));
    let handed = reporter.clone();
    let running = thread().spawn(move || {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(handed)));
        _ = ending.send(Message::End);
        outcome
    });
    let running = running.map_err(|_| Error::OutOfMemory)?;
    let has_ended = loop {
        match messages.recv_timeout(PATIENCE) {
            Ok(Message::Warning(message)) => observer.warning(&message),
            Ok(Message::Progress(done, total, message)) => observer.progress(done, total, &message),
            Ok(Message::End) | Err(RecvTimeoutError::Disconnected) => break true,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if observer.is_interrupted() {
            reporter.stop();
            break false;
        }
    };
    observer.progress(0, 0, "");
    if !has_ended {
        return Err(Error::Interrupted);
    }
    let outcome = running.join().and_then(|outcome| outcome).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Error::Compile(format!("the compiler has failed, which is a bug in hopt: {text}"))
    });
    outcome?.map_err(Error::of_work)
}
