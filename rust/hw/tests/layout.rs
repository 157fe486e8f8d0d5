// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a chip shares with its driver, and a dump with its reader, as their versions fix it.

use std::mem::offset_of;
use vnpu_hw::{dump, queue, regs, slot};

/// Checks a struct's size, and the offset of each of its fields.
macro_rules! layout {
    ($type:ty, $size:literal: $($field:ident $offset:literal)*) => {
        let found = [size_of::<$type>(), $(offset_of!($type, $field)),*];
        assert_eq!(found, [$size, $($offset),*], stringify!($type));
    };
}

#[test]
fn the_registers_of_major_version_1_stay_where_they_are() {
    use regs::{engine, *};
    assert_eq!(CHIP_VERSION >> 16, 1);
    let chip = [VERSION, FEATURES, LOCAL_MB, CLOCK_LOW, CLOCK_HIGH, RESET];
    assert_eq!(chip, [0x00, 0x04, 0x08, 0x10, 0x14, 0x20]);
    let memory = [INVALIDATE, INVALIDATE_DONE, WINDOW_BASE, WINDOW_PAGES];
    assert_eq!(memory, [0x24, 0x28, 0x34, 0x38]);
    let others = [INJECT, STRAY_COUNT, QUEUES_LOW, QUEUES_HIGH, MONITOR];
    assert_eq!(others, [0x2c, 0x30, 0x40, 0x44, 0x48]);
    let own = [
        engine::PAGE_LOW,
        engine::PAGE_HIGH,
        engine::DOORBELL,
        engine::RESET,
        engine::RETRY,
    ];
    let second = own.map(|register| engine::offset(EngineIndex(1), register));
    assert_eq!(second, [0x140, 0x144, 0x148, 0x14c, 0x150]);
}

#[test]
fn the_shared_memory_of_major_version_1_keeps_its_layout() {
    layout!(slot::Slot, 56: root 0 commands 8 size 16 save_area 24 save_area_size 32 flags 36
        injection 40 argument 48);
    layout!(slot::Counters, 48: commands 0 bytes_read 8 bytes_written 16 tlb_misses 24
        instructions 32 active_lanes 40);
    layout!(slot::Report, 104: started 0 ended 8 start_time 16 command 24 end_time 32 outcome 40
        cause 44 address 48 counters 56);
    layout!(slot::Stall, 24: serial 0 address 8 cause 16 entry 20);
    layout!(slot::EnginePage, 1368: slots 0 reports 112 stall 320 command 344);
    layout!(slot::Move, 24: to 0 from 8 size 16);
    layout!(queue::Setup, 88: slot 0 doorbell 56 serial 64 client 72 priority 80);
    layout!(queue::Progress, 64: used 0 completed 8 cause 16 address 24 command 32 saved 40
        entry 48);
    layout!(queue::Record, 256: setup 0 progress 88 state 152 site 160);
    layout!(slot::Site, 24: valid 0 block 4 thread 16 instruction 20);
    assert_eq!(slot::SITES_OFFSET, 1368);
    layout!(queue::Table, 16400: records 0 watched 16384 quantum 16392);
}

#[test]
fn a_dump_of_version_1_keeps_its_layout() {
    assert_eq!((&dump::MAGIC, dump::VERSION), (b"VNPUDUMP", 1));
    layout!(dump::Header, 88: magic 0 version 8 features 12 local_mb 16 trigger 20 rung 24
        engine 28 time_ns 32 budget_ns 40 pid 48 context 52 name 56 seqno 72 used_ns 80);
    layout!(dump::Engine, 1376: oldest 0 entries 4 page 8);
}
