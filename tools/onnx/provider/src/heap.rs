// SPDX-License-Identifier: MIT

//! One device as all sessions share it, and the memory for their inputs and outputs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use vnpu_graph::{Buffer, Description, Device, Error, Placement, Result};

/// Freed buffers are kept for reuse up to this many bytes.
const SPARE_LIMIT: usize = 256 << 20;
const SMALLEST: usize = 4096;
/// What a failed allocation gives: beyond every device address. ONNX Runtime's allocators have no
/// way to tell a cause, so the failure is reported when the memory is first used.
const FAILED: u64 = 1 << 62;

pub struct Heap<D: Device> {
    pub description: Description,
    state: Mutex<State<D>>,
}

struct State<D: Device> {
    /// Opened on first use, so that merely registering the library leaves the device alone.
    device: Option<Arc<D>>,
    buffers: BTreeMap<u64, Arc<D::Buffer>>,
    /// Size and address of freed buffers. Taking the lowest address gives each run the addresses
    /// of the one before, so that its recorded commands can be replayed.
    spare: BTreeSet<(usize, u64)>,
    spare_bytes: usize,
    /// Why the last allocation that failed did.
    failure: Option<Error>,
}

impl<D: Device> State<D> {
    fn drop_spare(&mut self) {
        for (_, address) in std::mem::take(&mut self.spare) {
            self.buffers.remove(&address);
        }
        self.spare_bytes = 0;
    }

    /// A process without sessions or tensors should not keep others from the device.
    fn close_if_idle(&mut self) {
        let unused = self
            .device
            .as_ref()
            .is_some_and(|device| Arc::strong_count(device) == 1);
        if unused && self.spare.len() == self.buffers.len() {
            self.drop_spare();
            self.device = None;
        }
    }

    fn device(&mut self, description: &Description) -> Result<Arc<D>> {
        if let Some(device) = &self.device {
            return Ok(device.clone());
        }
        Ok(self.device.insert(Arc::new(D::open(description)?)).clone())
    }
}

impl<D: Device> Heap<D> {
    pub fn new(description: Description) -> Self {
        let state = Mutex::new(State {
            device: None,
            buffers: BTreeMap::new(),
            spare: BTreeSet::new(),
            spare_bytes: 0,
            failure: None,
        });
        Self { description, state }
    }

    fn state(&self) -> MutexGuard<'_, State<D>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The device for a new session. One that was lost is opened again, in case it is back.
    pub fn device(&self) -> Result<Arc<D>> {
        let mut state = self.state();
        if state.device.as_ref().is_some_and(|device| device.is_lost()) {
            state.drop_spare();
            state.device = None;
        }
        state.device(&self.description)
    }

    /// Returns the device address of at least `size` bytes.
    pub fn allocate(&self, size: usize) -> u64 {
        let mut state = self.state();
        // Four sizes to each doubling, so that a growing tensor finds a spare buffer.
        let step = (size.checked_next_power_of_two().unwrap_or(0) / 8).max(SMALLEST);
        let size = size.max(1).checked_next_multiple_of(step).unwrap_or(size);
        if let Some(&spare) = state.spare.range((size, 0)..=(size, u64::MAX)).next() {
            state.spare.remove(&spare);
            state.spare_bytes -= size;
            return spare.1;
        }
        let device = state.device(&self.description);
        match device.and_then(|device| device.allocate(size, Placement::Shared)) {
            Ok(buffer) => {
                let address = buffer.address();
                state.buffers.insert(address, Arc::new(buffer));
                address
            }
            Err(error) => {
                state.failure = Some(error);
                FAILED
            }
        }
    }

    pub fn free(&self, address: u64) {
        let mut state = self.state();
        let Some(buffer) = state.buffers.get(&address) else {
            return;
        };
        let size = buffer.size();
        let current = state.device.as_ref().is_some_and(|d| d.owns(buffer));
        if !current || size > SPARE_LIMIT {
            state.buffers.remove(&address);
        } else {
            if state.spare_bytes + size > SPARE_LIMIT {
                state.drop_spare();
            }
            state.spare.insert((size, address));
            state.spare_bytes += size;
        }
        state.close_if_idle();
    }

    /// To be called when a session has dropped its [`Self::device`].
    pub fn session_ended(&self) {
        self.state().close_if_idle();
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let (buffer, offset) = self.find(address, bytes.len())?;
        buffer.read(offset, bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (buffer, offset) = self.find(address, bytes.len())?;
        buffer.write(offset, bytes)
    }

    /// The buffer that holds `size` bytes at `address`, and their offset in it.
    pub fn find(&self, address: u64, size: usize) -> Result<(Arc<D::Buffer>, usize)> {
        let state = self.state();
        if let Some((start, buffer)) = state.buffers.range(..=address).next_back() {
            let offset = (address - start) as usize;
            if offset.saturating_add(size) <= buffer.size() {
                return Ok((buffer.clone(), offset));
            }
        }
        Err(match &state.failure {
            Some(failure) if address >= FAILED => failure.clone(),
            _ => Error::new(format!(
                "the tensor of {size} bytes at {address:#x} is not in the memory of {}",
                self.description.name
            )),
        })
    }
}
