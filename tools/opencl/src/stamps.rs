// SPDX-License-Identifier: MIT

//! The times at which an engine starts and ends a command.

use libvnpu::command::Command;
use libvnpu::Stamp;

/// The places of one command's two times.
pub struct Stamps([Stamp; 2]);

impl Stamps {
    pub fn new(source: &libvnpu::Stamps) -> libvnpu::Result<Self> {
        Ok(Self([source.take()?, source.take()?]))
    }

    /// The commands that note the start and the end.
    pub fn commands(&self) -> [Command; 2] {
        self.0.each_ref().map(Stamp::command)
    }

    /// The two times, on the CPU's clock.
    pub fn read(&self) -> libvnpu::Result<[u64; 2]> {
        Ok([self.0[0].read()?, self.0[1].read()?])
    }
}

/// What goes before and after a command's own, given its [`Stamps::commands`] if it has any.
pub fn around(stamps: &Option<[Command; 2]>) -> [&[Command]; 2] {
    [0, 1].map(|end| stamps.as_ref().map_or(&[][..], |both| &both[end..=end]))
}
