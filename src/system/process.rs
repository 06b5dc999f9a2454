//! What running generated code means for this process: its signals, clocks and heap, and C's standard output.

use std::cell::Cell;
use std::ffi::c_int;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail};

fn handle(signal: c_int, handler: extern "C" fn(c_int)) {
    // An all-zero `sigaction` is valid, and both handlers call only what is safe in one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_ONSTACK;
        libc::sigaction(signal, &raw const action, std::ptr::null_mut());
    }
}

/// Whether the process was told to outlive a signal, as `nohup` does.
pub fn is_ignored(signal: c_int) -> bool {
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// From here on, a closed pipe ends the process quietly, with status 1.
pub fn exit_on_closed_pipe() {
    extern "C" fn leave(_: c_int) {
        unsafe { libc::_exit(1) }
    }
    handle(libc::SIGPIPE, leave);
}

/// From here on, a write to a closed pipe fails, and the process goes on.
pub fn ignore_closed_pipes() {
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

/// The command's process is killed when the thread that has started it ends, in whatever way.
pub fn end_with_this_thread(command: &mut Command) {
    let ask = || match unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    };
    // SAFETY: one system call is safe between a fork and an exec.
    unsafe { command.pre_exec(ask) };
}

/// From here on, a crash is blamed on the program that is being run.
pub fn report_crashes() {
    extern "C" fn report(signal: c_int) {
        let message: &[u8] = match signal {
            libc::SIGILL => b"error: the program crashed on an illegal instruction\n",
            libc::SIGFPE => b"error: the program crashed on an integer division\n",
            _ => b"error: the program crashed on an invalid memory access\n",
        };
        unsafe {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            libc::_exit(1)
        }
    }
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE]
        .into_iter()
        .for_each(|signal| handle(signal, report));
}

/// Writes out what the program printed, so that what Rust prints comes after it.
pub fn flush_c_streams() -> std::io::Result<()> {
    if unsafe { libc::fflush(std::ptr::null_mut()) } == 0 {
        Ok(())
    } else {
        Err(std::io::Error::last_os_error())
    }
}

/// A copy of this process ended before its work did.
#[derive(Debug, thiserror::Error)]
#[error("it ended with {0}")]
pub struct Ended(ExitStatus);

/// For a copy whose work may run wild: it gets so much more memory and processor time, and if it
/// crashes, it neither says so nor leaves a core file.
pub fn confine(bytes: u64, seconds: u64) {
    let statistics = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statistics.split(' ').next().and_then(|pages| pages.parse::<u64>().ok());
    unsafe {
        let space = pages.map(|pages| pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + bytes);
        let limits = [(libc::RLIMIT_CPU, seconds), (libc::RLIMIT_CORE, 0)].into_iter();
        for (resource, most) in limits.chain(space.map(|space| (libc::RLIMIT_AS, space))) {
            libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most });
        }
        libc::close(libc::STDERR_FILENO);
    }
}

/// Does `work` in a copy of this process that then ends, so that nothing of it stays behind.
pub fn in_copy(work: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    /// The copy has only this thread, so it would wait for ever for a lock that another one holds.
    const MAX_SECONDS: u32 = 120;
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    // A second copy would inherit the first one's pipe, and keep it open.
    let turn = ONE_AT_A_TIME.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let (mut reader, mut writer) = std::io::pipe()?;
    let child = unsafe { libc::fork() };
    if child == 0 {
        unsafe { libc::alarm(MAX_SECONDS) };
        let outcome = work();
        let status = c_int::from(outcome.is_err());
        let written = writer.write_all(&outcome.unwrap_or_else(|it| format!("{it:#}").into()));
        unsafe { libc::_exit(if written.is_ok() { status } else { 1 }) }
    } else if child < 0 {
        return Err(std::io::Error::last_os_error()).context("cannot start a process");
    }
    drop((writer, turn));
    let (mut bytes, mut status) = (Vec::new(), -1);
    let read = reader.read_to_end(&mut bytes);
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    let status = ExitStatus::from_raw(status);
    match status.code() {
        Some(0) => Ok(read.map(|_| bytes)?),
        Some(1) if !bytes.is_empty() => bail!("{}", String::from_utf8_lossy(&bytes)),
        _ => Err(Ended(status).into()),
    }
}

/// The processor time of one thread, which another may read while that one lives.
#[derive(Clone, Copy)]
pub struct ThreadClock(libc::clockid_t);

impl ThreadClock {
    pub fn of_this_thread() -> ThreadClock {
        let mut clock = libc::CLOCK_PROCESS_CPUTIME_ID;
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock) };
        ThreadClock(clock)
    }

    pub fn now(self) -> std::time::Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        unsafe { libc::clock_gettime(self.0, &raw mut time) };
        std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

/// Hands the memory that is free inside the heap back to the system, which `free` alone does not.
pub fn return_free_memory() {
    // SAFETY: it only touches memory that the allocator holds free.
    unsafe { libc::malloc_trim(0) };
}

/// Whether the limits of this process let it take so much more memory.
pub fn has_room_for(bytes: usize) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: nothing else knows of the mapping.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_WRITE, flags, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, bytes) == 0
    }
}

/// Those that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

thread_local! {
    /// The last call that had room for its threads. Each thread that calls has a team of its own.
    static ADMITTED: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
}

/// Whether a call may start so many threads. OpenMP ends the process if it cannot map a stack.
///
/// `call` tells it from others. One that repeats the last finds its threads there, and is spared the
/// system call, which takes as long as a small kernel.
pub fn has_room_for_threads(count: usize, call: [usize; 2]) -> bool {
    /// A stack, and the buffers that a kernel allocates for that thread first.
    const BYTES_EACH: usize = 18 << 20;
    if count < 2 || ADMITTED.get() == call {
        return true;
    }
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) };
    let has_room = limit.rlim_cur == libc::RLIM_INFINITY || has_room_for(count * BYTES_EACH);
    has_room.then(|| ADMITTED.set(call)).is_some()
}

/// For a thread that is about to fork, since the child has none of its team.
pub fn forget_threads() {
    ADMITTED.take();
}
