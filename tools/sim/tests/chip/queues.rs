// SPDX-License-Identifier: MIT

//! Run lists: rings, the order that the chip runs them in by itself, and records that make no sense.

use std::{cell::RefCell, mem::offset_of, rc::Rc, time::Instant};
use vnpu_hw::{
    address::{BusAddress, Location, PAGE_SIZE},
    command::{Command, Delay, Nop, Timestamp},
    queue::{
        record_offset, DoorbellPage, QueueState, Record, RingEntry, Setup, Table, INTERRUPT_PERIOD,
    },
    regs::{self, EngineIndex},
    settings::Settings,
    slot::{Cause, Outcome, Slot, SAVE_AREA_SIZE},
};
use vnpu_model::Memory;
use vnpu_sim::{encode, Sim};
use zerocopy::IntoBytes;

const ENGINE: EngineIndex = EngineIndex(0);
const SECOND: u64 = 1_000_000_000;

struct Rig {
    sim: Sim,
    table: Location,
}

impl Rig {
    fn new(hw_sched: bool) -> Self {
        let mut sim = Sim::with_settings(Settings {
            hw_sched,
            ..Settings::SOFT
        });
        let table = sim.alloc_bus(size_of::<Table>().next_multiple_of(PAGE_SIZE as usize));
        sim.set(regs::QUEUES_LOW, table.0 as u32);
        let table = Location::System(table);
        let quantum = table.offset(offset_of!(Table, quantum) as u64);
        sim.board.ram().store(quantum, SECOND).unwrap();
        Self { sim, table }
    }

    fn place(&self, index: usize) -> Location {
        self.table.offset(record_offset(index) as u64)
    }

    fn record(&self, index: usize) -> Record {
        let (mut record, mut ram) = (Record::default(), self.sim.board.ram());
        ram.read(self.place(index), record.as_mut_bytes()).unwrap();
        record
    }

    fn set_record(&self, index: usize, record: &Record) {
        let mut ram = self.sim.board.ram();
        ram.write(self.place(index), record.as_bytes()).unwrap();
    }

    fn doorbell(&self, index: usize) -> DoorbellPage {
        let at = Location::System(BusAddress(self.record(index).setup.doorbell));
        let mut page = DoorbellPage::default();
        self.sim.board.ram().read(at, page.as_mut_bytes()).unwrap();
        page
    }

    /// Adds a queue whose ring holds `commands`.
    fn add(&mut self, index: usize, client: u64, priority: u64, commands: &[Command]) {
        let bytes = encode(commands);
        let entry = RingEntry {
            commands: self.sim.upload(&bytes),
            size: bytes.len() as u64,
        };
        let doorbell = self.sim.alloc_bus(PAGE_SIZE as usize);
        (self.sim.board.ram().store(Location::System(doorbell), 1)).unwrap();
        let slot = Slot {
            commands: self.sim.upload(&[entry]),
            size: 1,
            save_area: self.sim.alloc_bus(SAVE_AREA_SIZE).0,
            save_area_size: SAVE_AREA_SIZE as u32,
            ..self.sim.slot(&[0; 8])
        };
        let record = Record {
            setup: Setup {
                slot,
                doorbell: doorbell.0,
                serial: index as u64,
                client,
                priority,
            },
            state: QueueState::Ready as u64,
            ..Record::default()
        };
        self.set_record(index, &record);
    }

    /// Adds a queue that works for `seconds`, and returns where it writes when it was done.
    fn add_timed(&mut self, index: usize, client: u64, priority: u64, seconds: u64) -> u64 {
        let address = self.sim.alloc(8);
        let nanoseconds = seconds * SECOND;
        let commands = [Delay { nanoseconds }.into(), Timestamp { address }.into()];
        self.add(index, client, priority, &commands);
        address
    }

    fn run(&mut self, list: u64) -> (Option<Outcome>, Option<Cause>) {
        let slot = Slot {
            size: list,
            flags: Slot::RUN_LIST,
            ..Slot::default()
        };
        let report = self.sim.run_slot(ENGINE, slot);
        (Outcome::decode(report.outcome), Cause::decode(report.cause))
    }

    fn time(&self, address: u64) -> u64 {
        self.sim.read::<u64>(address, 1)[0]
    }
}

const DONE: (Option<Outcome>, Option<Cause>) = (Some(Outcome::Done), None);

#[test]
fn an_empty_ring_ends_the_entry_and_asks_to_be_woken() {
    let mut rig = Rig::new(false);
    let done = rig.add_timed(5, 0, 1, 1);
    assert_eq!(rig.run(1 << 5), DONE);
    assert_ne!(rig.time(done), 0);
    assert_eq!((rig.doorbell(5).get, rig.doorbell(5).asleep), (1, 1));
    let record = rig.record(5);
    assert_eq!(record.state, QueueState::Idle as u64);
    assert!(record.progress.used >= SECOND);
}

/// Runs entries of these lengths for a waiter, and gives `get` as it was at each interrupt.
fn interrupts_for(lengths: &[u64], wake_at: u64) -> Vec<u64> {
    let mut rig = Rig::new(false);
    rig.add(0, 0, 1, &[Nop {}.into()]);
    let mut ring = Vec::new();
    for &nanoseconds in lengths {
        let bytes = encode(&[Delay { nanoseconds }.into()]);
        ring.push(RingEntry {
            commands: rig.sim.upload(&bytes),
            size: bytes.len() as u64,
        });
    }
    let mut record = rig.record(0);
    record.setup.slot.commands = rig.sim.upload(&ring);
    record.setup.slot.size = ring.len() as u64;
    rig.set_record(0, &record);
    let doorbell = DoorbellPage {
        put: ring.len() as u64,
        waiters: 1,
        wake_at,
        ..DoorbellPage::default()
    };
    let at = Location::System(BusAddress(record.setup.doorbell));
    rig.sim.board.ram().write(at, doorbell.as_bytes()).unwrap();

    let seen = Rc::new(RefCell::new(Vec::new()));
    let notes = seen.clone();
    rig.sim.on_tile(move |board| {
        let get = at.offset(offset_of!(DoorbellPage, get) as u64);
        let get = board.ram().load(get).unwrap();
        (notes.borrow_mut()).resize(board.interrupts.get() as usize, get);
    });
    assert_eq!(rig.run(1), DONE);
    seen.take()
}

#[test]
fn a_waiter_that_names_its_entry_hears_of_none_before() {
    assert_eq!(interrupts_for(&[20_000; 1000], 1000)[0], 1000);
    assert_eq!(interrupts_for(&[20_000; 1000], 600)[0], 600);
}

#[test]
fn other_entries_share_their_interrupts() {
    // The chip's clock is the real one, plus the delays that are skipped.
    let start = Instant::now();
    let seen = interrupts_for(&[20_000; 1000], 0);
    let most = (1000 * 20_000 + start.elapsed().as_nanos() as u64) / INTERRUPT_PERIOD + 3;
    assert!(
        seen.len() as u64 <= most && seen.contains(&1000),
        "{seen:?}"
    );

    // An interrupt that is put off does not wait for the end of the next entry.
    assert!(interrupts_for(&[0, 0, SECOND], 0).contains(&2));
}

#[test]
fn only_hardware_scheduling_takes_several_queues() {
    let mut rig = Rig::new(false);
    rig.add_timed(0, 0, 1, 0);
    rig.add_timed(1, 1, 1, 0);
    for list in [0, 0b11] {
        assert_eq!(rig.run(list), (Some(Outcome::Failed), Some(Cause::BadSlot)));
    }
}

#[test]
fn the_chip_goes_by_priority_then_by_client_with_one_interrupt() {
    let mut rig = Rig::new(true);
    let crowd = [0, 1, 2].map(|index| rig.add_timed(index, 7, 1, 6));
    let alone = rig.add_timed(3, 8, 1, 6);
    let urgent = rig.add_timed(63, 9, 3, 6);
    assert_eq!(rig.run(0b1111 | 1 << 63), DONE);
    assert_eq!(rig.sim.board.interrupts.get(), 1);

    // The one queue has half the engine, and each of the three a sixth.
    let after_urgent = |address| (rig.time(address) - rig.time(urgent)) / SECOND;
    assert!((10..=13).contains(&after_urgent(alone)));
    assert!(crowd.iter().all(|&address| after_urgent(address) >= 20));
}

#[test]
fn a_record_of_any_bytes_ends_its_entry() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state
    };
    let mut rig = Rig::new(true);
    let mut failures = 0;
    for round in 0..2000 {
        rig.add_timed(round % 64, 0, 1, 0);
        let mut record = rig.record(round % 64);
        for word in record.as_mut_bytes().chunks_mut(8) {
            if random() % 6 == 0 {
                word.copy_from_slice(&(random() >> (random() % 64)).to_le_bytes());
            }
        }
        // What is injected is meant never to end.
        record.setup.slot.injection = 0;
        rig.set_record(round % 64, &record);
        let failed = rig.run(1 << (round % 64)) != DONE;
        failures +=
            usize::from(failed || rig.record(round % 64).state == QueueState::Failed as u64);
    }
    assert!((100..1900).contains(&failures), "{failures}");
}
