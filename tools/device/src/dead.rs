// SPDX-License-Identifier: MIT

//! Takes over the connection of a device process that has died, and answers as a dead function.
//!
//! QEMU does not survive the end of the connection. It never wakes a processor that waits for a
//! reply, and it aborts when a DMA map fails. So whoever starts the device keeps the connection open.

use crate::protocol::{self, command, Message, RegionAccess, MAX_TRANSFER};
use anyhow::Context;
use rustix::io::Errno;
use std::os::unix::net::UnixStream;
use zerocopy::FromBytes;

/// Answers the client on `socket` until it goes. Reads give all ones, and the rest has no effect.
pub fn serve_dead(socket: &UnixStream) -> anyhow::Result<()> {
    let mut first = true;
    protocol::answer(socket, |request, reply| {
        // The last server may have answered the first request, and died before it took it off the
        // socket. QEMU skips the header of a second reply, but would take a body for a new message.
        let may_have_body = !std::mem::take(&mut first);
        let Message { header, body, .. } = request;
        match header.command {
            command::DMA_MAP | command::SET_IRQS | command::RESET => {}
            command::DMA_UNMAP if may_have_body => reply.extend(body),
            command::DMA_UNMAP => {}
            command::REGION_READ | command::REGION_WRITE if may_have_body => {
                let (access, _) = RegionAccess::read_from_prefix(body).map_err(|_| Errno::INVAL)?;
                if access.count as usize > MAX_TRANSFER {
                    return Err(Errno::INVAL);
                }
                reply.extend(&body[..size_of::<RegionAccess>()]);
                if header.command == command::REGION_READ {
                    reply.resize(reply.len() + access.count as usize, 0xff);
                }
            }
            _ => return Err(Errno::NODEV),
        }
        Ok(None)
    })
    .context("lost the vfio-user connection")
}
