// SPDX-License-Identifier: MIT

//! The memory that holds a VM's command lists.
//!
//! Short lists are packed into chunks, one after another. A buffer for each would cost several
//! system calls, and one of the mappings that `vm.max_map_count` allows the process. A chunk is
//! reused once all its lists are gone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::{device::lock, Buffer, Result, Vm};

const CHUNK_SIZE: usize = 64 << 10;
/// A longer list gets a chunk of its own.
const MAX_SHARED_SIZE: usize = CHUNK_SIZE / 4;
/// A cache line, so that recording one list does not disturb an engine that reads the last.
const ALIGNMENT: usize = 64;
/// A larger chunk is freed with its list.
const MAX_SPARE_SIZE: usize = 1 << 20;
const MAX_SPARE_CHUNKS: usize = 4;

type Spare = Arc<Mutex<Vec<Buffer>>>;

#[derive(Debug, Default)]
pub(crate) struct Pool {
    /// The start of the unused part of the newest chunk.
    next: Mutex<Option<Room>>,
    spare: Spare,
}

#[derive(Debug)]
struct Chunk {
    buffer: Buffer,
    spare: Spare,
    reusable: AtomicBool,
}

/// One list's part of a chunk.
#[derive(Clone, Debug)]
pub(crate) struct Room {
    chunk: Arc<Chunk>,
    offset: usize,
}

impl Pool {
    pub fn take(&self, vm: &Vm, size: usize) -> Result<Room> {
        if size > MAX_SHARED_SIZE {
            let is_reused = size <= MAX_SPARE_SIZE;
            return self.first_room(
                vm,
                if is_reused {
                    size.next_power_of_two()
                } else {
                    size
                },
            );
        }
        let size = size.max(1).next_multiple_of(ALIGNMENT);
        let mut next = lock(&self.next);
        let room = match next.take().filter(|room| room.offset + size <= CHUNK_SIZE) {
            Some(room) => room,
            None => self.first_room(vm, CHUNK_SIZE)?,
        };
        next.insert(room.clone()).offset += size;
        Ok(room)
    }

    /// The start of an empty chunk of `size` bytes.
    fn first_room(&self, vm: &Vm, size: usize) -> Result<Room> {
        let mut spare = lock(&self.spare);
        let found = spare.iter().rposition(|buffer| buffer.size() == size);
        let found = found.map(|index| spare.remove(index));
        drop(spare);
        let chunk = Arc::new(Chunk {
            reusable: AtomicBool::new(size <= MAX_SPARE_SIZE),
            spare: self.spare.clone(),
            buffer: found.map_or_else(|| vm.buffer(size), Ok)?,
        });
        Ok(Room { chunk, offset: 0 })
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if *self.reusable.get_mut() && !self.buffer.device().is_inherited() {
            let mut spare = lock(&self.spare);
            if spare.len() == MAX_SPARE_CHUNKS {
                spare.remove(0);
            }
            spare.push(self.buffer.clone());
        }
    }
}

impl Room {
    pub fn address(&self) -> u64 {
        self.chunk.buffer.address() + self.offset as u64
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.chunk.buffer.store(self.offset + offset, bytes)
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.chunk.buffer.read(self.offset + offset, bytes)
    }

    /// Keeps other lists from ever being written here.
    pub fn never_reuse(&self) {
        self.chunk.reusable.store(false, Ordering::Relaxed);
    }
}
