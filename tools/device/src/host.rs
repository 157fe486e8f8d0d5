// SPDX-License-Identifier: MIT

//! The model's world in a host process: memory, the MSI, the clock, and the engines' threads.

use crate::maps::{Map, Maps};
use crate::shared::{Shared, HUGE_PAGE};
use std::cell::Cell;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use vnpu_hw::address::{BusAddress, Location};
use vnpu_hw::loan::{Loan, Loans};
use vnpu_hw::regs::EngineIndex;
use vnpu_model::{Chip, Engine, Extent, Host, Memory, Stray, Wait};

/// What the function may reach over the bus.
#[derive(Default)]
pub struct Bus {
    pub maps: Maps,
    pub master: bool,
    /// The eventfd of the MSI vector.
    pub vector: Option<OwnedFd>,
}

pub struct Process {
    /// An engine holds this for one tile, so taking it to write waits for the accesses in progress.
    bus: RwLock<Bus>,
    local: Option<Shared>,
    /// For each huge page of local memory, whether an engine has written to it.
    written: Vec<AtomicBool>,
    engines: Vec<OnceLock<Thread>>,
    started: Instant,
    strays: AtomicU64,
}

impl Process {
    pub fn new(engines: u8, local: Option<Shared>) -> Self {
        let pages = local.as_ref().map_or(0, Shared::len) / HUGE_PAGE;
        Self {
            bus: RwLock::default(),
            local,
            written: (0..pages).map(|_| AtomicBool::new(false)).collect(),
            engines: vec![OnceLock::new(); engines.into()],
            started: Instant::now(),
            strays: AtomicU64::new(0),
        }
    }

    pub fn local(&self) -> Option<&Shared> {
        self.local.as_ref()
    }

    /// Gives local memory a huge page where it is first written. The engines walk weights and images
    /// in place, and with small pages they would often wait for the host's page tables.
    #[inline]
    fn prepare_write(&self, local: &Shared, offset: u64) {
        let index = offset as usize / HUGE_PAGE;
        if let Some(written) = self
            .written
            .get(index)
            .filter(|it| !it.load(Ordering::Relaxed))
        {
            written.store(true, Ordering::Relaxed);
            local.make_huge(index);
        }
    }

    fn bus(&self) -> RwLockReadGuard<'_, Bus> {
        self.bus.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until no engine is using the bus, and keeps them off it.
    pub fn bus_mut(&self) -> RwLockWriteGuard<'_, Bus> {
        self.bus.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Is engine `index` of `chip`, until the chip is stopped.
    pub fn run_engine(&self, chip: &Chip, index: EngineIndex) {
        // An earlier wake is not lost: the engine looks at its registers before it first waits.
        self.engines[usize::from(index.0)].get_or_init(thread::current);
        let mut storage = vec![0; chip.storage_size(index)];
        // SAFETY: The storage is only freed after this.
        let engine = unsafe { Engine::new(chip, index, &mut storage) };
        let mut engine = engine.expect("the storage has the chip's size");
        loop {
            match engine.run(self) {
                Wait::Wake => thread::park(),
                Wait::Until(ns) => {
                    thread::park_timeout(Duration::from_nanos(ns.saturating_sub(self.now())))
                }
                Wait::Stopped => return,
            }
        }
    }

    /// Reports a blocked access, ever more rarely, since the guest decides how many there are.
    #[cold]
    fn stray(&self, at: Location, writes: bool) -> Stray {
        let count = self.strays.fetch_add(1, Ordering::Relaxed) + 1;
        if count <= 8 || count.is_power_of_two() {
            let access = if writes { "write to" } else { "read of" };
            let (place, address) = match at {
                Location::System(BusAddress(address)) => ("bus address", address),
                Location::Local(offset) => ("local memory at", offset),
            };
            // A closed standard error is no reason to stop the chip.
            let _ = writeln!(
                std::io::stderr(),
                "vnpu-device: blocked a stray DMA {access} {place} {address:#x} ({count} so far)"
            );
        }
        Stray
    }
}

impl Host for Process {
    type Memory<'a> = View<'a>;

    const POLLS: bool = true;

    fn memory(&self) -> View<'_> {
        View {
            process: self,
            bus: self.bus(),
            recent: Default::default(),
        }
    }

    fn now(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    fn interrupt(&self) {
        let bus = self.bus();
        if let (true, Some(vector)) = (bus.master, &bus.vector) {
            // This fails only if the counter is full, and then an interrupt is pending anyway.
            let _ = rustix::io::write(vector, &1u64.to_ne_bytes());
        }
    }

    fn wake(&self, engine: EngineIndex) {
        if let Some(thread) = self
            .engines
            .get(usize::from(engine.0))
            .and_then(OnceLock::get)
        {
            thread.unpark();
        }
    }

    fn math(&self, call: &mut vnpu_hw::tile::Call<'_>) {
        vnpu_math::run(call);
    }
}

/// Memory as it is mapped during one tile.
pub struct View<'a> {
    process: &'a Process,
    bus: RwLockReadGuard<'a, Bus>,
    /// The maps in `bus` that the last read and the last write used.
    recent: [Cell<Option<NonNull<Map>>>; 2],
}

/// Bytes that may be accessed, and are contiguous in one file.
struct Run<'a> {
    file: &'a Shared,
    offset: u64,
    len: usize,
    /// Whether the guest lets them be written, whatever the access that found them.
    writable: bool,
}

impl View<'_> {
    /// The run of at most `limit` bytes from `at` on, if the access is allowed.
    #[inline]
    fn find(&self, at: Location, limit: usize, writes: bool) -> Option<Run<'_>> {
        let (file, offset, room, writable) = match at {
            Location::System(BusAddress(address)) => {
                let map = self.map(address, writes)?;
                (
                    map.file.as_deref()?,
                    map.offset_of(address),
                    map.addresses.end - address,
                    map.writable,
                )
            }
            Location::Local(offset) => {
                let file = self.process.local()?;
                if writes {
                    self.process.prepare_write(file, offset);
                }
                (
                    file,
                    offset,
                    (file.len() as u64).saturating_sub(offset),
                    true,
                )
            }
        };
        let len = limit.min(room as usize);
        (len > 0).then_some(Run {
            file,
            offset,
            len,
            writable,
        })
    }

    #[inline]
    fn map(&self, address: u64, writes: bool) -> Option<&Map> {
        let recent = &self.recent[usize::from(writes)];
        // SAFETY: It points into the table, which cannot change while `self.bus` holds its lock.
        let known = recent.get().map(|map| unsafe { map.as_ref() });
        known
            .filter(|map| map.addresses.contains(&address))
            .or_else(|| {
                let map = self.bus.maps.find(address)?;
                let allowed = if writes { map.writable } else { map.readable };
                (allowed && self.bus.master).then(|| {
                    recent.set(Some(map.into()));
                    map
                })
            })
    }

    /// As `find`, and reports an access that is not allowed.
    #[inline]
    fn run(&self, at: Location, limit: usize, writes: bool) -> Result<Run<'_>, Stray> {
        self.find(at, limit, writes).ok_or_else(|| match at {
            // The guest has cut the function off on purpose.
            Location::System(_) if !self.bus.master => Stray,
            _ => self.process.stray(at, writes),
        })
    }

    #[inline]
    fn word<T>(
        &self,
        at: Location,
        writes: bool,
        access: impl FnOnce(&AtomicU64) -> T,
    ) -> Result<T, Stray> {
        let run = self.run(at, size_of::<u64>(), writes)?;
        let whole = run.len == size_of::<u64>();
        let result = whole.then(|| run.file.word(run.offset, writes, access));
        result.flatten().ok_or(Stray)
    }
}

impl Memory for View<'_> {
    #[inline]
    fn read(&mut self, mut at: Location, mut into: &mut [u8]) -> Result<(), Stray> {
        while !into.is_empty() {
            let run = self.run(at, into.len(), false)?;
            let (part, rest) = into.split_at_mut(run.len);
            run.file.read(run.offset, part).ok_or(Stray)?;
            (at, into) = (at.offset(run.len as u64), rest);
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, mut at: Location, mut from: &[u8]) -> Result<(), Stray> {
        while !from.is_empty() {
            let run = self.run(at, from.len(), true)?;
            let (part, rest) = from.split_at(run.len);
            run.file.write(run.offset, part).ok_or(Stray)?;
            (at, from) = (at.offset(run.len as u64), rest);
        }
        Ok(())
    }

    fn copy(&mut self, to: Location, from: Location, len: usize) -> Result<(), Stray> {
        let mut done = 0;
        while done < len {
            let source = self.run(from.offset(done as u64), len - done, false)?;
            let Run {
                file, offset, len, ..
            } = self.run(to.offset(done as u64), source.len, true)?;
            file.copy(offset, source.file, source.offset, len)
                .ok_or(Stray)?;
            done += len;
        }
        Ok(())
    }

    #[inline]
    fn load(&mut self, at: Location) -> Result<u64, Stray> {
        self.word(at, false, |word| word.load(Ordering::Acquire))
    }

    #[inline]
    fn store(&mut self, at: Location, value: u64) -> Result<(), Stray> {
        self.word(at, true, |word| word.store(value, Ordering::Release))
    }

    fn lend<R>(
        &mut self,
        ranges: impl Iterator<Item = (Location, usize)>,
        borrower: impl FnOnce(&Loans<'_>) -> R,
    ) -> Option<R> {
        let mut loans = Loans::default();
        for (mut at, mut len) in ranges {
            while len > 0 {
                let run = self.find(at, len, false)?;
                loans.push(run.file.lend(run.offset, run.len, run.writable)?)?;
                (at, len) = (at.offset(run.len as u64), len - run.len);
            }
        }
        Some(borrower(&loans))
    }

    fn lend_whole<R>(
        &mut self,
        extents: &[Extent],
        borrower: impl FnOnce(&[Loan<'_>]) -> R,
    ) -> Option<R> {
        let mut loans = [Loan::EMPTY; Extent::MOST];
        for (loan, extent) in loans.iter_mut().zip(extents) {
            let len = extent.len as usize;
            // A step may read whatever it writes, so both must be allowed.
            self.find(extent.at, len, false)?;
            let run = self.find(extent.at, len, extent.writable)?;
            (run.len == len).then_some(())?;
            *loan = run.file.lend(run.offset, len, extent.writable)?;
        }
        Some(borrower(loans.get(..extents.len())?))
    }

    #[inline]
    fn prefetch_address(&mut self, at: Location) -> Option<usize> {
        self.find(at, 1, false)
            .map(|run| run.file.address(run.offset))
    }

    fn compare_exchange(&mut self, at: Location, old: u64, new: u64) -> Result<u64, Stray> {
        self.run(at, 1, false)?;
        self.word(at, true, |word| {
            word.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire)
                .unwrap_or_else(|found| found)
        })
    }
}
