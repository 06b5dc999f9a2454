//! The flag that moves `hopt run` and `hopt tune` to a GPU.

use anyhow::Result;

use crate::execute::device::{Device, Queue};

#[derive(clap::Args, Clone, Debug)]
pub struct DeviceFlags {
    /// Use a GPU: cuda or opencl, with its number if it is not the first, as in cuda:1
    #[arg(long, value_name = "DEVICE", conflicts_with_all = ["cpu", "threads"])]
    pub device: Option<Device>,
}

impl DeviceFlags {
    pub fn open(&self) -> Result<Option<Queue>> {
        self.device.map(Queue::open).transpose()
    }
}
