//! The drivers of GPUs, which are loaded when one is asked for, behind one interface.
//!
//! Each has one queue, whose work runs in order. Addresses on the device are plain numbers.

mod cuda;
mod opencl;

use std::ffi::c_void;
use std::rc::Rc;

use anyhow::{Context, Result};
use hopt_passes::gpu::Gpu;

use crate::codegen::gpu::Entry;

pub type Address = u64;
/// An object of the driver's.
type Handle = *mut c_void;

/// What `--device` names: a kind of driver, and which of its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cuda(u32),
    OpenCl(u32),
}

impl std::str::FromStr for Device {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Device, Self::Err> {
        let (kind, number) = text.split_once(':').unwrap_or((text, "0"));
        match (kind, number.parse()) {
            ("cuda", Ok(number)) => Ok(Device::Cuda(number)),
            ("opencl", Ok(number)) => Ok(Device::OpenCl(number)),
            _ => Err(
                "a device is cuda or opencl, with its number if it is not the first, as in cuda:1",
            ),
        }
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Device::Cuda(number) => write!(out, "cuda:{number}"),
            Device::OpenCl(number) => write!(out, "opencl:{number}"),
        }
    }
}

/// Every address and handle that is passed must be one that this driver gave and still has, with
/// room for the bytes that are asked for.
trait Driver {
    fn allocate(&self, bytes: usize) -> Result<Address>;
    unsafe fn free(&self, address: Address);
    /// These two wait for the queue.
    unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()>;
    unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()>;
    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()>;
    fn load(&self, code: &[u8]) -> Result<Handle>;
    unsafe fn function(&self, module: Handle, entry: &Entry) -> Result<Handle>;
    unsafe fn unload(&self, module: Handle, functions: &[Handle]);
    unsafe fn launch(&self, function: Handle, entry: &Entry, arguments: &[Address]) -> Result<()>;
    /// Waits for what `work` puts in the queue, and gives the seconds that the device took for it.
    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<f64>;
}

/// A device that is open. It belongs to the thread that opened it.
#[derive(Clone)]
pub struct Queue {
    driver: Rc<dyn Driver>,
    pub gpu: Gpu,
    /// What its maker calls it.
    pub name: String,
}

impl Queue {
    pub fn open(device: Device) -> Result<Queue> {
        let opened = match device {
            Device::Cuda(number) => cuda::open(number),
            Device::OpenCl(number) => opencl::open(number),
        };
        opened.with_context(|| format!("cannot use the device {device}"))
    }

    pub fn allocate(&self, bytes: i64) -> Result<Memory> {
        let bytes = usize::try_from(bytes)?;
        let start = (self.driver.allocate(bytes.max(1)))
            .with_context(|| format!("cannot get {bytes} bytes of the device's memory"))?;
        Ok(Memory { driver: self.driver.clone(), start, bytes })
    }

    pub fn load(&self, code: &[u8], entries: &[Entry]) -> Result<Kernels> {
        let module = self.driver.load(code)?;
        let (driver, entries) = (self.driver.clone(), entries.to_vec());
        let mut kernels = Kernels { driver, module, functions: Vec::new(), entries };
        for entry in &kernels.entries {
            // SAFETY: the module was just loaded.
            kernels.functions.push(unsafe { self.driver.function(module, entry) }?);
        }
        Ok(kernels)
    }

    pub fn time(&self, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
        self.driver.time(&mut work)
    }

    /// # Safety
    ///
    /// Both must lie in memory of this device that has `bytes` from there on.
    pub unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        unsafe { self.driver.copy(from, to, bytes) }
    }
}

pub struct Memory {
    driver: Rc<dyn Driver>,
    start: Address,
    bytes: usize,
}

impl Memory {
    pub fn address(&self, offset: i64) -> Address {
        self.start + offset as Address
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.bytes, "the memory is too small");
        // SAFETY: it has that many.
        if bytes.is_empty() { Ok(()) } else { unsafe { self.driver.upload(bytes, self.start) } }
    }

    pub fn read(&self, offset: i64, count: i64) -> Result<Vec<u8>> {
        assert!(offset >= 0 && offset + count <= self.bytes as i64, "the memory is too small");
        let mut bytes = vec![0; count as usize];
        if count > 0 {
            // SAFETY: it has that many.
            unsafe { self.driver.download(self.address(offset), &mut bytes) }?;
        }
        Ok(bytes)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: nothing else frees it.
        unsafe { self.driver.free(self.start) }
    }
}

/// The kernels of one routine, on the device.
pub struct Kernels {
    driver: Rc<dyn Driver>,
    module: Handle,
    functions: Vec<Handle>,
    entries: Vec<Entry>,
}

impl Kernels {
    /// Puts all the launches in the queue.
    ///
    /// # Safety
    ///
    /// Each operand must be memory of this device, as large as the routine takes it.
    pub unsafe fn launch(&self, operands: &[Address]) -> Result<()> {
        self.functions.iter().zip(&self.entries).try_for_each(|(function, entry)| {
            let arguments = Vec::from_iter(entry.arguments.iter().map(|at| operands[*at]));
            unsafe { self.driver.launch(*function, entry, &arguments) }
        })
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // SAFETY: nothing else unloads them.
        unsafe { self.driver.unload(self.module, &self.functions) }
    }
}

/// A struct of a library's functions, each under its own name.
macro_rules! functions {
    ($name:ident { $($function:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        struct $name {
            $($function: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $name {
            /// The library stays loaded, since drivers leave threads behind.
            fn load(file: &str) -> Result<$name, libloading::Error> {
                // SAFETY: the types are those of the library's header.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new(file)?);
                    Ok($name { $($function: *library.get(stringify!($function).as_bytes())?,)* })
                }
            }
        }
    };
}
use functions;

/// The text in a buffer that a driver has ended with a zero.
fn text(buffer: &[u8]) -> String {
    let own = buffer.split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(own).trim().into()
}
