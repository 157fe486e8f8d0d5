// SPDX-License-Identifier: MIT

//! The vfio-user messages that the device uses, and their framing on a Unix socket.
//!
//! The specification is `docs/interop/vfio-user.rst` in QEMU. Fields are in host byte order.

use rustix::io::{retry_on_intr, Errno};
use rustix::net::{
    recv, recvmsg, sendmsg, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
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

/// The most data in one read or write of a region: what a client assumes unless it is told.
pub const MAX_TRANSFER: usize = 1 << 20;
/// The most descriptors in one message.
pub const MAX_FDS: usize = 8;
const MAX_MESSAGE: usize = size_of::<Header>() + size_of::<RegionAccess>() + MAX_TRANSFER;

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
    /// The bits that hold the type of the message, which is zero for a request.
    pub const TYPE: u32 = 0xf;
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
    /// The device is to map the file, as it also does if no mode of access is given.
    pub const MMAP: u32 = 4;
    /// The device is to use `pread` and `pwrite` on the file.
    pub const FILE_IO: u32 = 8;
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
    /// Raises the interrupt. With a count of zero, turns it off instead.
    pub const TRIGGER: u32 = 0x21;
    /// Raises the interrupt if the byte that follows is not zero.
    pub const TRIGGER_IF: u32 = 0x22;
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

/// Cuts a socket's stream into messages.
///
/// A message that arrived whole stays in the socket until the next is asked for. So if the process
/// dies before it has replied, another holder of the socket finds the request, and can answer it.
pub struct Receiver<'a> {
    socket: &'a UnixStream,
    buffer: Vec<u8>,
    /// How many bytes at the head of the socket have been used already.
    used: usize,
}

impl<'a> Receiver<'a> {
    /// Reads from `socket`.
    pub fn new(socket: &'a UnixStream) -> Self {
        Self {
            socket,
            // Room for all of QEMU's messages. A longer one makes it grow.
            buffer: vec![0; 512],
            used: 0,
        }
    }

    /// Waits for the next message. `None` once the peer has gone.
    pub fn receive(&mut self) -> io::Result<Option<Message<'_>>> {
        let (mut filled, mut fds) = (0, Vec::new());
        loop {
            self.discard_used()?;
            let (count, arrived) = self.peek(filled)?;
            if count == 0 {
                return Ok(None);
            }
            let end = filled + count;
            let header = Header::read_from_prefix(&self.buffer[..end]).ok();
            let size = header.map_or(size_of::<Header>(), |(header, _)| header.size as usize);
            if !(size_of::<Header>()..=MAX_MESSAGE).contains(&size) {
                return Err(invalid(format!("a message claims a size of {size} bytes")));
            }
            // The kernel ends a read at the data that carries descriptors, so they belong to the
            // message that holds its last byte.
            if end <= size {
                fds.extend(arrived);
            }
            if fds.len() > MAX_FDS {
                return Err(invalid("a message has too many descriptors".into()));
            }
            self.used = end.min(size) - filled;
            if let Some((header, _)) = header.filter(|_| size <= end) {
                let body = &self.buffer[size_of::<Header>()..size];
                return Ok(Some(Message { header, body, fds }));
            }
            filled = end;
            self.buffer.resize(size.max(self.buffer.len()), 0);
        }
    }

    /// Waits for bytes, and copies them into the buffer from `start` on. None come if the peer has gone.
    fn peek(&mut self, start: usize) -> io::Result<(usize, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut data = [IoSliceMut::new(&mut self.buffer[start..])];
        let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
        let count = match retry_on_intr(|| recvmsg(self.socket, &mut data, &mut control, flags)) {
            Ok(received) => received.bytes,
            Err(Errno::CONNRESET) => 0,
            Err(error) => return Err(error.into()),
        };
        let mut arrived = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                arrived.extend(fds);
            }
        }
        Ok((count, arrived))
    }

    fn discard_used(&mut self) -> io::Result<()> {
        let mut bin = [0; 512];
        while self.used > 0 {
            let part = self.used.min(bin.len());
            match retry_on_intr(|| recv(self.socket, &mut bin[..part], RecvFlags::empty())) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok((count, _)) => self.used -= count,
                // The peer has gone. That is reported once, and what it sent can still be read.
                Err(Errno::CONNRESET) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

impl Drop for Receiver<'_> {
    fn drop(&mut self) {
        // If the socket is broken, its next reader finds that out.
        let _ = self.discard_used();
    }
}

/// Replies to each request until the client goes. `handle` fills in the body of the reply, and
/// returns the descriptor that goes with it.
pub(crate) fn answer<'fd>(
    socket: &UnixStream,
    mut handle: impl FnMut(Message<'_>, &mut Vec<u8>) -> Result<Option<BorrowedFd<'fd>>, Errno>,
) -> io::Result<()> {
    let (mut receiver, mut reply) = (Receiver::new(socket), Vec::new());
    while let Some(request) = receiver.receive()? {
        let mut header = request.header;
        if header.flags & Header::TYPE != 0 {
            return Err(invalid(
                "the client sent a message that is no request".into(),
            ));
        }
        reply.clear();
        let result = handle(request, &mut reply);
        if header.flags & Header::NO_REPLY != 0 {
            continue;
        }
        let sent = match result {
            Ok(fd) => {
                (header.flags, header.error) = (Header::REPLY, 0);
                send(socket, header, &reply, fd)
            }
            Err(errno) => {
                header.flags = Header::REPLY | Header::ERROR;
                header.error = errno.raw_os_error() as u32;
                send(socket, header, &[], None)
            }
        };
        match sent {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            sent => sent?,
        }
    }
    Ok(())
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
