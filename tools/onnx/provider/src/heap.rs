// SPDX-License-Identifier: MIT

//! The memory for the inputs and outputs of all sessions on one device.
//!
//! It has an opening of the device to itself. Each session runs its jobs through another, so that
//! the driver blames a hang on that session alone.
//!
//! ONNX Runtime knows a tensor by an address of the heap's own making. None is used for two buffers,
//! so a tensor from before an unplug is never taken for a newer one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use vnpu_graph::{Buffer, Description, Device, Error, Placement, Result};

/// Freed buffers are kept for reuse up to this many bytes.
const SPARE_LIMIT: usize = 256 << 20;
const SMALLEST: usize = 4096;
/// What a failed allocation gives: beyond every address. ONNX Runtime's allocators have no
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
    /// The address for the next new buffer.
    next: u64,
    /// Size and address of freed buffers. Taking the lowest address gives each run the addresses
    /// of the one before, so that its recorded commands can be replayed.
    spare: BTreeSet<(usize, u64)>,
    spare_bytes: usize,
    /// How many [`Run`]s there are.
    runs: usize,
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

    /// Opens the device if it is not open, or was lost and may be back. A lost one stays on failure.
    fn connect(&mut self, description: &Description) -> Result<Arc<D>> {
        if let Some(device) = self.device.as_ref().filter(|device| !device.is_lost()) {
            return Ok(device.clone());
        }
        self.drop_spare();
        self.close_if_idle();
        Ok(self.device.insert(Arc::new(D::open(description)?)).clone())
    }
}

/// A session's hold on the device.
pub struct Client<D: Device> {
    /// Keeps the heap open, with its spare buffers.
    _heap: Arc<D>,
    /// The opening that runs the session's jobs.
    pub device: Arc<D>,
}

/// While one lasts, allocations do not ask whether the device is lost. A decoder's step makes
/// dozens, each question is a system call, and a run on a lost device fails anyway.
pub struct Run<'a, D: Device>(&'a Heap<D>);

impl<D: Device> Drop for Run<'_, D> {
    fn drop(&mut self) {
        self.0.state().runs -= 1;
    }
}

impl<D: Device> Heap<D> {
    pub fn new(description: Description) -> Self {
        let state = Mutex::new(State {
            device: None,
            buffers: BTreeMap::new(),
            next: SMALLEST as u64,
            spare: BTreeSet::new(),
            spare_bytes: 0,
            runs: 0,
            failure: None,
        });
        Self { description, state }
    }

    fn state(&self) -> MutexGuard<'_, State<D>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens the device for a new session.
    pub fn client(&self) -> Result<Client<D>> {
        let heap = self.state().connect(&self.description)?;
        Ok(Client {
            device: heap.open_again()?.map_or_else(|| heap.clone(), Arc::new),
            _heap: heap,
        })
    }

    pub fn start_run(&self) -> Run<'_, D> {
        self.state().runs += 1;
        Run(self)
    }

    /// Returns the address of at least `size` bytes.
    pub fn allocate(&self, size: usize) -> u64 {
        let mut state = self.state();
        let device = match &state.device {
            Some(device) if state.runs > 0 => Ok(device.clone()),
            // While the device is away, the old opening tells best what has become of it.
            _ => (state.connect(&self.description))
                .or_else(|error| state.device.clone().ok_or(error)),
        };
        // Four sizes to each doubling, so that a growing tensor finds a spare buffer.
        let step = (size.checked_next_power_of_two().unwrap_or(0) / 8).max(SMALLEST);
        let size = size.max(1).checked_next_multiple_of(step).unwrap_or(size);
        if let Some(&spare) = state.spare.range((size, 0)..=(size, u64::MAX)).next() {
            state.spare.remove(&spare);
            state.spare_bytes -= size;
            return spare.1;
        }
        match device.and_then(|device| device.allocate(size, Placement::Exported)) {
            Ok(buffer) => {
                let address = state.next;
                state.next += size as u64;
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

    /// To be called when a session has dropped its [`Client`].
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
