// SPDX-License-Identifier: MIT

//! What a session needs of a device. The plug-in provides it with libvnpu, and the tests with the
//! chip's model in their own process.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use vnpu_hw::command::Command;

use crate::{Error, Result};

/// A device that has been found, but not opened.
#[derive(Clone, Debug)]
pub struct Description {
    /// The path that its node had when it was found.
    pub name: String,
    /// Its name on its bus. Unlike the node, this stays the same if it is unplugged and plugged.
    pub bus_address: String,
    /// Its PCI device ID.
    pub product: u32,
}

/// The ways in which a chip asks to be treated like a real NPU.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Restrictions {
    /// An `f32` model is computed in `f16`.
    pub f16: bool,
    /// A node is refused unless all its shapes are fixed.
    pub static_shapes: bool,
}

/// Who uses a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The device and the CPU.
    Shared,
    /// The same, and other openings of the device may [import](Device::import) it.
    Exported,
    /// The device alone.
    Device,
}

/// Memory in a device's address space.
pub trait Buffer: Send + Sync {
    /// The device address of its first byte, aligned to a page.
    fn address(&self) -> u64;
    /// The size that it was allocated with.
    fn size(&self) -> usize;
    /// Reads a buffer that the CPU uses.
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;
    /// Writes a buffer that the CPU uses.
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()>;
}

/// An open device with one address space.
pub trait Device: Send + Sync + Sized + 'static {
    /// Its memory.
    type Buffer: Buffer;
    /// Runs jobs in order, on one engine at a time.
    type Queue: Send;
    /// Commands that are ready to run any number of times.
    type Recording: Send;
    /// Commands that have been started.
    type Job;

    /// Finds the devices.
    fn list() -> Result<Vec<Description>>;
    /// Opens one of them.
    fn open(description: &Description) -> Result<Self>;
    /// Opens the device as another client. Gives `None` if the chip has room for only one.
    fn open_again(&self) -> Result<Option<Self>>;
    /// What its chip asks for.
    fn restrictions(&self) -> Restrictions;
    /// Whether the device has gone for good.
    fn is_lost(&self) -> bool;
    /// Whether `buffer` came from this opening of the device.
    fn owns(&self, buffer: &Self::Buffer) -> bool;
    /// Allocates `size` bytes, which is not 0. Shared memory starts as zeros.
    fn allocate(&self, size: usize, placement: Placement) -> Result<Self::Buffer>;
    /// Gives this opening's commands a way to another's [`Placement::Exported`] buffer.
    fn import(&self, buffer: &Self::Buffer) -> Result<Self::Buffer>;
    /// How many engines can work on one run, each waiting for the others from within its job.
    fn engines(&self) -> usize;
    /// Makes a queue. One whose job has failed takes no more.
    fn queue(&self) -> Result<Self::Queue>;
    /// Prepares commands.
    fn record(&self, commands: &[Command]) -> Result<Self::Recording>;
    /// Starts commands.
    fn submit(&self, queue: &Self::Queue, recording: &Self::Recording) -> Result<Self::Job>;
    /// Waits for a job for at most `patience`, and says whether it has ended. The error of one that
    /// failed is of [`Kind::Command`](crate::Kind::Command) if the device knows where.
    fn wait(&self, job: &mut Self::Job, patience: Duration) -> Result<bool>;
    /// Ends `queues`, whose unfinished jobs are `jobs`, and returns once those have stopped.
    fn cancel(&self, queues: Vec<Self::Queue>, jobs: Vec<Self::Job>);
}

/// An empty vector with room for `count` items. Unlike `Vec`'s own functions, it does not abort if
/// the host lacks the memory.
pub fn room_for<T>(count: usize) -> Result<Vec<T>> {
    let (mut items, size) = (Vec::new(), count.saturating_mul(size_of::<T>()));
    let reserved = items.try_reserve_exact(count);
    reserved.map_err(|_| Error::new(format!("cannot allocate {size} bytes: out of memory")))?;
    Ok(items)
}

/// `size` bytes of the host's memory, by [`room_for`].
pub fn zeros(size: usize) -> Result<Vec<u8>> {
    let mut bytes = room_for(size)?;
    bytes.resize(size, 0);
    Ok(bytes)
}

/// An input or output of a run: a row-major tensor in an exported buffer.
pub struct Argument<D: Device> {
    /// Its extents.
    pub shape: Vec<usize>,
    /// Its buffer and its offset there, unless it is empty.
    pub memory: Option<(Arc<D::Buffer>, usize)>,
}

impl<D: Device> Clone for Argument<D> {
    fn clone(&self) -> Self {
        Self {
            shape: self.shape.clone(),
            memory: self.memory.clone(),
        }
    }
}

impl<D: Device> Argument<D> {
    /// A new one of `size` bytes, which the CPU can reach.
    pub(crate) fn new(device: &D, shape: &[usize], size: usize) -> Result<Self> {
        let buffer = (size > 0).then(|| device.allocate(size, Placement::Shared));
        Ok(Self {
            shape: shape.to_vec(),
            memory: buffer.transpose()?.map(|buffer| (Arc::new(buffer), 0)),
        })
    }

    pub(crate) fn read(&self, size: usize) -> Result<Vec<u8>> {
        let mut bytes = zeros(size)?;
        if let Some((buffer, offset)) = &self.memory {
            buffer.read(*offset, &mut bytes)?;
        }
        Ok(bytes)
    }
}
