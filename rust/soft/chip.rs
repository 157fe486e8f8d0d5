// SPDX-License-Identifier: GPL-2.0

//! One soft chip: the model, a kernel thread for each of its engines, and the [`Host`] through
//! which the model reaches memory, the clock and the interrupt.

use crate::{
    iommu::{self, Blocked, Iommu, Recent, Table},
    thread::{self, Current, Waker},
    window::Window,
};
use accel::{aperture::Aperture, bindings, dma, irq};
use kernel::{
    debugfs::Scope,
    device::{Bound, Device},
    devres,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, AtomicFlag, Full, Relaxed, Release},
        Arc,
    },
};
use vnpu_hw::{
    address::{BusAddress, Location},
    loan::Loans,
    regs::{self, EngineIndex},
    settings::Settings,
    tile::Call,
};
use vnpu_model::{Engine, Host, Memory, Stray, Wait};

unsafe extern "C" {
    /// The entry point of rust/math, the only code in the module that uses floating point. It takes
    /// a `&mut Call`, and must run between `kernel_fpu_begin()` and `kernel_fpu_end()`, on a CPU
    /// with AVX2 and FMA. `avx512` says that `cpu_has_avx512()` holds.
    fn vnpu_math_run(call: *mut c_void, avx512: bool);
}

/// A chip on the soft bus. It stops when it is killed or its device is unbound, and then reads as
/// all ones.
pub struct Chip {
    dev: ARef<Device>,
    model: vnpu_model::Chip,
    powered: AtomicFlag,
    gone: AtomicFlag,
    iommu: Iommu,
    dma: Arc<dma::Domain>,
    local: Option<Arc<Aperture>>,
    /// How many DMA accesses have been blocked.
    strays: Atomic<u64>,
    line: Arc<irq::Line>,
    engines: KVec<Arc<Waker>>,
    /// Wakes the relay thread. It runs the interrupt handler when the thread that caused the
    /// interrupt cannot: see `World::interrupt`.
    relay: Arc<Waker>,
    relay_pending: AtomicFlag,
}

impl Chip {
    /// Starts a chip behind `dev`.
    pub fn new(dev: &Device<Bound>, settings: Settings) -> Result<Arc<Self>> {
        struct StopOnUnbind(Arc<Chip>);

        impl Drop for StopOnUnbind {
            fn drop(&mut self) {
                self.0.die();
            }
        }

        // SAFETY: This only reads the CPU's features.
        if !unsafe { bindings::cpu_has_avx2_and_fma() } {
            dev_err!(dev, "the soft chip needs a CPU with AVX2 and FMA\n");
            return Err(EOPNOTSUPP);
        }
        let local = match settings.local_mb as usize {
            0 => None,
            mb => {
                let memory = Aperture::from_ram(mb << 20)
                    .inspect_err(|_| dev_err!(dev, "cannot allocate local_mb={mb}\n"))?;
                Some(Arc::new(memory, GFP_KERNEL)?)
            }
        };
        let model = vnpu_model::Chip::new(settings);
        let mut engines = KVec::new();
        for _ in 0..settings.engines() {
            engines.push(Waker::new()?, GFP_KERNEL)?;
        }
        let iommu = Iommu::new(iommu::ADDRESSES)?;
        let this = Self {
            dev: dev.into(),
            model,
            powered: AtomicFlag::new(true),
            gone: AtomicFlag::new(false),
            dma: dma::Domain::with_mapper(dev, KBox::new(iommu.clone(), GFP_KERNEL)?)?,
            iommu,
            local,
            strays: Atomic::new(0),
            line: irq::Line::new()?,
            engines,
            relay: Waker::new()?,
            relay_pending: AtomicFlag::new(false),
        };
        let this = Arc::new(this, GFP_KERNEL)?;

        // An unbind releases managed resources in reverse order. Register `stop` after the threads,
        // so that the model is told to stop before the unbind waits for them.
        let stop = StopOnUnbind(this.clone());
        this.spawn_threads(dev)?;
        devres::register(dev, stop, GFP_KERNEL)?;
        this.add_kill_switch(dev)?;
        Ok(this)
    }

    /// Stops the chip for good, without a word to its driver.
    fn die(&self) {
        self.gone.store(true, Relaxed);
        self.stop_dma();
        self.model.stop(&self.world(None));
    }

    /// Adds the debugfs file `DEVICE/kill`. Any write to it makes the chip die.
    fn add_kill_switch(self: &Arc<Self>, dev: &Device<Bound>) -> Result {
        let folder =
            Scope::<Arc<Self>>::dir::<Error, _>(Ok(self.clone()), dev.name(), |chip, folder| {
                folder.write_only_callback_file(c"kill", chip, &|chip, _| {
                    chip.die();
                    Ok(())
                });
            });
        devres::register(dev, folder, GFP_KERNEL)
    }

    fn spawn_threads(self: &Arc<Self>, dev: &Device<Bound>) -> Result {
        for (index, waker) in (0..u8::MAX).map(EngineIndex).zip(&self.engines) {
            let this = self.clone();
            let storage = KVVec::from_elem(0u8, self.model.storage_size(index), GFP_KERNEL)?;
            thread::spawn(
                dev,
                fmt!("{}/{}", dev.name(), index.0),
                waker,
                move |current| {
                    this.run_engine(current, index, storage);
                },
            )?;
        }
        let this = self.clone();
        thread::spawn(
            dev,
            fmt!("{}/irq", dev.name()),
            &self.relay,
            move |current| {
                while !current.should_stop() {
                    if this.relay_pending.xchg(false, Full) {
                        this.line.raise();
                    }
                    current.park(None);
                }
            },
        )
    }

    fn run_engine(&self, current: &Current<'_>, index: EngineIndex, mut storage: KVVec<u8>) {
        // SAFETY: The storage is only freed after this.
        let Some(mut engine) = (unsafe { Engine::new(&self.model, index, &mut storage) }) else {
            dev_err!(self.dev, "engine {} did not start\n", index.0);
            return;
        };
        let world = self.world(Some(current));
        loop {
            match engine.run(&world) {
                Wait::Wake => current.park(None),
                Wait::Until(deadline) => current.park(Some(deadline)),
                Wait::Stopped => return,
            }
        }
    }

    #[inline]
    fn world<'a>(&'a self, engine: Option<&'a Current<'a>>) -> World<'a> {
        World {
            chip: self,
            engine,
            recent: Recent::new(),
        }
    }

    /// Whether the registers respond.
    #[inline]
    fn answers(&self) -> bool {
        self.powered.load(Acquire) && !self.gone.load(Relaxed)
    }

    /// Reads a register. This never sleeps.
    #[inline]
    pub fn read(&self, offset: usize) -> u32 {
        if !self.answers() {
            return regs::GONE;
        }
        self.model.read(&self.world(None), offset)
    }

    /// Writes a register. This never sleeps.
    #[inline]
    pub fn write(&self, offset: usize, value: u32) {
        if self.answers() {
            self.model.write(&self.world(None), offset, value);
        }
    }

    /// Cuts the power, as D3hot does: registers lose their values, and local memory keeps its own.
    pub fn power_off(&self) {
        self.powered.store(false, Relaxed);
        self.model.power_off(&self.world(None));
    }

    /// Restores the power.
    pub fn power_on(&self) {
        self.powered.store(true, Release);
    }

    /// Takes system memory away from the chip for good, and waits for the accesses in progress.
    pub fn stop_dma(&self) {
        self.iommu.disable();
    }

    /// Where system memory gets its bus addresses.
    pub fn dma(&self) -> &Arc<dma::Domain> {
        &self.dma
    }

    /// The local memory.
    pub fn local_memory(&self) -> Option<&Arc<Aperture>> {
        self.local.as_ref()
    }

    /// The interrupt. Its handler usually runs in the thread of the engine that raised it.
    pub fn interrupt(&self) -> &irq::Line {
        &self.line
    }

    #[inline]
    fn local_window(&self, offset: u64) -> Option<Window<'_>> {
        let (local, offset) = (self.local.as_ref()?, usize::try_from(offset).ok()?);
        let len = local.len().checked_sub(offset).filter(|&len| len > 0)?;
        // SAFETY: The range is inside the aperture, which `self` keeps and only users' mappings
        // share.
        Some(unsafe { Window::new(local.ram()?.as_ptr().add(offset), len, true) })
    }

    /// Logs a blocked access: the first eight, and then each whose count is a power of two.
    #[cold]
    fn blocked(&self, why: Blocked, at: Location) -> Stray {
        if why == Blocked::Stray {
            let count = self.strays.fetch_add(1u64, Relaxed).wrapping_add(1);
            let (place, address) = match at {
                Location::System(BusAddress(address)) => ("bus address", address),
                Location::Local(offset) => ("local memory at", offset),
            };
            if count <= 8 || count.is_power_of_two() {
                dev_info!(
                    self.dev,
                    "blocked a stray DMA to {place} {address:#x} ({count} so far)\n"
                );
            }
        }
        Stray
    }
}

/// The model's [`Host`]. Each thread that calls into the model makes one of its own.
struct World<'a> {
    chip: &'a Chip,
    /// The calling engine's thread. `None` in a register access, which must neither sleep nor run
    /// the interrupt handler, since the driver may hold any lock.
    engine: Option<&'a Current<'a>>,
    recent: Recent,
}

impl World<'_> {
    /// Calls `access` on the memory from `at` to where it stops being contiguous.
    #[inline]
    fn with_window<R>(
        &self,
        at: Location,
        access: impl FnOnce(Window<'_>) -> Option<R>,
    ) -> Result<R, Stray> {
        self.chip.iommu.with_table(|table| {
            access(self.window(table, at)?).ok_or_else(|| self.chip.blocked(Blocked::Stray, at))
        })
    }

    #[inline]
    fn find<'a>(&'a self, table: &'a Table, at: Location) -> Result<Window<'a>, Blocked> {
        match at {
            Location::System(BusAddress(address)) => table.window(address, &self.recent),
            Location::Local(offset) => self.chip.local_window(offset).ok_or(Blocked::Stray),
        }
    }

    /// As `find`, and logs an access that is blocked.
    #[inline]
    fn window<'a>(&'a self, table: &'a Table, at: Location) -> Result<Window<'a>, Stray> {
        self.find(table, at)
            .map_err(|why| self.chip.blocked(why, at))
    }
}

impl Host for World<'_> {
    type Memory<'a>
        = &'a Self
    where
        Self: 'a;

    #[inline]
    fn memory(&self) -> &Self {
        self
    }

    #[inline]
    fn now(&self) -> u64 {
        accel::alarm::now()
    }

    fn interrupt(&self) {
        // An engine's thread runs the handler itself, which saves a context switch for each job,
        // but only once. Interrupts that come meanwhile, or from a register access, go to the
        // relay.
        if self.engine.is_none() || self.chip.line.raise_once() {
            self.chip.relay_pending.store(true, Release);
            self.chip.relay.wake();
        }
    }

    #[inline]
    fn wake(&self, engine: EngineIndex) {
        if let Some(waker) = self.chip.engines.get(usize::from(engine.0)) {
            waker.wake();
        }
    }

    fn math(&self, call: &mut Call<'_>) {
        // SAFETY: Only engines compute, in their own threads and outside any other FPU section.
        // `Chip::new` checked the CPU.
        unsafe {
            bindings::kernel_fpu_begin();
            vnpu_math_run(core::ptr::from_mut(call).cast(), bindings::cpu_has_avx512());
            bindings::kernel_fpu_end();
        }
    }

    #[inline]
    fn relax(&self) {
        if let Some(current) = self.engine {
            current.relax();
        }
    }
}

/// Splits an access of `len` bytes where the memory is not contiguous. `part` gets the offset at
/// which to go on, and returns how many bytes it handled.
#[inline]
fn in_parts(len: usize, mut part: impl FnMut(usize) -> Result<usize, Stray>) -> Result<(), Stray> {
    let mut done = 0;
    while done < len {
        done = done.wrapping_add(part(done)?);
    }
    Ok(())
}

impl Memory for &World<'_> {
    #[inline]
    fn read(&mut self, at: Location, into: &mut [u8]) -> Result<(), Stray> {
        in_parts(into.len(), |done| {
            let read = |window: Window<'_>| Some(window.read(into.get_mut(done..)?));
            self.with_window(at.offset(done as u64), read)
        })
    }

    #[inline]
    fn write(&mut self, at: Location, from: &[u8]) -> Result<(), Stray> {
        in_parts(from.len(), |done| {
            let write = |window: Window<'_>| window.write(from.get(done..)?);
            self.with_window(at.offset(done as u64), write)
        })
    }

    fn copy(&mut self, to: Location, from: Location, len: usize) -> Result<(), Stray> {
        let chip = self.chip;
        in_parts(len, |done| {
            let (to, from) = (to.offset(done as u64), from.offset(done as u64));
            chip.iommu.with_table(|table| {
                let copied = self
                    .window(table, to)?
                    .copy(&self.window(table, from)?, len.wrapping_sub(done));
                copied.ok_or_else(|| chip.blocked(Blocked::Stray, to))
            })
        })
    }

    fn lend<R>(
        &mut self,
        ranges: impl Iterator<Item = (Location, usize)>,
        borrower: impl FnOnce(&Loans<'_>) -> R,
    ) -> Option<R> {
        self.chip.iommu.with_table(|table| {
            let mut loans = Loans::default();
            for (at, len) in ranges {
                let lent = in_parts(len, |done| {
                    let window = self.find(table, at.offset(done as u64)).or(Err(Stray))?;
                    let loan = window.lend(len.wrapping_sub(done));
                    loans.push(loan).map(|()| loan.size()).ok_or(Stray)
                });
                lent.ok()?;
            }
            Some(borrower(&loans))
        })
    }

    #[inline]
    fn load(&mut self, at: Location) -> Result<u64, Stray> {
        self.with_window(at, |window| window.load())
    }

    #[inline]
    fn store(&mut self, at: Location, value: u64) -> Result<(), Stray> {
        let store = |word: &Atomic<u64>| word.store(value, Release);
        self.with_window(at, |window| window.writable_word().map(store))
    }

    fn compare_exchange(&mut self, at: Location, old: u64, new: u64) -> Result<u64, Stray> {
        let swap = |word: &Atomic<u64>| word.cmpxchg(old, new, Full).unwrap_or_else(|found| found);
        self.with_window(at, |window| window.writable_word().map(swap))
    }
}
