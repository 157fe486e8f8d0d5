// SPDX-License-Identifier: MIT

//! Shows a rehearsal the memory of a VM.
//!
//! A copy engine reads the buffers. It sees what a kernel would, also of a buffer that the CPU has no
//! mapping of, or a stale view of.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io::{pipe, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;

use vnpu_check::{Device, Extent, Ledger, PAGE};

use crate::command::CopyBytes;
use crate::{Buffer, Engine, Error, Queue, QueueOptions, Result, Vm};

/// How much one job reads.
const CHUNK: u64 = 256 << 10;

/// A copy queue, and the buffer that it copies to.
#[derive(Debug)]
pub(crate) struct Stage {
    queue: Queue,
    buffer: Buffer,
}

impl Stage {
    fn new(vm: &Vm) -> Result<Self> {
        let engine = Engine::Copy;
        Ok(Self {
            queue: vm.queue_with(QueueOptions {
                engine,
                ..Default::default()
            })?,
            buffer: vm.buffer(CHUNK as usize)?,
        })
    }

    fn read(&self, src: u64, size: u64) -> Result<Vec<u8>> {
        let dst = self.buffer.address();
        self.queue.run(&[CopyBytes { dst, src, size }.into()])?;
        let mut bytes = vec![0; size as usize];
        self.buffer.read(0, &mut bytes)?;
        Ok(bytes)
    }
}

pub(super) struct Reader<'a> {
    vm: &'a Vm,
    ledger: &'a Ledger,
    /// Made when it is first needed, and again after a failure.
    stage: &'a mut Option<Stage>,
    /// By address.
    chunks: HashMap<u64, Vec<u8>>,
    pipe: Option<(PipeReader, PipeWriter)>,
    /// Why memory that exists could not be read. The rehearsal means nothing after that.
    failure: &'a OnceCell<Error>,
}

impl<'a> Reader<'a> {
    pub fn new(
        vm: &'a Vm,
        ledger: &'a Ledger,
        stage: &'a mut Option<Stage>,
        failure: &'a OnceCell<Error>,
    ) -> Self {
        Self {
            vm,
            ledger,
            stage,
            chunks: HashMap::new(),
            pipe: None,
            failure,
        }
    }

    fn read_buffer(&mut self, extent: Extent, address: u64, page: &mut [u8]) -> Result<bool> {
        let offset = (address - extent.start) % CHUNK;
        let start = address - offset;
        if !self.chunks.contains_key(&start) {
            let stage = self.stage.take().map_or_else(|| Stage::new(self.vm), Ok)?;
            let size = (extent.end().next_multiple_of(PAGE as u64) - start).min(CHUNK);
            self.chunks.insert(start, stage.read(start, size)?);
            *self.stage = Some(stage);
        }
        page.copy_from_slice(&self.chunks[&start][offset as usize..][..PAGE]);
        Ok(true)
    }

    /// The page goes through a pipe, because a system call fails where a load would raise SIGSEGV.
    fn read_process(&mut self, address: u64, page: &mut [u8]) -> Result<bool> {
        let failed = |error| Error::os("read the process's memory", error);
        let ends = self.pipe.take().map_or_else(pipe, Ok).map_err(failed)?;
        let (from, to) = self.pipe.insert(ends);
        // SAFETY: The kernel only reads from the address, and checks it.
        let written = unsafe { libc::write(to.as_raw_fd(), address as *const _, page.len()) };
        let written = written.try_into().unwrap_or(0);
        from.read_exact(&mut page[..written]).map_err(failed)?;
        Ok(written == page.len())
    }
}

impl Device for Reader<'_> {
    fn read(&mut self, address: u64, page: &mut [u8]) -> bool {
        let holds = |it: &Extent| !it.is_process_memory && (it.start..it.end()).contains(&address);
        let read = match self.ledger.near(address).filter(holds) {
            _ if self.failure.get().is_some() => Ok(false),
            Some(extent) => self.read_buffer(extent, address, page),
            None if self.vm.space.mirrors_process => self.read_process(address, page),
            None => Ok(false),
        };
        read.map_err(|error| self.failure.set(error))
            .unwrap_or(false)
    }
}
