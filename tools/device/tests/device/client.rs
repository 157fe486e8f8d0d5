// SPDX-License-Identifier: MIT

//! A mock of QEMU and its guest: a vfio-user client with some RAM, which drives the paging engine.

use rustix::event::{eventfd, poll, EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::{memfd_create, MemfdFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io::Read;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::{fs::FileExt, net::UnixStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use vnpu_device::protocol::{
    self, command, region, DmaMap, DmaUnmap, Header, IrqInfo, Receiver, RegionAccess, SetIrqs,
};
use vnpu_hw::address::{BusAddress, Location};
use vnpu_hw::pte::Entry;
use vnpu_hw::regs::{engine, EngineIndex};
use vnpu_hw::settings::Settings;
use vnpu_hw::slot::{EnginePage, Move, Outcome, Report, Slot};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

pub const PAGE: u64 = 4096;
pub const RAM_SIZE: u64 = 32 << 20;
pub const READ_WRITE: u32 = DmaMap::READ | DmaMap::WRITE;
pub const DEADLINE: Duration = Duration::from_secs(60);

pub const COMMAND: u64 = 0x04;
pub const MEMORY_ON: u16 = 2;
pub const MASTER_ON: u16 = 4;

/// The first two pages of RAM are mapped here: the paging engine's page, then its moves.
const CONTROL: u64 = 0x7000_0000;
/// The first offset in RAM that tests may use.
pub const DATA: u64 = 2 * PAGE;

pub const SETTINGS: Settings = Settings {
    local_mb: 3,
    ..Settings::PCI
};

pub struct Reply {
    pub body: Vec<u8>,
    pub fd: Option<OwnedFd>,
}

impl Reply {
    pub fn parse<T: FromBytes>(&self) -> T {
        T::read_from_prefix(&self.body).unwrap().0
    }
}

pub struct Client {
    pub socket: UnixStream,
    pub ram: File,
    pub server: JoinHandle<anyhow::Result<()>>,
    msi: File,
    entries: u16,
}

pub fn system(address: u64) -> Location {
    Location::System(BusAddress(address))
}

impl Client {
    /// A device as it is at power-on.
    pub fn connect(settings: Settings) -> Self {
        let (socket, theirs) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let ram = File::from(memfd_create("ram", MemfdFlags::CLOEXEC).unwrap());
        ram.set_len(RAM_SIZE).unwrap();
        Self {
            socket,
            ram,
            server: thread::spawn(move || vnpu_device::serve(&theirs, settings)),
            msi: eventfd(0, EventfdFlags::CLOEXEC).unwrap().into(),
            entries: 0,
        }
    }

    /// A device whose paging engine is ready for work.
    pub fn start() -> Self {
        let mut client = Self::connect(SETTINGS);
        let assign = SetIrqs {
            flags: SetIrqs::ASSIGN,
            index: IrqInfo::MSI,
            count: 1,
            ..SetIrqs::default()
        };
        let msi = Some(client.msi.as_fd());
        client
            .call(command::SET_IRQS, assign.as_bytes(), msi)
            .unwrap();
        client.map(CONTROL, 0, DATA, READ_WRITE).unwrap();
        client.enable();
        client
    }

    /// Does what a driver does after each loss of power.
    pub fn enable(&mut self) {
        self.configure(COMMAND, MEMORY_ON | MASTER_ON);
        self.set(paging(engine::PAGE_LOW), CONTROL as u32);
        self.entries = 0;
    }

    pub fn call(
        &self,
        command: u16,
        body: &[u8],
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<Reply, Errno> {
        let header = Header {
            id: command ^ 0x5a5a,
            command,
            ..Header::default()
        };
        protocol::send(&self.socket, header, body, fd).unwrap();
        let mut receiver = Receiver::new(&self.socket);
        let mut reply = receiver.receive().unwrap().expect("the device hung up");
        assert_eq!(
            (reply.header.id, reply.header.command),
            (header.id, command)
        );
        if reply.header.flags == Header::REPLY | Header::ERROR {
            return Err(Errno::from_raw_os_error(reply.header.error as i32));
        }
        assert_eq!(reply.header.flags, Header::REPLY);
        Ok(Reply {
            body: reply.body.to_vec(),
            fd: reply.fds.pop(),
        })
    }

    pub fn read(&self, region: u32, offset: u64, count: u32) -> Result<Vec<u8>, Errno> {
        let access = RegionAccess {
            offset,
            region,
            count,
        };
        let mut reply = self.call(command::REGION_READ, access.as_bytes(), None)?;
        Ok(reply.body.split_off(size_of::<RegionAccess>()))
    }

    pub fn write(&self, region: u32, offset: u64, data: &[u8]) -> Result<(), Errno> {
        let count = data.len() as u32;
        let access = RegionAccess {
            offset,
            region,
            count,
        };
        self.call(
            command::REGION_WRITE,
            &[access.as_bytes(), data].concat(),
            None,
        )
        .map(drop)
    }

    pub fn config<T: FromBytes>(&self, offset: u64) -> T {
        let bytes = self.read(region::CONFIG, offset, size_of::<T>() as u32);
        T::read_from_bytes(&bytes.unwrap()).unwrap()
    }

    pub fn configure(&self, offset: u64, value: u16) {
        self.write(region::CONFIG, offset, value.as_bytes())
            .unwrap();
    }

    /// Walks the list of capabilities.
    pub fn capability(&self, id: u8) -> u64 {
        let mut at: u8 = self.config(0x34);
        while self.config::<u8>(at.into()) != id {
            at = self.config(u64::from(at) + 1);
            assert_ne!(at, 0, "no capability {id:#x}");
        }
        at.into()
    }

    pub fn get(&self, register: usize) -> u32 {
        u32::read_from_bytes(&self.read(region::REGISTERS, register as u64, 4).unwrap()).unwrap()
    }

    pub fn set(&self, register: usize, value: u32) {
        self.write(region::REGISTERS, register as u64, value.as_bytes())
            .unwrap();
    }

    pub fn map(&self, address: u64, offset: u64, size: u64, flags: u32) -> Result<(), Errno> {
        let map = DmaMap {
            argsz: 0,
            flags,
            offset,
            address,
            size,
        };
        self.call(command::DMA_MAP, map.as_bytes(), Some(self.ram.as_fd()))
            .map(drop)
    }

    pub fn unmap(&self, address: u64, size: u64) {
        let unmap = DmaUnmap {
            address,
            size,
            ..DmaUnmap::default()
        };
        self.call(command::DMA_UNMAP, unmap.as_bytes(), None)
            .unwrap();
    }

    pub fn fill(&self, offset: u64, size: u64, byte: u8) {
        self.ram
            .write_all_at(&vec![byte; size as usize], offset)
            .unwrap();
    }

    pub fn holds(&self, offset: u64, size: u64, byte: u8) -> bool {
        let mut bytes = vec![0; size as usize];
        self.ram.read_exact_at(&mut bytes, offset).unwrap();
        bytes.iter().all(|&found| found == byte)
    }

    /// Has the paging engine do one copy, `times` times over.
    pub fn submit(&mut self, to: Location, from: Location, size: u64, times: usize) {
        let page = |location| {
            Entry::Page {
                location,
                writable: true,
            }
            .encode()
        };
        let moves = vec![
            Move {
                to: page(to),
                from: page(from),
                size
            };
            times
        ];
        self.ram.write_all_at(moves.as_bytes(), PAGE).unwrap();

        self.entries += 1;
        let slot = Slot {
            commands: CONTROL + PAGE,
            size: moves.as_bytes().len() as u64,
            ..Slot::default()
        };
        let at = offset_of!(EnginePage, slots) + usize::from(self.entries % 2) * size_of::<Slot>();
        self.ram.write_all_at(slot.as_bytes(), at as u64).unwrap();
        let doorbell = engine::Doorbell {
            newest: self.entries,
            stop: [false; 2],
        };
        self.set(paging(engine::DOORBELL), doorbell.encode());
    }

    pub fn report(&self) -> Report {
        let mut page = EnginePage::new_zeroed();
        self.ram.read_exact_at(page.as_mut_bytes(), 0).unwrap();
        page.reports[usize::from(self.entries % 2)]
    }

    /// Takes an interrupt, if one comes in time.
    pub fn interrupted(&self, within: Duration) -> bool {
        let mut fds = [PollFd::new(&self.msi, PollFlags::IN)];
        let came = poll(&mut fds, Some(&Timespec::try_from(within).unwrap())).unwrap() > 0;
        if came {
            (&self.msi).read_exact(&mut [0; 8]).unwrap();
        }
        came
    }

    pub fn finish(&self) -> Outcome {
        assert!(self.interrupted(DEADLINE), "no interrupt");
        Outcome::decode(self.report().outcome).unwrap()
    }

    pub fn copy(&mut self, to: Location, from: Location, size: u64) -> Outcome {
        self.submit(to, from, size, 1);
        self.finish()
    }
}

/// The offset of one of the paging engine's registers.
pub fn paging(register: usize) -> usize {
    engine::offset(EngineIndex(SETTINGS.engines() - 1), register)
}

/// Waits for something that raises no event.
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        thread::yield_now();
    }
}
