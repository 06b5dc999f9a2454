//! What a thread does while it waits for the compiler: it shows progress, warns, and heeds Ctrl-C.

use std::cell::RefCell;
use std::ffi::CString;
use std::sync::{Arc, LazyLock};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;

use crate::errors::{PENDING, count};

thread_local! {
    static BAR: RefCell<Option<ProgressBar>> = const { RefCell::new(None) };
}

struct Interpreter;

/// Runs `action` unless an exception is waiting, and says whether one is after that.
fn attempt(action: impl FnOnce(Python<'_>) -> PyResult<()>) -> bool {
    let exception = PENDING.take().or_else(|| Python::try_attach(action)?.err());
    let has_failed = exception.is_some();
    PENDING.set(exception);
    has_failed
}

impl hopt::Observer for Interpreter {
    fn warning(&self, message: &str) {
        let text = CString::new(message.replace('\0', " ")).expect("it has no NUL");
        BAR.take();
        attempt(|py| PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &text, 2));
    }

    /// A bar draws nothing unless standard error is a terminal, and clears its line when it is dropped.
    fn progress(&self, done: usize, total: usize, message: &str) {
        let new = || {
            let style = ProgressStyle::with_template("hopt: [{bar:10}] {wide_msg}");
            let style = style.expect("the template is valid").progress_chars("=> ");
            ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
        };
        let bar = BAR.take();
        BAR.set((done < total).then(|| bar.unwrap_or_else(new)).inspect(|bar| {
            bar.update(|state| {
                state.set_len(total as u64);
                state.set_pos(done as u64);
            });
            bar.set_message(message.replace(char::is_control, " "));
        }));
    }

    fn is_interrupted(&self) -> bool {
        attempt(|py| py.check_signals())
    }
}

/// With no count, it takes one thread for each core.
pub fn compiler(threads: Option<i64>) -> PyResult<hopt::Compiler> {
    static INTERPRETER: LazyLock<Arc<Interpreter>> = LazyLock::new(|| Arc::new(Interpreter));
    let threads = count("threads", threads.unwrap_or(0))?;
    Ok(hopt::Compiler::new().threads(threads).observer(INTERPRETER.clone()))
}
