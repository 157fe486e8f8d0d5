// SPDX-License-Identifier: MIT

//! Answers one client's requests, as a PCI function with the chip behind it.

use crate::config::{self, Config, Effect};
use crate::host::Process;
use crate::maps::{Files, Map, MAX_MAPS};
use crate::protocol::{
    self, command, region, DeviceInfo, DmaMap, DmaUnmap, IrqInfo, Message, RegionAccess,
    RegionInfo, SetIrqs, Version, MAX_FDS, MAX_TRANSFER,
};
use crate::shared::Shared;
use anyhow::Context;
use rustix::io::{Errno, Result};
use serde_json::{json, Value};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::resume_unwind;
use std::thread;
use vnpu_hw::{regs, settings::Settings};
use vnpu_model::{Chip, Host};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Runs a chip with `settings` for the client on `socket`, until the client goes.
pub fn serve(socket: &UnixStream, settings: Settings) -> anyhow::Result<()> {
    // A BAR's size is a power of two. The chip uses only as much as its settings say.
    let (local, local_file) = match settings.local_mb as usize {
        0 => None,
        mb => Some(
            Shared::create("vnpu-local", mb.next_power_of_two() << 20)
                .with_context(|| format!("cannot make {mb} MiB of local memory"))?,
        ),
    }
    .unzip();
    let local_bar = local.as_ref().map_or(0, Shared::len) as u64;
    let chip = &Chip::new(settings);
    let host = &Process::new(settings.engines(), local);

    thread::scope(|scope| {
        let mut function = Function {
            chip,
            host,
            local_file: local_file.as_ref().map(AsFd::as_fd),
            config: Config::new(regs::SIZE as u64, local_bar),
            files: Files::default(),
        };
        let mut engines = Vec::new();
        for index in 0..settings.engines() {
            let engine = thread::Builder::new()
                .name(format!("engine {index}"))
                .spawn_scoped(scope, move || {
                    host.run_engine(chip, regs::EngineIndex(index))
                })
                .context("cannot start an engine's thread")?;
            engines.push(engine);
        }
        let ended = protocol::answer(socket, |request, reply| function.handle(request, reply));
        drop(function);
        // The scope would wait only for the closures, and leave the threads to exit later.
        for engine in engines {
            engine.join().unwrap_or_else(|panic| resume_unwind(panic));
        }
        ended.context("lost the vfio-user connection")
    })
}

struct Function<'a> {
    chip: &'a Chip,
    host: &'a Process,
    local_file: Option<BorrowedFd<'a>>,
    config: Config,
    files: Files,
}

impl Drop for Function<'_> {
    fn drop(&mut self) {
        self.chip.stop(self.host);
    }
}

fn parse<T: FromBytes>(body: &[u8]) -> Result<(T, &[u8])> {
    T::read_from_prefix(body).map_err(|_| Errno::INVAL)
}

fn put(reply: &mut Vec<u8>, value: impl IntoBytes + Immutable) {
    reply.extend_from_slice(value.as_bytes());
}

/// Answers the client's version, and those of the capabilities that it proposes which the device has.
fn negotiate(body: &[u8], reply: &mut Vec<u8>) -> Result<()> {
    let (client, text) = parse::<Version>(body)?;
    if client.major != 0 {
        return Err(Errno::NOTSUP);
    }
    let offer: Value = match text {
        [] | [0] => Value::Null,
        [text @ .., 0] => serde_json::from_slice(text).map_err(|_| Errno::INVAL)?,
        _ => return Err(Errno::INVAL),
    };
    let mut agreed = json!({});
    // QEMU refuses a server whose limit on maps is above its own, though it sends more than that.
    for (name, limit) in [
        ("max_msg_fds", MAX_FDS),
        ("max_data_xfer_size", MAX_TRANSFER),
        ("max_dma_maps", MAX_MAPS),
    ] {
        if let Some(proposed) = offer["capabilities"].get(name) {
            agreed[name] = proposed
                .as_u64()
                .ok_or(Errno::INVAL)?
                .min(limit as u64)
                .into();
        }
    }
    put(reply, Version::default());
    reply.extend(format!("{}\0", json!({ "capabilities": agreed })).bytes());
    Ok(())
}

impl<'a> Function<'a> {
    /// Fills `reply`, and returns the descriptor that goes with it.
    fn handle(
        &mut self,
        request: Message<'_>,
        reply: &mut Vec<u8>,
    ) -> Result<Option<BorrowedFd<'a>>> {
        let Message { header, body, fds } = request;
        let fd = fds.into_iter().next();
        match header.command {
            command::VERSION => negotiate(body, reply)?,
            command::DMA_MAP => self.map(parse(body)?.0, fd)?,
            command::DMA_UNMAP => put(reply, self.unmap(parse(body)?.0)?),
            command::DEVICE_INFO => put(
                reply,
                DeviceInfo {
                    argsz: size_of::<DeviceInfo>() as u32,
                    flags: DeviceInfo::PCI | DeviceInfo::RESET,
                    regions: region::COUNT,
                    irqs: IrqInfo::KINDS,
                },
            ),
            command::REGION_INFO => return self.region_info(parse(body)?.0, reply),
            command::IRQ_INFO => put(reply, Self::irq_info(parse(body)?.0)?),
            command::SET_IRQS => {
                parse(body).and_then(|(request, data)| self.set_irqs(request, data, fd))?
            }
            command::REGION_READ => self.read(parse(body)?.0, reply)?,
            command::REGION_WRITE => {
                let (access, data) = parse(body)?;
                self.write(access, data)?;
                put(reply, access);
            }
            command::RESET => {
                self.config.reset();
                self.configured(Effect::LosesState);
            }
            _ => return Err(Errno::NOTSUP),
        }
        Ok(None)
    }

    fn map(&mut self, request: DmaMap, file: Option<OwnedFd>) -> Result<()> {
        let end = request
            .address
            .checked_add(request.size)
            .ok_or(Errno::INVAL)?;
        let file_end = request
            .offset
            .checked_add(request.size)
            .ok_or(Errno::INVAL)?;
        if request.size == 0 {
            return Err(Errno::INVAL);
        }
        let writable = request.flags & DmaMap::WRITE != 0;
        let file = match (request.flags & !(DmaMap::READ | DmaMap::WRITE), file) {
            (0 | DmaMap::MMAP, Some(file)) => {
                Some(self.files.get(file.as_fd(), file_end, writable)?)
            }
            // QEMU maps its ROMs like this and stops if that fails. They stay out of reach.
            (0, None) => None,
            (DmaMap::FILE_IO, Some(_)) => return Err(Errno::NOTSUP),
            _ => return Err(Errno::INVAL),
        };
        self.host.bus_mut().maps.insert(Map {
            addresses: request.address..end,
            file,
            offset: request.offset,
            readable: request.flags & DmaMap::READ != 0,
            writable,
        })
    }

    /// Takes any range. The specification asks for exactly that of a map, but behind an IOMMU QEMU
    /// also sends ranges that hold several maps, or none.
    fn unmap(&mut self, request: DmaUnmap) -> Result<DmaUnmap> {
        let addresses = match request.flags {
            0 => request.address..request.address.saturating_add(request.size),
            DmaUnmap::ALL => 0..u64::MAX,
            _ => return Err(Errno::INVAL),
        };
        self.host.bus_mut().maps.remove(addresses);
        Ok(request)
    }

    fn region_size(&self, index: u32) -> Result<u64> {
        match index {
            region::REGISTERS => Ok(regs::SIZE as u64),
            region::LOCAL => Ok(self.host.local().map_or(0, Shared::len) as u64),
            region::CONFIG => Ok(config::SIZE as u64),
            unused if unused < region::COUNT => Ok(0),
            _ => Err(Errno::INVAL),
        }
    }

    fn region_info(
        &mut self,
        request: RegionInfo,
        reply: &mut Vec<u8>,
    ) -> Result<Option<BorrowedFd<'a>>> {
        let size = self.region_size(request.index)?;
        let file = self.local_file.filter(|_| request.index == region::LOCAL);
        put(
            reply,
            RegionInfo {
                argsz: size_of::<RegionInfo>() as u32,
                flags: match (size, file) {
                    (0, _) => 0,
                    (_, None) => RegionInfo::READ_WRITE,
                    (_, Some(_)) => RegionInfo::READ_WRITE | RegionInfo::MMAP,
                },
                index: request.index,
                size,
                ..RegionInfo::default()
            },
        );
        Ok(file)
    }

    fn irq_info(request: IrqInfo) -> Result<IrqInfo> {
        if request.index >= IrqInfo::KINDS {
            return Err(Errno::INVAL);
        }
        Ok(IrqInfo {
            argsz: size_of::<IrqInfo>() as u32,
            flags: IrqInfo::EVENTFD,
            index: request.index,
            count: u32::from(request.index == IrqInfo::MSI),
        })
    }

    fn set_irqs(&mut self, request: SetIrqs, data: &[u8], eventfd: Option<OwnedFd>) -> Result<()> {
        match (request.index, request.flags, request.start, request.count) {
            (IrqInfo::MSI, SetIrqs::ASSIGN, 0, 1) => self.host.bus_mut().vector = eventfd,
            (IrqInfo::MSI, SetIrqs::TRIGGER, 0, 0) => self.host.bus_mut().vector = None,
            (..IrqInfo::KINDS, SetIrqs::TRIGGER, 0, 0) => {}
            (IrqInfo::MSI, SetIrqs::TRIGGER, 0, 1) => self.host.interrupt(),
            (IrqInfo::MSI, SetIrqs::TRIGGER_IF, 0, 1) => {
                if parse::<u8>(data)?.0 != 0 {
                    self.host.interrupt();
                }
            }
            _ => return Err(Errno::INVAL),
        }
        Ok(())
    }

    /// Checks that `access` is inside its region.
    fn check(&self, access: RegionAccess) -> Result<()> {
        let room = self.region_size(access.region)?.checked_sub(access.offset);
        if access.count as usize > MAX_TRANSFER || room < Some(access.count.into()) {
            return Err(Errno::INVAL);
        }
        Ok(())
    }

    /// The register that `access` covers exactly. Any other access reads ones and writes nothing.
    fn register(&self, access: RegionAccess) -> Option<usize> {
        let whole = access.count == 4 && access.offset.is_multiple_of(4);
        (access.region == region::REGISTERS && whole && self.config.decodes_memory())
            .then_some(access.offset as usize)
    }

    fn local(&self, access: RegionAccess) -> Option<&'a Shared> {
        let reaches = access.region == region::LOCAL && self.config.decodes_memory();
        self.host.local().filter(|_| reaches)
    }

    fn read(&mut self, access: RegionAccess, reply: &mut Vec<u8>) -> Result<()> {
        self.check(access)?;
        put(reply, access);
        if let Some(offset) = self.register(access) {
            put(reply, self.chip.read(self.host, offset).to_le_bytes());
            return Ok(());
        }
        let local = self.local(access);
        reply.resize(size_of::<RegionAccess>() + access.count as usize, 0xff);
        let data = &mut reply[size_of::<RegionAccess>()..];
        if access.region == region::CONFIG {
            self.config.read(access.offset as usize, data);
        } else if let Some(local) = local {
            local.read(access.offset, data).ok_or(Errno::INVAL)?;
        }
        Ok(())
    }

    fn write(&mut self, access: RegionAccess, data: &[u8]) -> Result<()> {
        if data.len() != access.count as usize {
            return Err(Errno::INVAL);
        }
        self.check(access)?;
        if let Some(offset) = self.register(access) {
            self.chip
                .write(self.host, offset, u32::from_le_bytes(parse(data)?.0));
        } else if access.region == region::CONFIG {
            let effect = self.config.write(access.offset as usize, data);
            self.configured(effect);
        } else if let Some(local) = self.local(access) {
            local.write(access.offset, data).ok_or(Errno::INVAL)?;
        }
        Ok(())
    }

    /// Makes the chip follow a change of the configuration space.
    fn configured(&mut self, effect: Effect) {
        self.host.bus_mut().master = self.config.is_bus_master();
        if effect == Effect::LosesState {
            self.chip.power_off(self.host);
        }
    }
}
