// SPDX-License-Identifier: MIT

//! Uploads and downloads on a copy engine, which overlap with compute.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::command::CopyBytes;
use crate::{device::lock, Buffer, Engine, Error, Event, Queue, QueueOptions, RecordOptions};
use crate::{Result, Vm};

/// One large page, so that a stage is one entry in the MMU and in an IOMMU.
const STAGE_SIZE: usize = 2 << 20;
/// The CPU fills one stage while the engine empties the others.
const STAGES: usize = 4;

/// A copy queue with a ring of staging buffers. Its transfers run in order.
#[derive(Clone, Debug)]
pub struct Transfers {
    queue: Queue,
    /// The stages made so far, least recently used first, each with the copy that used it last.
    ring: Arc<Mutex<VecDeque<(Buffer, Event)>>>,
}

impl Vm {
    /// Makes a copy queue for transfers. Its staging buffers are made when first needed.
    pub fn transfers(&self) -> Result<Transfers> {
        let options = QueueOptions {
            engine: Engine::Copy,
            ..QueueOptions::default()
        };
        Ok(Transfers {
            queue: self.queue_with(options)?,
            ring: Arc::default(),
        })
    }
}

impl Transfers {
    /// The queue that the transfers run on.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Copies `size` bytes from one buffer and offset to another, after `events`. With a pinned
    /// buffer on one side, this is an upload or download that the CPU takes no part in.
    pub fn copy(
        &self,
        to: (&Buffer, usize),
        from: (&Buffer, usize),
        size: usize,
        events: &[&Event],
    ) -> Result<Event> {
        let copy = CopyBytes {
            dst: self.locate(to, size)?,
            src: self.locate(from, size)?,
            size: size as u64,
        };
        if copy.dst.abs_diff(copy.src) < copy.size {
            return Err(Error::Invalid("the two ranges of a copy overlap".into()));
        }
        let options = RecordOptions {
            keep: &[to.0, from.0],
            ..RecordOptions::default()
        };
        let list = self.queue.vm().record_with(&[copy.into()], options)?;
        self.queue.submit_after(&list, events)
    }

    /// Uploads `data` to `offset` in `buffer`, after `events`. It returns once the last part is
    /// staged, so it waits for the events if `data` is larger than the ring.
    pub fn upload<T: IntoBytes + Immutable>(
        &self,
        buffer: &Buffer,
        offset: usize,
        data: &[T],
        events: &[&Event],
    ) -> Result<Event> {
        self.locate((buffer, offset), size_of_val(data))?;
        let mut ring = lock(&self.ring);
        let mut last = None;
        for (index, part) in data.as_bytes().chunks(STAGE_SIZE).enumerate() {
            let stage = self.next_stage(&mut ring)?;
            stage.write(0, part)?;
            let to = (buffer, offset + index * STAGE_SIZE);
            let events = if index == 0 { events } else { &[] };
            let copied = self.copy(to, (&stage, 0), part.len(), events)?;
            ring.push_back((stage, copied.clone()));
            last = Some(copied);
        }
        last.map_or_else(|| self.queue.submit_all(&[], events), Ok)
    }

    /// Fills `data` from `offset` in `buffer`, after `events`, and returns when it is there.
    pub fn download<T: FromBytes + IntoBytes>(
        &self,
        buffer: &Buffer,
        offset: usize,
        data: &mut [T],
        events: &[&Event],
    ) -> Result<()> {
        self.locate((buffer, offset), size_of_val(data))?;
        if data.is_empty() {
            return self.queue.submit_all(&[], events)?.wait();
        }
        let mut ring = lock(&self.ring);
        let mut pending = VecDeque::new();
        let collect = |(stage, copied, part): (Buffer, Event, &mut [u8])| {
            copied.wait()?;
            stage.read(0, part)
        };
        for (index, part) in data.as_mut_bytes().chunks_mut(STAGE_SIZE).enumerate() {
            // The stage that comes round next must have been read.
            if pending.len() == STAGES {
                pending.pop_front().map(collect).transpose()?;
            }
            let stage = self.next_stage(&mut ring)?;
            let from = (buffer, offset + index * STAGE_SIZE);
            let events = if index == 0 { events } else { &[] };
            let copied = self.copy((&stage, 0), from, part.len(), events)?;
            ring.push_back((stage.clone(), copied.clone()));
            pending.push_back((stage, copied, part));
        }
        pending.into_iter().try_for_each(collect)
    }

    /// A stage that the engine is done with.
    fn next_stage(&self, ring: &mut VecDeque<(Buffer, Event)>) -> Result<Buffer> {
        match (ring.len() == STAGES).then(|| ring.pop_front()).flatten() {
            Some((stage, last_use)) => last_use.wait().map(|()| stage),
            None => self.queue.vm().buffer(STAGE_SIZE),
        }
    }

    fn locate(&self, (buffer, offset): (&Buffer, usize), size: usize) -> Result<u64> {
        self.queue.vm().device().check_process()?;
        if !self.queue.vm().owns(buffer) {
            let reason = "the buffer belongs to another VM; export it and import it in this one";
            return Err(Error::Invalid(reason.into()));
        }
        buffer.address_of(offset, size)
    }
}
