//! NVIDIA's driver. All work goes to the default stream of the device's primary context.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use hopt_passes::gpu::Gpu;

use super::{Address, Driver, Entry, Handle, Queue, functions, text};

type Status = c_int;

const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
const JIT_ERROR_LOG_BUFFER: c_int = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_int = 6;
const DEFAULT_STREAM: Handle = null_mut();

functions!(Api {
    cuInit(c_uint) -> Status;
    cuGetErrorString(Status, *mut *const c_char) -> Status;
    cuDeviceGetCount(*mut c_int) -> Status;
    cuDeviceGet(*mut c_int, c_int) -> Status;
    cuDeviceGetName(*mut u8, c_int, c_int) -> Status;
    cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> Status;
    cuDevicePrimaryCtxRetain(*mut Handle, c_int) -> Status;
    cuDevicePrimaryCtxRelease_v2(c_int) -> Status;
    cuCtxSetCurrent(Handle) -> Status;
    cuMemAlloc_v2(*mut Address, usize) -> Status;
    cuMemFree_v2(Address) -> Status;
    cuMemcpyHtoD_v2(Address, *const u8, usize) -> Status;
    cuMemcpyDtoH_v2(*mut u8, Address, usize) -> Status;
    cuMemcpyDtoDAsync_v2(Address, Address, usize, Handle) -> Status;
    cuModuleLoadDataEx(*mut Handle, *const c_char, c_uint, *mut c_int, *mut *mut c_void) -> Status;
    cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
    cuModuleUnload(Handle) -> Status;
    cuFuncSetAttribute(Handle, c_int, c_int) -> Status;
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
        *mut *const Address, *mut *mut c_void
    ) -> Status;
    cuEventCreate(*mut Handle, c_uint) -> Status;
    cuEventRecord(Handle, Handle) -> Status;
    cuEventSynchronize(Handle) -> Status;
    cuEventElapsedTime(*mut f32, Handle, Handle) -> Status;
    cuEventDestroy_v2(Handle) -> Status;
});

/// Calls a function of the driver's, and turns its status into a result.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        $api.check(stringify!($function), unsafe { ($api.$function)($($argument),*) })
    };
}

impl Api {
    fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut message = null();
        // SAFETY: it gives a static string, or null for a status that it does not know.
        let message = unsafe {
            (self.cuGetErrorString)(status, &raw mut message);
            message.as_ref().map(|start| CStr::from_ptr(start).to_string_lossy())
        };
        Err(anyhow!("{function} failed with status {status}: {}", message.unwrap_or_default()))
    }
}

struct Cuda {
    api: Api,
    device: c_int,
    /// Before and after the work that is timed.
    events: Vec<Handle>,
}

pub fn open(number: u32) -> Result<Queue> {
    let api = Api::load("libcuda.so.1").context("NVIDIA's driver is not installed")?;
    let (mut count, mut device, mut name) = (0, 0, [0; 256]);
    call!(api, cuInit(0))?;
    call!(api, cuDeviceGetCount(&raw mut count))?;
    ensure!(i64::from(number) < count.into(), "the driver has {count} devices");
    call!(api, cuDeviceGet(&raw mut device, number as c_int))?;
    call!(api, cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, device))?;
    let (name, mut major, mut minor) = (text(&name), 0, 0);
    call!(api, cuDeviceGetAttribute(&raw mut major, COMPUTE_CAPABILITY_MAJOR, device))?;
    call!(api, cuDeviceGetAttribute(&raw mut minor, COMPUTE_CAPABILITY_MINOR, device))?;
    let gpu = Gpu::cuda((10 * major + minor) as u32).with_context(|| {
        format!("{name} is sm_{major}{minor}, and hopt needs {} or later", Gpu::TABLE[0].name())
    })?;

    let mut context = null_mut();
    call!(api, cuDevicePrimaryCtxRetain(&raw mut context, device))?;
    let mut cuda = Cuda { api, device, events: Vec::new() };
    call!(cuda.api, cuCtxSetCurrent(context))?;
    for _ in 0..2 {
        let mut event = null_mut();
        call!(cuda.api, cuEventCreate(&raw mut event, 0))?;
        cuda.events.push(event);
    }
    Ok(Queue { driver: Rc::new(cuda), gpu, name })
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.events.iter().for_each(|event| _ = call!(self.api, cuEventDestroy_v2(*event)));
        _ = call!(self.api, cuDevicePrimaryCtxRelease_v2(self.device));
    }
}

impl Driver for Cuda {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        let mut address = 0;
        call!(self.api, cuMemAlloc_v2(&raw mut address, bytes)).map(|()| address)
    }

    unsafe fn free(&self, address: Address) {
        _ = call!(self.api, cuMemFree_v2(address));
    }

    unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()> {
        call!(self.api, cuMemcpyHtoD_v2(to, from.as_ptr(), from.len()))
    }

    unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        call!(self.api, cuMemcpyDtoH_v2(to.as_mut_ptr(), from, to.len()))
    }

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        call!(self.api, cuMemcpyDtoDAsync_v2(to, from, bytes, DEFAULT_STREAM))
    }

    fn load(&self, code: &[u8]) -> Result<Handle> {
        let (code, mut module, mut log) = (CString::new(code)?, null_mut(), [0_u8; 4096]);
        let mut options = [JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len())];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        call!(self.api, cuModuleLoadDataEx(&raw mut module, code.as_ptr(), 2, options, values))
            .map_err(|error| anyhow!("{error}\n{}", text(&log)))
            .map(|()| module)
    }

    unsafe fn function(&self, module: Handle, entry: &Entry) -> Result<Handle> {
        let (symbol, mut function) = (CString::new(entry.symbol.as_str())?, null_mut());
        call!(self.api, cuModuleGetFunction(&raw mut function, module, symbol.as_ptr()))?;
        // A kernel gets no more than 48 KiB unless it asks.
        let bytes = entry.shared_bytes as c_int;
        call!(self.api, cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes))
            .map(|()| function)
    }

    unsafe fn unload(&self, module: Handle, _: &[Handle]) {
        _ = call!(self.api, cuModuleUnload(module));
    }

    unsafe fn launch(&self, function: Handle, entry: &Entry, arguments: &[Address]) -> Result<()> {
        let mut pointers = Vec::from_iter(arguments.iter().map(std::ptr::from_ref));
        let [blocks, threads, bytes] =
            [entry.blocks, entry.threads, entry.shared_bytes].map(|count| count as c_uint);
        let (pointers, stream) = (pointers.as_mut_ptr(), DEFAULT_STREAM);
        call!(
            self.api,
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                bytes,
                stream,
                pointers,
                null_mut()
            )
        )
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
        let (start, end, mut milliseconds) = (self.events[0], self.events[1], 0.0);
        call!(self.api, cuEventRecord(start, DEFAULT_STREAM))?;
        work()?;
        call!(self.api, cuEventRecord(end, DEFAULT_STREAM))?;
        call!(self.api, cuEventSynchronize(end))?;
        call!(self.api, cuEventElapsedTime(&raw mut milliseconds, start, end))?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}
