// SPDX-License-Identifier: GPL-2.0

//! The driver's side of the chip: its engines and their slots, resets, power, the paging engine,
//! errors, sensors and injected faults. Only this module touches registers.
//!
//! A [`Chip`] does not know what it runs. Its owner puts a [`Slot`] in an engine together with a
//! value of any type `T`, and gets that value back when the entry has [ended](Ended). It has no
//! lock and no timer either, and no method waits for the hardware. The owner serialises all calls,
//! and calls [`Chip::watch`] by the time that [`Chip::next_watch`] gives.
//!
//! The hardware is not trusted. The driver keeps its own record of everything that it has asked
//! for, and checks each answer against that.

mod dump;
mod engine;
mod errors;
mod gate;
mod inject;
mod kind;
mod paging;
mod registers;
mod reset;
mod sensors;
mod status;

pub(crate) use self::{
    dump::{Blame, Dump},
    engine::{Ended, Ending, Engine, Trap},
    errors::BadPages,
    gate::{Gate, Pass},
    inject::Misbehaviour,
    kind::{Kind, PerKind},
    registers::identify,
    status::{RemovalWatch, Status},
};

use crate::{
    bus::Bus,
    clock::{Deadline, Time},
    inject::{Injector, Rule},
    invariant::OrWarn,
};
use errors::Errors;
use inject::Upsets;
use kernel::{
    device::Device,
    prelude::*,
    sync::{aref::ARef, Arc},
};
use paging::Pager;
use registers::Registers;
use reset::{Goal, Mode};
use sensors::Sensors;
use vnpu_hw::{
    address::BusAddress, dump::Trigger, regs::EngineIndex, settings::Settings, slot::Slot,
    thermal::Readings,
};

/// What has happened to the chip since probe.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub(crate) engine_resets: u64,
    pub(crate) chip_resets: u64,
    pub(crate) suspends: u64,
    pub(crate) errors: Errors,
    pub(crate) wedged: bool,
}

/// The values of the registers that a reset clears, and that the driver must write again.
struct Setup {
    /// Where the table of user queues is.
    queue_table: BusAddress,
    /// Whether the chip should watch the doorbells of user queues.
    monitor: bool,
    /// How many pages of local memory a chip with no MMU lets commands reach.
    window_pages: u32,
}

/// Names one TLB invalidation. The register that counts them starts from zero after each reset.
#[derive(Clone, Copy, Default)]
pub(crate) struct Invalidation {
    resets: u64,
    serial: u32,
}

/// One chip. This file has its ordinary work, and `reset.rs` has everything that changes `mode`.
///
/// # Invariants
///
/// - An engine gets an entry only while [`Chip::is_online`] is true of it.
/// - Each entry comes back from [`Chip::take_ended`] exactly once, and only when the hardware can
///   no longer touch memory on its behalf.
pub(crate) struct Chip<T> {
    parent: ARef<Device>,
    registers: Registers,
    settings: Settings,
    setup: Setup,
    mode: Mode,
    goal: Goal,
    /// The mode or an engine's health has changed, and the owner has yet to hear of it.
    changed: bool,
    /// When the chip last answered a register read.
    seen_at: Time,
    status: Arc<Status>,
    /// The engines that run the owner's work, by their index.
    engines: KVec<Engine<T>>,
    pager: Pager,
    last_invalidation: Invalidation,
    upsets: Upsets,
    sensors: Sensors,
    dump: Dump,
    counters: Counters,
}

impl<T: Copy> Chip<T> {
    /// A chip that is off until [`Chip::power_on`].
    pub(crate) fn new(
        parent: &Device,
        bus: Arc<dyn Bus>,
        settings: Settings,
        queue_table: BusAddress,
        status: Arc<Status>,
        injector: Arc<Injector>,
    ) -> Result<Self> {
        let mut engines = KVec::new();
        for index in 0..settings.paging_engine().0 {
            engines.push(Engine::new(EngineIndex(index), bus.dma())?, GFP_KERNEL)?;
        }
        Ok(Self {
            pager: Pager::new(parent, Engine::new(settings.paging_engine(), bus.dma())?),
            parent: parent.into(),
            registers: Registers::new(bus),
            settings,
            setup: Setup {
                queue_table,
                monitor: false,
                window_pages: 0,
            },
            mode: Mode::Off,
            goal: Goal::Run,
            changed: true,
            seen_at: Time::default(),
            status,
            engines,
            last_invalidation: Invalidation::default(),
            upsets: Upsets::new(injector),
            sensors: Sensors::new(),
            dump: Dump::new(&settings)?,
            counters: Counters::default(),
        })
    }

    /// The device on its bus, for messages and tracepoints.
    pub(crate) fn parent(&self) -> &Device {
        &self.parent
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn status(&self) -> &Status {
        &self.status
    }

    pub(crate) fn counters(&self) -> Counters {
        self.counters
    }

    /// Every engine but the paging engine.
    pub(crate) fn engines(&self) -> &[Engine<T>] {
        &self.engines
    }

    /// The indices of [`Chip::engines`], for a loop that changes the chip.
    pub(crate) fn engine_indices(&self) -> impl Iterator<Item = EngineIndex> {
        (0..self.settings.paging_engine().0).map(EngineIndex)
    }

    pub(crate) fn engine(&self, index: EngineIndex) -> Option<&Engine<T>> {
        self.engines.get(usize::from(index.0))
    }

    fn engine_mut(&mut self, index: EngineIndex) -> Option<&mut Engine<T>> {
        (self.engines.get_mut(usize::from(index.0))).or_warn("the engine exists")
    }

    pub(crate) fn paging_engine(&self) -> &Engine<()> {
        self.pager.engine()
    }

    /// Whether no engine has an entry.
    pub(crate) fn is_idle(&self) -> bool {
        self.engines.iter().all(Engine::is_idle) && self.paging_engine().is_idle()
    }

    /// Fills an engine's next slot. The hardware hears of it in [`Chip::commit`].
    pub(crate) fn push(&mut self, now: Time, index: EngineIndex, work: T, slot: &Slot) {
        if let Some(engine) = self.engine_mut(index) {
            engine.push(now, work, slot);
        }
    }

    /// Asks an entry to stop. The oldest has `position` 0. The hardware hears of it in
    /// [`Chip::commit`].
    pub(crate) fn stop(&mut self, now: Time, index: EngineIndex, position: usize) {
        if let Some(engine) = self.engine_mut(index) {
            engine.stop(now, position);
        }
    }

    /// Starts any moves that are waiting, and rings the doorbell of each engine that has a new
    /// entry or a new request to stop.
    pub(crate) fn commit(&mut self, now: Time) {
        if self.pager.is_waiting() {
            match self.status.check() {
                Ok(()) if self.takes_work() => self.pager.start(now),
                Ok(()) => {}
                Err(error) => self.pager.refuse(error),
            }
        }
        if self.mode.is_set_up() {
            (self.engines.iter_mut()).for_each(|engine| engine.ring(&self.registers));
            self.pager.engine_mut().ring(&self.registers);
        }
    }

    /// Takes an engine's oldest entry out, if it has ended.
    #[inline]
    pub(crate) fn take_ended(&mut self, now: Time, index: EngineIndex) -> Option<Ended<T>> {
        self.engine_mut(index)?.take_ended(now)
    }

    /// The page fault that an engine is stalled on, and whose it is. Each is returned once.
    #[inline]
    pub(crate) fn take_stall(&mut self, index: EngineIndex) -> Option<(T, Trap)> {
        self.engine_mut(index)?.take_stall()
    }

    /// Has each engine whose oldest entry is `stalled` retry the access that it faulted on.
    pub(crate) fn retry(&self, stalled: impl Fn(&T) -> bool) {
        for engine in self.engines.iter().filter(|engine| self.is_running(engine)) {
            if engine.oldest().is_some_and(&stalled) {
                self.registers.retry(engine.index());
            }
        }
    }

    /// Has the paging engine run the moves that `slot` points to. Only one thread at a time may
    /// use it, from here until [`Chip::take_moved`] has an answer.
    pub(crate) fn queue_moves(&mut self, slot: Slot) {
        self.pager.queue(slot);
    }

    /// Looks whether the paging engine has finished.
    pub(crate) fn collect_moves(&mut self, now: Time) {
        self.pager.collect(now);
    }

    /// The result of the queued moves, once they have ended.
    pub(crate) fn take_moved(&mut self) -> Option<Result> {
        self.pager.take_result()
    }

    /// Starts a TLB invalidation for the page tables at `root`, or with `None` for everything.
    /// Returns `None` if none is needed, because the chip cannot have cached any of it.
    pub(crate) fn invalidate(&mut self, root: Option<BusAddress>) -> Option<Invalidation> {
        // An entry starts with an empty TLB, so only those that are in a slot now can hold a
        // translation. But a write-back cache may hold data for the pages at any time.
        let in_use = |root| self.engines.iter().any(|engine| engine.may_use(root));
        if self.settings.coherent && !root.is_none_or(in_use) {
            return None;
        }
        match self.mode {
            Mode::Off | Mode::Wedged | Mode::Gone => return None,
            // The reset invalidates everything, so the caller only has to wait for its end.
            Mode::Resetting { .. } => {}
            Mode::Running | Mode::Draining { .. } => {
                let serial = &mut self.last_invalidation.serial;
                *serial = serial.wrapping_add(1);
                self.registers.invalidate(*serial);
            }
        }
        Some(self.last_invalidation)
    }

    /// Whether every engine has acted on `invalidation`.
    pub(crate) fn is_invalidated(&mut self, now: Time, invalidation: Invalidation) -> bool {
        // Poll the reset here, and do not rely on `watch`. The caller may be running on the
        // workqueue that would call `watch`, and so be blocking it.
        if let Mode::Resetting { deadline } = self.mode {
            self.poll_chip_reset(now, deadline);
        }
        let last = self.last_invalidation;
        if last.resets != invalidation.resets {
            return true;
        }
        if self.mode.is_set_up() {
            // The acknowledgement of a later invalidation covers this one too.
            let done = self.registers.invalidated();
            let since = |serial: u32| serial.wrapping_sub(invalidation.serial);
            if since(done) <= since(last.serial) {
                return true;
            }
            self.check_presence_when_due(now);
        }
        matches!(self.mode, Mode::Off | Mode::Wedged | Mode::Gone)
    }

    /// Sets how many pages of local memory a chip with no MMU lets commands reach.
    pub(crate) fn set_window(&mut self, pages: u32) {
        self.setup.window_pages = pages;
        if self.mode.is_set_up() {
            self.registers.set_window(pages);
        }
    }

    /// Sets whether the chip watches the doorbells of user queues.
    pub(crate) fn set_monitor(&mut self, on: bool) {
        let was_on = core::mem::replace(&mut self.setup.monitor, on);
        if on != was_on && self.mode.is_set_up() {
            self.registers.set_monitor(on && self.goal == Goal::Run);
        }
    }

    /// What the sensors read. This never wakes the chip.
    pub(crate) fn read_sensors(&mut self, now: Time) -> Readings {
        let registers = self.mode.is_set_up().then_some(&self.registers);
        (self.sensors).read(now, registers, self.upsets.is_overheated())
    }

    /// Makes a fault happen now, or adds its rule to those that wait.
    pub(crate) fn inject(&mut self, rule: Rule) -> Result {
        self.upsets.add(&self.registers, self.mode, rule)
    }

    pub(crate) fn clear_injections(&mut self) {
        self.upsets.clear(&self.registers, self.mode);
    }

    /// Counts a job or a user queue that the current process adds, and says how it is to misbehave.
    #[inline]
    pub(crate) fn next_misbehaviour(&mut self) -> Option<Misbehaviour> {
        (self.upsets.has_rules()).then(|| self.upsets.count_job(&self.registers, self.mode))?
    }

    /// Captures the state of all engines, unless the dump of another recovery is still open.
    pub(crate) fn open_dump(
        &mut self,
        now: Time,
        trigger: Trigger,
        engine: EngineIndex,
        blame: Blame,
    ) {
        let engines = self.engines.iter().map(Engine::capture);
        let engines = Iterator::chain(engines, [self.pager.engine().capture()]);
        self.dump.open(now, trigger, engine, blame, engines);
    }

    pub(crate) fn dump(&mut self) -> &mut Dump {
        &mut self.dump
    }

    /// When [`Chip::watch`] must be called next.
    pub(crate) fn next_watch(&self, now: Time) -> Deadline {
        if self.changed || self.is_resetting() {
            now.after(reset::POLL_PERIOD)
        } else if self.is_in_use() {
            now.after(reset::WATCH_PERIOD)
        } else {
            Deadline::NEVER
        }
    }

    /// Whether anyone may be waiting for the chip.
    fn is_in_use(&self) -> bool {
        self.setup.monitor || !self.is_idle()
    }
}
