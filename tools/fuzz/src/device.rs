// SPDX-License-Identifier: MIT

//! `vnpu-device`, with a client and a guest that may say anything. It must go on answering, and
//! write only the memory that is mapped for writing at the time.

use crate::take;
use rustix::event::{eventfd, poll, EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::{memfd_create, MemfdFlags};
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::offset_of;
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::{fs::FileExt, net::UnixStream};
use std::thread;
use vnpu_device::protocol::{
    self, command, region, DmaMap, DmaUnmap, Header, IrqInfo, Receiver, RegionAccess, SetIrqs,
};
use vnpu_hw::address::{BusAddress, Location};
use vnpu_hw::command::{CopyBytes, Fill};
use vnpu_hw::pte::Entry;
use vnpu_hw::queue::{QueueState, Record, RingEntry, Setup};
use vnpu_hw::regs::{self, engine, EngineIndex};
use vnpu_hw::settings::{Fault, Settings};
use vnpu_hw::slot::{EnginePage, Move, Slot};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The guest's memory is watched in blocks, each of which has a bit in a `u128`.
const BLOCK: usize = 512;
const RAM_SIZE: usize = 128 * BLOCK;

/// An input is a byte of settings, and then steps, each followed by `size` bytes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Step {
    kind: u8,
    size: u8,
    argument: u16,
}

impl Step {
    /// The bytes are the body of command `argument`.
    const MESSAGE: u8 = 0;
    /// The same, with the descriptor of the guest's memory or of the interrupt.
    const WITH_RAM: u8 = 1;
    const WITH_EVENTFD: u8 = 2;
    /// The guest stores the bytes at offset `argument`.
    const STORE: u8 = 3;
    /// Lets the engines work, until an interrupt or for a moment.
    const PAUSE: u8 = 4;
    /// The rest of the input goes into the socket as it is.
    const STREAM: u8 = 5;
}

struct Guest {
    socket: UnixStream,
    ram: File,
    msi: File,
    /// What `ram` must hold where the device may not write.
    shadow: Vec<u8>,
    /// The maps that allow writes: their bus addresses, and where they start in `ram`.
    writable: Vec<(Range<u64>, u64)>,
}

impl Guest {
    /// The blocks that the device may write.
    fn open_blocks(&self) -> u128 {
        self.writable.iter().fold(0, |blocks, (addresses, offset)| {
            let last = offset + (addresses.end - addresses.start - 1);
            let [first, last] = [*offset, last].map(|offset| offset as usize / BLOCK);
            blocks | (u128::MAX << first & u128::MAX >> (127 - last))
        })
    }

    /// Takes over what is in the blocks of `open`, and checks that no other has changed.
    fn compare(&mut self, open: u128) {
        let mut now = vec![0; RAM_SIZE];
        self.ram.read_exact_at(&mut now, 0).unwrap();
        for (block, (now, before)) in now.chunks(BLOCK).zip(self.shadow.chunks(BLOCK)).enumerate() {
            assert!(
                open >> block & 1 == 1 || now == before,
                "block {block} was written"
            );
        }
        self.shadow = now;
    }

    fn unmap(&mut self, gone: Range<u64>) {
        let parts = self.writable.iter().flat_map(|(map, offset)| {
            let parts = [
                map.start..map.end.min(gone.start),
                map.start.max(gone.end)..map.end,
            ];
            let parts = parts.into_iter().filter(|part| !part.is_empty());
            parts.map(move |part| (part.clone(), offset + (part.start - map.start)))
        });
        self.writable = parts.collect();
    }

    /// Sends a message, and says whether it was accepted.
    fn call(&mut self, command: u16, mut body: &[u8], kind: u8) -> bool {
        let file = match kind {
            Step::WITH_RAM => Some(self.ram.as_fd()),
            Step::WITH_EVENTFD => Some(self.msi.as_fd()),
            _ => None,
        };
        let header = Header {
            command,
            ..Header::default()
        };
        protocol::send(&self.socket, header, body, file).unwrap();
        let mut receiver = Receiver::new(&self.socket);
        let reply = receiver.receive().unwrap().expect("the device hung up");
        if reply.header.flags != Header::REPLY {
            return false;
        }
        drop(receiver);
        let before = self.open_blocks();
        if command == command::DMA_MAP {
            let map: DmaMap = take(&mut body).unwrap();
            let addresses = map.address..map.address + map.size;
            if kind == Step::WITH_RAM && map.flags & DmaMap::WRITE != 0 {
                self.writable.push((addresses, map.offset));
            }
        } else if command == command::DMA_UNMAP {
            let unmap: DmaUnmap = take(&mut body).unwrap();
            self.unmap(match unmap.flags {
                DmaUnmap::ALL => 0..u64::MAX,
                _ => unmap.address..unmap.address.saturating_add(unmap.size),
            });
        }
        if self.open_blocks() != before {
            self.compare(before | self.open_blocks());
        }
        true
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(RAM_SIZE - offset)];
        self.ram.write_all_at(bytes, offset as u64).unwrap();
        self.shadow[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn pause(&mut self) {
        let moment = Timespec {
            tv_sec: 0,
            tv_nsec: 5_000_000,
        };
        if poll(&mut [PollFd::new(&self.msi, PollFlags::IN)], Some(&moment)) == Ok(1) {
            self.msi.read_exact(&mut [0; 8]).unwrap();
        }
    }

    /// Says whether there were steps, and the device accepted each.
    fn play(&mut self, mut input: &[u8]) -> bool {
        let (mut accepted, mut pauses) = (!input.is_empty(), 0..3);
        while let Some(step) = take::<Step>(&mut input) {
            let bytes;
            (bytes, input) = input.split_at(input.len().min(step.size.into()));
            match step.kind {
                Step::MESSAGE..=Step::WITH_EVENTFD => {
                    accepted &= self.call(step.argument, bytes, step.kind)
                }
                Step::STORE => self.store(step.argument.into(), bytes),
                Step::PAUSE if pauses.next().is_some() => self.pause(),
                Step::STREAM => {
                    // No descriptor goes with it, so it can only take memory away. The device may
                    // hang up at any byte.
                    thread::scope(|scope| {
                        let reader = scope.spawn(|| io::copy(&mut &self.socket, &mut io::sink()));
                        let _ = (&self.socket).write_all(input);
                        self.socket.shutdown(Shutdown::Write).unwrap();
                        // The scope would not wait for its exit, which could then look like a leak.
                        let _ = reader.join().unwrap();
                    });
                    break;
                }
                _ => {}
            }
        }
        accepted
    }
}

pub fn run(mut input: &[u8]) -> bool {
    let Some(choice) = take::<u8>(&mut input) else {
        return false;
    };
    let settings = Settings {
        local_mb: 1,
        coherent: choice & 1 == 0,
        hw_sched: choice & 2 != 0,
        fault: Fault::ALL[usize::from(choice & 4 != 0)],
        ..Settings::PCI
    };
    let (socket, theirs) = UnixStream::pair().unwrap();
    let mut guest = Guest {
        socket,
        ram: memfd_create("ram", MemfdFlags::CLOEXEC).unwrap().into(),
        msi: eventfd(0, EventfdFlags::CLOEXEC).unwrap().into(),
        shadow: vec![0; RAM_SIZE],
        writable: Vec::new(),
    };
    guest.ram.set_len(RAM_SIZE as u64).unwrap();
    let device = thread::spawn(move || vnpu_device::serve(&theirs, settings));
    let accepted = guest.play(input);
    guest.socket.shutdown(Shutdown::Both).unwrap();
    let ended = device.join().unwrap();
    guest.compare(guest.open_blocks());
    accepted && ended.is_ok()
}

/// A seed in the making. Bus addresses are offsets in the guest's memory.
struct Script(Vec<u8>);

const ENGINE_PAGE: u16 = 0x1000;
const ROOT: u16 = 0x2000;
const COMMANDS: u16 = 0x5000;
const SAVE_AREA: u16 = 0x6000;
const QUEUES: u16 = 0x7000;
const OUTPUT: u16 = 0xc000;
const READ_ONLY: u16 = 0xe000;

impl Script {
    fn step(&mut self, kind: u8, argument: u16, bytes: &[u8]) {
        let size = bytes.len().try_into().unwrap();
        self.0.extend(
            [
                Step {
                    kind,
                    size,
                    argument,
                }
                .as_bytes(),
                bytes,
            ]
            .concat(),
        );
    }

    fn write(&mut self, region: u32, offset: usize, value: u32) {
        let access = RegionAccess {
            offset: offset as u64,
            region,
            count: 4,
        };
        let body = [access.as_bytes(), value.as_bytes()].concat();
        self.step(Step::MESSAGE, command::REGION_WRITE, &body);
    }

    /// A device that is a bus master, with an interrupt and some memory.
    fn new() -> Self {
        let mut script = Self(vec![0]);
        let assign = SetIrqs {
            flags: SetIrqs::ASSIGN,
            index: IrqInfo::MSI,
            count: 1,
            ..SetIrqs::default()
        };
        script.step(Step::WITH_EVENTFD, command::SET_IRQS, assign.as_bytes());
        let read_write = DmaMap::READ | DmaMap::WRITE;
        for (start, end, flags) in [
            (ENGINE_PAGE, READ_ONLY, read_write),
            (READ_ONLY, 0xf000, DmaMap::READ),
        ] {
            let (address, size) = (start.into(), (end - start).into());
            let map = DmaMap {
                argsz: 0,
                flags,
                offset: address,
                address,
                size,
            };
            script.step(Step::WITH_RAM, command::DMA_MAP, map.as_bytes());
        }
        script.write(region::CONFIG, 4, 6);
        script
    }

    /// Runs one entry, and takes its output away.
    fn run(mut self, index: u8, slot: Slot) -> Vec<u8> {
        let second = offset_of!(EnginePage, slots) + size_of::<Slot>();
        self.step(Step::STORE, ENGINE_PAGE + second as u16, slot.as_bytes());
        for (register, value) in [
            (engine::PAGE_LOW, ENGINE_PAGE.into()),
            (engine::DOORBELL, 1),
        ] {
            self.write(
                region::REGISTERS,
                engine::offset(EngineIndex(index), register),
                value,
            );
        }
        self.step(Step::PAUSE, 0, &[]);
        let unmap = DmaUnmap {
            address: OUTPUT.into(),
            size: 4096,
            ..DmaUnmap::default()
        };
        self.step(Step::MESSAGE, command::DMA_UNMAP, unmap.as_bytes());
        self.0
    }

    /// Stores a job, and page tables in which a device address is a bus address.
    fn job(&mut self) -> Slot {
        let table = |level: u16| Entry::Table(BusAddress((ROOT + 0x1000 * level).into()));
        for (level, entry) in (0..).zip([table(1), table(2), page(0)]) {
            self.step(
                Step::STORE,
                ROOT + 0x1000 * level,
                entry.encode().as_bytes(),
            );
        }
        let (dst, src, size) = (OUTPUT.into(), READ_ONLY.into(), 4096);
        let job = [
            CopyBytes { dst, src, size }.into(),
            Fill {
                dst,
                size,
                pattern: 7,
            }
            .into(),
        ];
        let job = vnpu_sim::encode(&job);
        self.step(Step::STORE, COMMANDS, &job);
        Slot {
            root: ROOT.into(),
            commands: COMMANDS.into(),
            size: job.len() as u64,
            save_area: SAVE_AREA.into(),
            save_area_size: 4096,
            ..Slot::default()
        }
    }
}

fn page(address: u16) -> Entry {
    Entry::Page {
        location: Location::System(BusAddress(address.into())),
        writable: true,
    }
}

fn queries() -> Vec<u8> {
    let mut script = Script::new();
    let version = b"\0\0\0\0{\"capabilities\":{\"max_dma_maps\":64}}\0";
    script.step(Step::MESSAGE, command::VERSION, version);
    for command in [
        command::DEVICE_INFO,
        command::REGION_INFO,
        command::IRQ_INFO,
    ] {
        script.step(Step::MESSAGE, command, &[0; 32]);
    }
    for region in [region::REGISTERS, region::LOCAL, region::CONFIG] {
        script.write(region, 0x44, 0);
        let access = RegionAccess {
            offset: 0,
            region,
            count: 4,
        };
        script.step(Step::MESSAGE, command::REGION_READ, access.as_bytes());
    }
    script.step(Step::STREAM, 0, &[]);
    let reset = Header {
        command: command::RESET,
        size: size_of::<Header>() as u32,
        ..Header::default()
    };
    [&script.0, [reset; 2].as_bytes()].concat()
}

fn moves() -> Vec<u8> {
    let mut script = Script::new();
    let copy = Move {
        to: page(OUTPUT).encode(),
        from: page(READ_ONLY).encode(),
        size: 4096,
    };
    script.step(Step::STORE, READ_ONLY, &[7; 4]);
    script.step(Step::STORE, COMMANDS, copy.as_bytes());
    let size = size_of::<Move>() as u64;
    script.run(
        2,
        Slot {
            commands: COMMANDS.into(),
            size,
            ..Slot::default()
        },
    )
}

fn job() -> Vec<u8> {
    let mut script = Script::new();
    let slot = script.job();
    script.run(0, slot)
}

fn user_queue() -> Vec<u8> {
    let mut script = Script::new();
    let (job, ring, doorbell) = (script.job(), COMMANDS + 0x100, OUTPUT + 0x1000);
    let entry = RingEntry {
        commands: job.commands,
        size: job.size,
    };
    script.step(Step::STORE, ring, entry.as_bytes());
    script.step(Step::STORE, doorbell, &[1]);
    let slot = Slot {
        commands: ring.into(),
        size: 1,
        flags: Slot::FAULTING,
        ..job
    };
    let setup = Setup {
        slot,
        doorbell: doorbell.into(),
        serial: 1,
        ..Setup::default()
    };
    script.step(Step::STORE, QUEUES, setup.as_bytes());
    script.step(
        Step::STORE,
        QUEUES + offset_of!(Record, state) as u16,
        &[QueueState::Ready as u8],
    );
    script.write(region::REGISTERS, regs::QUEUES_LOW, QUEUES.into());
    script.write(region::REGISTERS, regs::MONITOR, 1);
    script.run(
        0,
        Slot {
            size: 1,
            flags: Slot::RUN_LIST,
            ..Slot::default()
        },
    )
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![queries(), moves(), job(), user_queue()]
}
