// SPDX-License-Identifier: MIT

//! What the launcher and the guest say to each other, over three serial ports.
//!
//! A frame is its kind in one byte, its length in four, and that many bytes.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::termios::Winsize;

/// The port that carries the command, its streams and its status.
pub(crate) const COMMAND_PORT: &str = "vnpu.command";
/// The port that carries `vnpu vm-control`'s requests.
pub(crate) const CONTROL_PORT: &str = "vnpu.control";
/// The port on which the host compiles OpenCL C for the guest.
pub(crate) const COMPILER_PORT: &str = "vnpu.compiler";
/// All the ports, in the order of User-Mode Linux's serial lines.
pub(crate) const PORTS: [&str; 3] = [COMMAND_PORT, CONTROL_PORT, COMPILER_PORT];
/// Init writes this to the kernel's log where the boot ends and the module's story begins.
pub(crate) const BOOTED: &str = "vnpu-init: booted";
/// Init's last words in the kernel's log. Once they arrive, so has every earlier line.
pub(crate) const LOG_END: &str = "vnpu-init: finished";

/// The most that one frame of a stream holds.
pub(crate) const CHUNK: usize = 64 << 10;
/// Above the size of any argument or compiled program, so that only a broken peer reaches it.
pub(crate) const LIMIT: usize = 64 << 20;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a frame means.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Kind { $($(#[$doc])* $name,)* }

        const KINDS: &[Kind] = &[$(Kind::$name,)*];
    };
}

kinds! {
    /// To the host: init runs, and waits for the command.
    Hello,
    /// To the guest: one `NAME=VALUE` of the command's environment.
    Variable,
    /// To the guest: one word of the command.
    Argument,
    /// To the guest: the terminal's size. Before `Start` it asks for a terminal.
    Window,
    /// To the guest: the command is complete; its directory.
    Start,
    /// To the host: the module is loaded and the command starts.
    Started,
    /// To the host: send one `Input`. Input that nobody reads thus never blocks the port.
    WantInput,
    /// To the guest: standard input, or its end if empty.
    Input,
    /// To the host: standard output.
    Output,
    /// To the host: standard error.
    Error,
    /// To the guest: send the command the signal with this number.
    Signal,
    /// To the guest: have the kernel log the tasks that are blocked.
    ShowBlocked,
    /// To the guest: kill the command, and save its files without waiting for it to end.
    Stop,
    /// To the host: init has heard that.
    Stopping,
    /// To the host: the command ended with this status, and all its output has been sent.
    Exited,
    /// To the host: the command's files are on the host, but for those that these lines tell of.
    Saved,
    /// To the host: the checks after the command have passed.
    Finished,
    /// Either way: why the run, or a control request, has failed.
    Failed,
    /// To the host: remove the PCI device with this index.
    Unplug,
    /// To the host: add it again, with a new process.
    Plug,
    /// To the host: kill its process.
    Kill,
    /// To the host: replace every PCI device by one with these settings, separated by spaces.
    Replace,
    /// To the guest: the control request is done.
    Done,
    /// Either way: a request to the compiler, or its answer.
    Compile,
}

/// One message.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) kind: Kind,
    pub(crate) data: Vec<u8>,
}

impl Frame {
    /// Reads the next frame.
    pub(crate) fn read(mut port: impl Read) -> io::Result<Self> {
        let mut header = [0; 5];
        port.read_exact(&mut header)?;
        let [kind, length @ ..] = header;
        let length = u32::from_le_bytes(length) as usize;
        let (Some(&kind), ..=LIMIT) = (KINDS.get(usize::from(kind)), length) else {
            return Err(io::Error::new(ErrorKind::InvalidData, "malformed frame"));
        };
        let mut data = vec![0; length];
        port.read_exact(&mut data)?;
        Ok(Self { kind, data })
    }

    /// The data as text.
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.data).into_owned()
    }

    /// The size that a `Window` frame holds.
    pub(crate) fn window(&self) -> Option<Winsize> {
        let [row_low, row_high, column_low, column_high] = self.data[..] else {
            return None;
        };
        Some(Winsize {
            ws_row: u16::from_le_bytes([row_low, row_high]),
            ws_col: u16::from_le_bytes([column_low, column_high]),
            ws_xpixel: 0,
            ws_ypixel: 0,
        })
    }
}

/// The writing side of a port, which threads share.
#[derive(Clone)]
pub(crate) struct Sender(Arc<Mutex<dyn Write + Send>>);

impl Sender {
    pub(crate) fn new(port: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(port)))
    }

    /// Writes one frame, whole.
    pub(crate) fn send(&self, kind: Kind, data: &[u8]) -> io::Result<()> {
        if data.len() > LIMIT {
            return Err(io::Error::new(ErrorKind::InvalidInput, "frame too long"));
        }
        let frame = [&[kind as u8], &(data.len() as u32).to_le_bytes()[..], data].concat();
        let mut port = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        port.write_all(&frame)
    }

    /// Writes a `Window` frame.
    pub(crate) fn send_window(&self, size: Winsize) -> io::Result<()> {
        let data = [size.ws_row.to_le_bytes(), size.ws_col.to_le_bytes()].concat();
        self.send(Kind::Window, &data)
    }
}

/// Reads what is there, up to a buffer's worth. An error counts as the end of the stream, which is
/// how a terminal reports a hang-up.
pub(crate) fn read_some(mut stream: impl Read, buffer: &mut [u8]) -> &[u8] {
    loop {
        match stream.read(buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return &buffer[..result.unwrap_or(0)],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn every_kind_arrives_as_sent() {
        let (near, far) = UnixStream::pair().unwrap();
        let sender = Sender::new(near);
        for (length, &kind) in KINDS.iter().enumerate() {
            let data = vec![0xff; length];
            sender.send(kind, &data).unwrap();
            assert_eq!(Frame::read(&far).unwrap(), Frame { kind, data });
        }
    }

    #[test]
    fn unknown_kinds_and_huge_lengths_are_refused() {
        for header in [[200, 0, 0, 0, 0], [0, 0xff, 0xff, 0xff, 0xff]] {
            let error = Frame::read(&header[..]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData);
        }
    }
}
