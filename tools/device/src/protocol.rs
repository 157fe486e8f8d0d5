// SPDX-License-Identifier: MIT

//! The vfio-user messages that the device uses, and their framing on a Unix socket.
//!
//! The specification is `docs/interop/vfio-user.rst` in QEMU. Fields are in host byte order.

use rustix::io::{retry_on_intr, Errno};
use rustix::net::{
    recvmsg, sendmsg, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The values of [`Header::command`].
pub mod command {
    /// Negotiates the version and limits.
    pub const VERSION: u16 = 1;
    /// Lets the device reach a range of memory.
    pub const DMA_MAP: u16 = 2;
    /// Takes a range away again.
    pub const DMA_UNMAP: u16 = 3;
    /// Asks what kind of device this is.
    pub const DEVICE_INFO: u16 = 4;
    /// Asks about a BAR or the configuration space.
    pub const REGION_INFO: u16 = 5;
    /// Asks about a kind of interrupt.
    pub const IRQ_INFO: u16 = 7;
    /// Sets or clears the eventfd of an interrupt.
    pub const SET_IRQS: u16 = 8;
    /// Reads from a region.
    pub const REGION_READ: u16 = 9;
    /// Writes to a region.
    pub const REGION_WRITE: u16 = 10;
    /// Resets the device.
    pub const RESET: u16 = 13;
}

/// The regions of a PCI function, as VFIO numbers them.
pub mod region {
    /// BAR 0: the chip's registers.
    pub const REGISTERS: u32 = 0;
    /// BAR 2: the chip's local memory.
    pub const LOCAL: u32 = 2;
    /// The configuration space.
    pub const CONFIG: u32 = 7;
    /// The number of regions.
    pub const COUNT: u32 = 9;
}

/// The most data in one read or write of a region.
pub const MAX_TRANSFER: usize = 4096;
/// The most descriptors in one message.
pub const MAX_FDS: usize = 8;
const MAX_MESSAGE: usize = 2 * MAX_TRANSFER;

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }
    )*};
}

messages! {
    /// What every message starts with.
    Header {
        /// Chosen by the client, and repeated in the reply.
        id: u16,
        /// One of [`command`].
        command: u16,
        /// The length of the message, with this header.
        size: u32,
        /// The constants of this type.
        flags: u32,
        /// The errno of a reply that has [`Header::ERROR`].
        error: u32,
    }

    /// The start of [`command::VERSION`]. Capabilities follow, as a JSON string.
    Version {
        /// Must be the same on both sides.
        major: u16,
        /// The lower one holds.
        minor: u16,
    }

    /// [`command::DMA_MAP`], which comes with the descriptor of a file.
    DmaMap {
        /// The size of this structure.
        argsz: u32,
        /// The constants of this type.
        flags: u32,
        /// Where the memory starts in the file.
        offset: u64,
        /// Its bus address.
        address: u64,
        /// Its length.
        size: u64,
    }

    /// [`command::DMA_UNMAP`], and its reply.
    DmaUnmap {
        /// The size of this structure.
        argsz: u32,
        /// The constants of this type.
        flags: u32,
        /// The first bus address.
        address: u64,
        /// The length.
        size: u64,
    }

    /// [`command::DEVICE_INFO`], and its reply.
    DeviceInfo {
        /// The size of this structure.
        argsz: u32,
        /// The constants of this type.
        flags: u32,
        /// The number of regions.
        regions: u32,
        /// The number of kinds of interrupt.
        irqs: u32,
    }

    /// [`command::REGION_INFO`], and its reply.
    RegionInfo {
        /// The size of this structure.
        argsz: u32,
        /// The constants of this type.
        flags: u32,
        /// One of [`region`].
        index: u32,
        /// Where further capabilities start, or zero.
        cap_offset: u32,
        /// The region's length.
        size: u64,
        /// Where it starts in the file that comes with the reply.
        offset: u64,
    }

    /// [`command::IRQ_INFO`], and its reply.
    IrqInfo {
        /// The size of this structure.
        argsz: u32,
        /// The constants of this type.
        flags: u32,
        /// The kind of interrupt.
        index: u32,
        /// The number of vectors.
        count: u32,
    }

    /// [`command::SET_IRQS`], which may come with eventfds.
    SetIrqs {
        /// The size of this structure.
        argsz: u32,
        /// The constants of this type.
        flags: u32,
        /// The kind of interrupt.
        index: u32,
        /// The first vector.
        start: u32,
        /// The number of vectors.
        count: u32,
    }

    /// The start of a read or a write of a region, and of its reply. The data follows.
    RegionAccess {
        /// The first byte.
        offset: u64,
        /// One of [`region`].
        region: u32,
        /// The number of bytes.
        count: u32,
    }
}

impl Header {
    /// The message answers a request.
    pub const REPLY: u32 = 0x1;
    /// The request wants no answer.
    pub const NO_REPLY: u32 = 0x10;
    /// The request failed.
    pub const ERROR: u32 = 0x20;
}

impl DmaMap {
    /// The device may read.
    pub const READ: u32 = 1;
    /// The device may write.
    pub const WRITE: u32 = 2;
}

impl DmaUnmap {
    /// Unmap everything.
    pub const ALL: u32 = 2;
}

impl DeviceInfo {
    /// The device takes [`command::RESET`].
    pub const RESET: u32 = 1;
    /// It is a PCI function.
    pub const PCI: u32 = 2;
}

impl RegionInfo {
    /// The region takes reads and writes.
    pub const READ_WRITE: u32 = 3;
    /// It can be mapped from the file that comes with the reply.
    pub const MMAP: u32 = 4;
}

impl IrqInfo {
    /// The index of MSI.
    pub const MSI: u32 = 1;
    /// The number of indices: INTx, MSI and MSI-X. QEMU warns of an error interrupt with no vector.
    pub const KINDS: u32 = 3;
    /// Vectors signal eventfds.
    pub const EVENTFD: u32 = 1;
}

impl SetIrqs {
    /// With a count of zero, turns the interrupt off.
    pub const DISABLE: u32 = 0x21;
    /// Sets the eventfds that come with the message, or clears them if none do.
    pub const ASSIGN: u32 = 0x24;
}

/// A received message.
pub struct Message<'a> {
    /// Its header.
    pub header: Header,
    /// What follows the header.
    pub body: &'a [u8],
    /// The descriptors that came with it.
    pub fds: Vec<OwnedFd>,
}

/// Cuts a socket's stream into messages, with one system call for each at most.
pub struct Receiver<'a> {
    socket: &'a UnixStream,
    buffer: Box<[u8]>,
    /// `buffer[start..end]` is received and not yet returned.
    start: usize,
    end: usize,
    /// Each with the value of `end` after it came. The kernel ends a read at the data that carries
    /// descriptors, so they belong to the message that holds the byte before that.
    fds: VecDeque<(usize, OwnedFd)>,
}

impl<'a> Receiver<'a> {
    /// Reads from `socket`.
    pub fn new(socket: &'a UnixStream) -> Self {
        Self {
            socket,
            buffer: vec![0; MAX_MESSAGE].into(),
            start: 0,
            end: 0,
            fds: VecDeque::new(),
        }
    }

    /// Waits for the next message. `None` once the peer has gone.
    pub fn receive(&mut self) -> io::Result<Option<Message<'_>>> {
        loop {
            if let Ok((header, _)) = Header::read_from_prefix(&self.buffer[self.start..self.end]) {
                let size = header.size as usize;
                if !(size_of::<Header>()..=MAX_MESSAGE).contains(&size) {
                    return Err(invalid(format!("a message claims a size of {size} bytes")));
                }
                let body = self.start + size_of::<Header>()..self.start + size;
                if body.end <= self.end {
                    self.start = body.end;
                    let count = self.fds.partition_point(|(end, _)| *end <= body.end);
                    return Ok(Some(Message {
                        header,
                        fds: self.fds.drain(..count).map(|(_, fd)| fd).collect(),
                        body: &self.buffer[body],
                    }));
                }
            }
            if !self.fill()? {
                return Ok(None);
            }
        }
    }

    /// Receives more bytes, unless the peer has gone.
    fn fill(&mut self) -> io::Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        for (end, _) in &mut self.fds {
            *end -= self.start;
        }
        self.end -= self.start;
        self.start = 0;

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut data = [IoSliceMut::new(&mut self.buffer[self.end..])];
        let flags = RecvFlags::CMSG_CLOEXEC;
        let count = match retry_on_intr(|| recvmsg(self.socket, &mut data, &mut control, flags)) {
            Ok(received) => received.bytes,
            Err(Errno::CONNRESET) => 0,
            Err(error) => return Err(error.into()),
        };
        self.end += count;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds.map(|fd| (self.end, fd)));
            }
        }
        if self.fds.len() > 2 * MAX_FDS {
            return Err(invalid("a message has too many descriptors".into()));
        }
        Ok(count > 0)
    }
}

fn invalid(what: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// Sends a message, and fills in the header's size.
pub fn send(
    socket: &UnixStream,
    mut header: Header,
    body: &[u8],
    fd: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    header.size = (size_of::<Header>() + body.len()) as u32;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if fd.is_some() {
        control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
    }
    let mut data = &mut [IoSlice::new(header.as_bytes()), IoSlice::new(body)][..];
    while !data.is_empty() {
        let sent = retry_on_intr(|| sendmsg(socket, data, &mut control, SendFlags::NOSIGNAL))?;
        IoSlice::advance_slices(&mut data, sent);
        control.clear();
    }
    Ok(())
}
