//! OpenCL, on a device that takes SPIR-V and has shared virtual memory. With that, a place within a
//! buffer is a plain address, as it is on CUDA.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use hopt_passes::gpu::{Gpu, Limits};

use super::{Address, Driver, Entry, Handle, Queue, functions, text};

type Status = i32;
/// A callback, a list of events or a place for one: none is ever given.
type Unused = *mut c_void;
const NONE: Unused = null_mut();

const DEVICE_TYPE_ALL: u64 = 0xffff_ffff;
const DEVICE_MAX_WORK_GROUP_SIZE: u32 = 0x1004;
const DEVICE_MAX_PARAMETER_SIZE: u32 = 0x1017;
const DEVICE_SINGLE_FP_CONFIG: u32 = 0x101b;
const FP_CORRECTLY_ROUNDED_DIVIDE_SQRT: i64 = 1 << 7;
const DEVICE_LOCAL_MEM_SIZE: u32 = 0x1023;
const DEVICE_NAME: u32 = 0x102b;
const DEVICE_SVM_CAPABILITIES: u32 = 0x1053;
const DEVICE_IL_VERSION: u32 = 0x105b;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const MEM_READ_WRITE: u64 = 1;
/// The most that are listed, of platforms and of one platform's devices.
const MAX_LISTED: usize = 64;

functions!(Api {
    clGetPlatformIDs(u32, *mut Handle, *mut u32) -> Status;
    clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32) -> Status;
    clGetDeviceInfo(Handle, u32, usize, *mut u8, *mut usize) -> Status;
    clCreateContext(Unused, u32, *const Handle, Unused, Unused, *mut Status) -> Handle;
    clReleaseContext(Handle) -> Status;
    clCreateCommandQueueWithProperties(Handle, Handle, Unused, *mut Status) -> Handle;
    clReleaseCommandQueue(Handle) -> Status;
    clSVMAlloc(Handle, u64, usize, u32) -> Address;
    clSVMFree(Handle, Address) -> ();
    clEnqueueSVMMemcpy(Handle, u32, Address, Address, usize, u32, Unused, Unused) -> Status;
    clCreateProgramWithIL(Handle, *const u8, usize, *mut Status) -> Handle;
    clBuildProgram(Handle, u32, *const Handle, *const c_char, Unused, Unused) -> Status;
    clGetProgramBuildInfo(Handle, Handle, u32, usize, *mut u8, *mut usize) -> Status;
    clReleaseProgram(Handle) -> Status;
    clCreateKernel(Handle, *const c_char, *mut Status) -> Handle;
    clReleaseKernel(Handle) -> Status;
    clSetKernelArg(Handle, u32, usize, *const c_void) -> Status;
    clSetKernelArgSVMPointer(Handle, u32, Address) -> Status;
    clEnqueueNDRangeKernel(
        Handle, Handle, u32, Unused, *const usize, *const usize, u32, Unused, Unused
    ) -> Status;
    clFinish(Handle) -> Status;
});

fn check(function: &str, status: Status) -> Result<()> {
    ensure!(status == 0, "{function} failed with status {status}");
    Ok(())
}

/// Calls a function that returns its status.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        check(stringify!($function), unsafe { ($api.$function)($($argument),*) })
    };
}

/// Calls a function that returns an object, and takes a place for its status last.
macro_rules! create {
    ($api:expr, $function:ident($($argument:expr),*)) => {{
        let mut status = 0;
        let object = unsafe { ($api.$function)($($argument),*, &raw mut status) };
        check(stringify!($function), status).map(|()| object)
    }};
}

/// Having none to list counts as a failure, which here is an empty list.
fn list(fill: impl FnOnce(u32, *mut Handle, *mut u32) -> Result<()>) -> Vec<Handle> {
    let (mut found, mut count) = (vec![null_mut(); MAX_LISTED], 0);
    let outcome = fill(MAX_LISTED as u32, found.as_mut_ptr(), &raw mut count);
    found.truncate(if outcome.is_ok() { count as usize } else { 0 });
    found
}

struct OpenCl {
    api: Api,
    device: Handle,
    context: Handle,
    queue: Handle,
    build_options: &'static CStr,
}

pub fn open(number: u32) -> Result<Queue> {
    // PoCL lists no device for a second thread while the first is still starting them.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // PoCL 7.1's default way to run a block's threads gets some loops with barriers wrong.
    const POCL_METHOD: &str = "POCL_WORK_GROUP_METHOD";
    if std::env::var_os(POCL_METHOD).is_none() {
        // SAFETY: no driver has started a thread yet, and hopt's own read it through the same lock.
        unsafe { std::env::set_var(POCL_METHOD, "cbs") };
    }
    let api = Api::load("libOpenCL.so.1").context("OpenCL 2.1 or later is not installed")?;
    let platforms = list(|room, into, count| call!(api, clGetPlatformIDs(room, into, count)));
    let devices = Vec::from_iter(platforms.into_iter().flat_map(|platform| {
        list(|room, into, count| {
            call!(api, clGetDeviceIDs(platform, DEVICE_TYPE_ALL, room, into, count))
        })
    }));
    let Some(&device) = devices.get(number as usize) else {
        bail!("OpenCL has {} devices", devices.len())
    };
    // A device that does not know a question has none of what it asks for.
    let ask = |question: u32| {
        let mut answer = [0; 1024];
        _ = call!(
            api,
            clGetDeviceInfo(device, question, answer.len(), answer.as_mut_ptr(), null_mut())
        );
        answer
    };
    let count = |question| i64::from_ne_bytes(*ask(question).first_chunk().expect("it is long"));
    let name = text(&ask(DEVICE_NAME));
    ensure!(text(&ask(DEVICE_IL_VERSION)).contains("SPIR-V"), "{name} does not take SPIR-V");
    ensure!(count(DEVICE_SVM_CAPABILITIES) != 0, "{name} has no shared virtual memory");
    // A CPU offers far more than any GPU, and gains nothing from it.
    let most = Gpu::TABLE[Gpu::TABLE.len() - 1].limits;
    let gpu = Gpu::opencl(Limits {
        threads: count(DEVICE_MAX_WORK_GROUP_SIZE).min(most.threads),
        shared_bytes: count(DEVICE_LOCAL_MEM_SIZE).min(most.shared_bytes),
        arguments: count(DEVICE_MAX_PARAMETER_SIZE) as usize / size_of::<Address>(),
    });

    let is_exact = count(DEVICE_SINGLE_FP_CONFIG) & FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
    let build_options = if is_exact { c"-cl-fp32-correctly-rounded-divide-sqrt" } else { c"" };

    let context = create!(api, clCreateContext(NONE, 1, &raw const device, NONE, NONE))?;
    let queue = create!(api, clCreateCommandQueueWithProperties(context, device, NONE))
        .inspect_err(|_| _ = call!(api, clReleaseContext(context)))?;
    Ok(Queue { driver: Rc::new(OpenCl { api, device, context, queue, build_options }), gpu, name })
}

impl OpenCl {
    fn finish(&self) -> Result<()> {
        call!(self.api, clFinish(self.queue))
    }

    unsafe fn transfer(&self, from: Address, to: Address, bytes: usize, waits: bool) -> Result<()> {
        call!(
            self.api,
            clEnqueueSVMMemcpy(self.queue, waits.into(), to, from, bytes, 0, NONE, NONE)
        )
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        _ = call!(self.api, clReleaseCommandQueue(self.queue));
        _ = call!(self.api, clReleaseContext(self.context));
    }
}

impl Driver for OpenCl {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        // SAFETY: the context is live.
        let address = unsafe { (self.api.clSVMAlloc)(self.context, MEM_READ_WRITE, bytes, 0) };
        ensure!(address != 0, "clSVMAlloc failed");
        Ok(address)
    }

    unsafe fn free(&self, address: Address) {
        // It does not wait for the kernels that use the memory.
        _ = self.finish();
        unsafe { (self.api.clSVMFree)(self.context, address) }
    }

    unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()> {
        unsafe { self.transfer(from.as_ptr() as Address, to, from.len(), true) }
    }

    unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        unsafe { self.transfer(from, to.as_mut_ptr() as Address, to.len(), true) }
    }

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        unsafe { self.transfer(from, to, bytes, false) }
    }

    fn load(&self, code: &[u8]) -> Result<Handle> {
        let program =
            create!(self.api, clCreateProgramWithIL(self.context, code.as_ptr(), code.len()))?;
        let built = call!(
            self.api,
            clBuildProgram(
                program,
                1,
                &raw const self.device,
                self.build_options.as_ptr(),
                NONE,
                NONE
            )
        );
        if let Err(error) = built {
            let mut log = vec![0; 1 << 16];
            let (room, into) = (log.len(), log.as_mut_ptr());
            _ = call!(
                self.api,
                clGetProgramBuildInfo(
                    program,
                    self.device,
                    PROGRAM_BUILD_LOG,
                    room,
                    into,
                    null_mut()
                )
            );
            _ = call!(self.api, clReleaseProgram(program));
            bail!("{error}\n{}", text(&log));
        }
        Ok(program)
    }

    unsafe fn function(&self, module: Handle, entry: &Entry) -> Result<Handle> {
        let symbol = CString::new(entry.symbol.as_str())?;
        create!(self.api, clCreateKernel(module, symbol.as_ptr()))
    }

    unsafe fn unload(&self, module: Handle, functions: &[Handle]) {
        functions.iter().for_each(|kernel| _ = call!(self.api, clReleaseKernel(*kernel)));
        _ = call!(self.api, clReleaseProgram(module));
    }

    unsafe fn launch(&self, kernel: Handle, entry: &Entry, arguments: &[Address]) -> Result<()> {
        for (at, address) in (0..).zip(arguments) {
            call!(self.api, clSetKernelArgSVMPointer(kernel, at, *address))?;
        }
        for (at, bytes) in (arguments.len() as u32..).zip(&entry.shared_buffers) {
            call!(self.api, clSetKernelArg(kernel, at, *bytes as usize, null()))?;
        }
        let (group, all) = (entry.threads as usize, (entry.blocks * entry.threads) as usize);
        let (group, all) = (&raw const group, &raw const all);
        call!(
            self.api,
            clEnqueueNDRangeKernel(self.queue, kernel, 1, NONE, all, group, 0, NONE, NONE)
        )
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
        self.finish()?;
        let started = Instant::now();
        work()?;
        self.finish().map(|()| started.elapsed().as_secs_f64())
    }
}
