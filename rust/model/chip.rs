// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers. An access only changes atomics and wakes engines, so it never computes or blocks.

use crate::{
    engine,
    errors::Errors,
    sensors::{self, Load},
    Host,
};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use vnpu_hw::{
    address::BusAddress,
    regs::{self, engine::Doorbell, EngineIndex},
    settings::{Settings, MAX_ENGINES},
    thermal::Readings,
};

/// In [`EngineRegisters::invalidated`]: the engine holds no translation and no dirty data.
const HOLDS_NOTHING: u64 = u64::MAX;

/// What the driver has asked of an engine. It is one word, so that an engine never pairs a doorbell
/// with the wrong side of a reset.
#[derive(Clone, Copy)]
pub(crate) struct Orders {
    /// Counts resets.
    pub(crate) resets: u32,
    pub(crate) doorbell: Doorbell,
}

impl Orders {
    #[inline]
    fn decode(raw: u64) -> Self {
        Self {
            resets: (raw >> 32) as u32,
            doorbell: Doorbell::decode(raw as u32),
        }
    }

    fn encode(self) -> u64 {
        (u64::from(self.resets) << 32) | u64::from(self.doorbell.encode())
    }
}

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct EngineRegisters {
    page: [AtomicU32; 2],
    orders: AtomicU64,
    /// The value of [`Orders::resets`] that the engine has acted on.
    resets_done: AtomicU32,
    reset_failed: AtomicBool,
    retries: AtomicU32,
    /// The last invalidation that the engine has acted on, or [`HOLDS_NOTHING`].
    invalidated: AtomicU64,
    pub(crate) load: Load,
}

impl EngineRegisters {
    #[inline]
    pub(crate) fn orders(&self) -> Orders {
        Orders::decode(self.orders.load(SeqCst))
    }

    fn change_orders(&self, change: impl Fn(Orders) -> Orders) {
        let change = |raw| Some(change(Orders::decode(raw)).encode());
        // It cannot fail, since `change` always gives a value.
        let _ = self.orders.fetch_update(SeqCst, SeqCst, change);
    }

    fn ring(&self, doorbell: Doorbell) {
        self.change_orders(|old| {
            let mut doorbell = doorbell;
            for (slot, stop) in (0..).zip(&mut doorbell.stop) {
                let entry = |newest: u16| newest.wrapping_sub((newest ^ slot) & 1);
                let same = entry(old.doorbell.newest) == entry(doorbell.newest);
                *stop |= same && old.doorbell.stop[usize::from(slot)];
            }
            Orders { doorbell, ..old }
        });
    }

    fn reset(&self, fails: bool) {
        self.reset_failed.store(fails, SeqCst);
        self.change_orders(|old| Orders {
            resets: old.resets.wrapping_add(1),
            doorbell: Doorbell::default(),
        });
    }

    fn is_resetting(&self) -> bool {
        self.orders().resets != self.resets_done.load(SeqCst)
    }

    pub(crate) fn finish_reset(&self, resets: u32) {
        self.resets_done.store(resets, SeqCst);
    }

    #[inline]
    pub(crate) fn is_broken(&self) -> bool {
        self.reset_failed.load(SeqCst)
    }

    #[inline]
    pub(crate) fn page(&self) -> BusAddress {
        page_address(&self.page)
    }

    pub(crate) fn retries(&self) -> u32 {
        self.retries.load(SeqCst)
    }

    /// Says which invalidation the engine has acted on, or with `None` that none need wait for it.
    #[inline]
    pub(crate) fn acknowledge(&self, invalidation: Option<u32>) {
        self.invalidated
            .store(invalidation.map_or(HOLDS_NOTHING, u64::from), SeqCst);
    }
}

/// One chip's registers, shared by its engines and its bus.
pub struct Chip {
    settings: Settings,
    stopped: AtomicBool,
    reset_failed: AtomicBool,
    injections: AtomicU32,
    /// A count of invalidations in the upper half, and the register in the lower.
    invalidate: AtomicU64,
    invalidate_done: AtomicU32,
    strays: AtomicU32,
    /// A bit for each engine that wants waking when another stores a value.
    listeners: AtomicU32,
    window_base: AtomicU32,
    window_pages: AtomicU32,
    queues: [AtomicU32; 2],
    monitor: AtomicU32,
    trouble: AtomicU32,
    pub(crate) errors: Errors,
    engines: [EngineRegisters; MAX_ENGINES],
}

/// The page that a pair of registers names.
#[inline]
fn page_address(halves: &[AtomicU32; 2]) -> BusAddress {
    let half = |index: usize| u64::from(halves[index].load(SeqCst));
    BusAddress(((half(1) << 32) | half(0)) & !0xfff)
}

fn reset_status(busy: bool, failed: &AtomicBool) -> u32 {
    match (busy, failed.load(SeqCst)) {
        (true, _) => regs::RESET_BUSY,
        (false, true) => regs::RESET_FAILED,
        (false, false) => regs::RESET_DONE,
    }
}

impl Chip {
    /// A chip as it is at power-on.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            stopped: false.into(),
            reset_failed: false.into(),
            injections: 0.into(),
            invalidate: 0.into(),
            invalidate_done: 0.into(),
            strays: 0.into(),
            listeners: 0.into(),
            window_base: 0.into(),
            window_pages: 0.into(),
            queues: Default::default(),
            monitor: 0.into(),
            trouble: 0.into(),
            errors: Errors::new(),
            engines: core::array::from_fn(|_| EngineRegisters {
                invalidated: HOLDS_NOTHING.into(),
                ..Default::default()
            }),
        }
    }

    /// How the chip is built.
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The bytes of zeroed storage that [`Engine::new`](crate::Engine::new) needs for `engine`.
    pub fn storage_size(&self, engine: EngineIndex) -> usize {
        let kind = self.settings.kind(engine);
        kind.map_or(0, |kind| engine::storage_size(kind, &self.settings))
    }

    /// Reads a register.
    pub fn read(&self, host: &impl Host, offset: usize) -> u32 {
        match offset {
            regs::VERSION => regs::CHIP_VERSION,
            _ if self.injections.load(SeqCst) & regs::INJECT_ALL_ONES != 0 => u32::MAX,
            regs::FEATURES => self.settings.features(),
            regs::LOCAL_MB => self.settings.local_mb,
            regs::CLOCK_LOW => host.now() as u32,
            regs::CLOCK_HIGH => (host.now() >> 32) as u32,
            regs::RESET => {
                let busy = self.each_engine().any(|(_, engine)| engine.is_resetting());
                reset_status(busy, &self.reset_failed)
            }
            regs::INVALIDATE => self.invalidate.load(SeqCst) as u32,
            regs::INVALIDATE_DONE => self.read_invalidate_done(),
            regs::STRAY_COUNT => self.strays.load(SeqCst),
            regs::WINDOW_BASE => self.window_base.load(SeqCst),
            regs::WINDOW_PAGES => self.window_pages.load(SeqCst),
            regs::QUEUES_LOW => self.queues[0].load(SeqCst),
            regs::QUEUES_HIGH => self.queues[1].load(SeqCst),
            regs::MONITOR => self.monitor.load(SeqCst),
            regs::ERRORS => self.errors.met(),
            regs::BAD_PAGE => self.errors.last_bad_page(),
            regs::TROUBLE => self.trouble.load(SeqCst),
            regs::TEMPERATURE => self.sensors(host).temperature,
            regs::POWER => self.sensors(host).power,
            regs::FREQUENCY => self.sensors(host).frequency,
            _ => match self.locate(offset) {
                Some((_, engine, regs::engine::PAGE_LOW)) => engine.page[0].load(SeqCst),
                Some((_, engine, regs::engine::PAGE_HIGH)) => engine.page[1].load(SeqCst),
                Some((_, engine, regs::engine::RESET)) => {
                    reset_status(engine.is_resetting(), &engine.reset_failed)
                }
                _ => 0,
            },
        }
    }

    /// Writes a register.
    pub fn write(&self, host: &impl Host, offset: usize, value: u32) {
        match offset {
            regs::RESET if value == 1 => {
                self.reset(host, self.take_injection(regs::INJECT_RESET_FAILS))
            }
            regs::INVALIDATE => self.invalidate(host, value),
            regs::INJECT => {
                self.injections.fetch_or(value, SeqCst);
                if self.take_injection(regs::INJECT_SPURIOUS_INTERRUPT) {
                    host.interrupt();
                }
            }
            regs::WINDOW_BASE => self.window_base.store(value, SeqCst),
            regs::WINDOW_PAGES => self.window_pages.store(value, SeqCst),
            regs::QUEUES_LOW => self.queues[0].store(value, SeqCst),
            regs::QUEUES_HIGH => self.queues[1].store(value, SeqCst),
            regs::MONITOR => {
                self.monitor.store(value, SeqCst);
                host.wake(self.settings.paging_engine());
            }
            regs::ERRORS => self.errors.clear(value),
            regs::BAD_PAGE => _ = self.errors.add_bad_page(value),
            regs::TROUBLE => {
                self.trouble.store(value, SeqCst);
                self.errors.ask_for(value);
            }
            _ => self.write_engine(host, offset, value),
        }
    }

    /// Takes the power away and gives it back. The registers are cleared, and each engine drops its
    /// work after its current tile.
    pub fn power_off(&self, host: &impl Host) {
        self.injections.store(0, SeqCst);
        self.reset(host, false);
    }

    /// Makes every [`Engine::run`](crate::Engine::run) return for good, after its current tile.
    pub fn stop(&self, host: &impl Host) {
        self.stopped.store(true, SeqCst);
        self.each_engine().for_each(|(index, _)| host.wake(index));
    }

    fn write_engine(&self, host: &impl Host, offset: usize, value: u32) {
        let Some((index, engine, register)) = self.locate(offset) else {
            return;
        };
        match register {
            regs::engine::PAGE_LOW => return engine.page[0].store(value, SeqCst),
            regs::engine::PAGE_HIGH => return engine.page[1].store(value, SeqCst),
            regs::engine::DOORBELL => engine.ring(Doorbell::decode(value)),
            regs::engine::RESET if value == 1 => {
                let fails = self.take_injection(regs::INJECT_ENGINE_RESET_FAILS);
                engine.reset(fails || self.reset_failed.load(SeqCst));
            }
            regs::engine::RETRY if value == 1 => _ = engine.retries.fetch_add(1, SeqCst),
            _ => return,
        }
        host.wake(index);
    }

    fn reset(&self, host: &impl Host, fails: bool) {
        self.reset_failed.store(fails, SeqCst);
        self.trouble.store(0, SeqCst);
        self.errors.reset();
        for register in [&self.monitor, &self.queues[0], &self.queues[1]] {
            register.store(0, SeqCst);
        }
        for (index, engine) in self.each_engine() {
            engine.reset(fails);
            engine.page.iter().for_each(|half| half.store(0, SeqCst));
            host.wake(index);
        }
        self.invalidate.fetch_and(!0 << 32, SeqCst);
        for register in [&self.invalidate_done, &self.window_base, &self.window_pages] {
            register.store(0, SeqCst);
        }
    }

    fn invalidate(&self, host: &impl Host, value: u32) {
        let next = |old: u64| Some(((old >> 32).wrapping_add(1) << 32) | u64::from(value));
        let _ = self.invalidate.fetch_update(SeqCst, SeqCst, next);
        // An engine that holds nothing may sleep on: it empties its TLB before its next entry.
        for (index, engine) in self.each_engine() {
            if engine.invalidated.load(SeqCst) != HOLDS_NOTHING {
                host.wake(index);
            }
        }
    }

    fn read_invalidate_done(&self) -> u32 {
        let asked = self.invalidate.load(SeqCst);
        let mut answers = self
            .each_engine()
            .map(|(_, engine)| engine.invalidated.load(SeqCst));
        if answers.all(|answer| answer == HOLDS_NOTHING || answer == asked >> 32) {
            self.invalidate_done.store(asked as u32, SeqCst);
            return asked as u32;
        }
        self.invalidate_done.load(SeqCst)
    }

    /// The sensors follow the compute engines, since the others draw next to nothing.
    fn sensors(&self, host: &impl Host) -> Readings {
        let (now, count) = (host.now(), self.settings.compute_engines);
        let engines = self.engines.iter().take(count.into());
        let shares = engines.filter_map(|engine| engine.load.at(now).checked_div(count.into()));
        sensors::read(shares.sum(), self.is_hot())
    }

    #[inline]
    pub(crate) fn is_hot(&self) -> bool {
        self.trouble.load(SeqCst) & regs::TROUBLE_OVERHEAT != 0
    }

    fn take_injection(&self, bit: u32) -> bool {
        self.injections.fetch_and(!bit, SeqCst) & bit != 0
    }

    fn each_engine(&self) -> impl Iterator<Item = (EngineIndex, &EngineRegisters)> {
        (0..self.settings.engines())
            .map(EngineIndex)
            .zip(&self.engines)
    }

    #[inline]
    fn locate(&self, offset: usize) -> Option<(EngineIndex, &EngineRegisters, usize)> {
        let (index, register) = regs::engine::locate(offset)?;
        Some((index, self.engine(index)?, register))
    }

    #[inline]
    pub(crate) fn engine(&self, index: EngineIndex) -> Option<&EngineRegisters> {
        self.settings.kind(index)?;
        self.engines.get(usize::from(index.0))
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    /// How many invalidations have been asked for.
    #[inline]
    pub(crate) fn invalidations(&self) -> u32 {
        (self.invalidate.load(SeqCst) >> 32) as u32
    }

    /// The first page of the window, and its size in pages.
    pub(crate) fn window(&self) -> (u32, u32) {
        (
            self.window_base.load(SeqCst),
            self.window_pages.load(SeqCst),
        )
    }

    /// Has the next [`Chip::announce`] wake `engine`. Returns whether that was so already: if not,
    /// the engine may have missed a value and must look once more before it sleeps.
    pub(crate) fn listen(&self, engine: EngineIndex) -> bool {
        let bit = 1u32.wrapping_shl(engine.0.into());
        self.listeners.fetch_or(bit, SeqCst) & bit != 0
    }

    /// Wakes the engines that wait for a value, after one has been stored.
    pub(crate) fn announce(&self, host: &impl Host) {
        let listeners = self.listeners.swap(0, SeqCst);
        for (index, _) in self.each_engine() {
            if listeners.wrapping_shr(index.0.into()) & 1 != 0 {
                host.wake(index);
            }
        }
    }

    /// The table of user queues.
    pub(crate) fn table(&self) -> BusAddress {
        page_address(&self.queues)
    }

    /// The table of user queues, while the monitor is on.
    pub(crate) fn monitored_table(&self) -> Option<BusAddress> {
        // In this order, because a reset clears the switch first.
        let table = self.table();
        (self.monitor.load(SeqCst) == 1 && table.0 != 0).then_some(table)
    }

    pub(crate) fn count_stray(&self) {
        self.strays.fetch_add(1, SeqCst);
    }
}
