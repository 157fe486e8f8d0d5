// SPDX-License-Identifier: MIT

//! What is known of a job that failed: its cause and command, and a launch's thread and line.

use std::fmt;

use vnpu_hw::isa::Trap;
use vnpu_ptx::SourceLine;

use crate::command::{Command, Launch};
use crate::module::Origin;
use crate::{sys, Cause, CommandList};

/// The first job that failed on a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// Why it failed.
    pub cause: Cause,
    /// Whether the job itself was to blame.
    pub guilty: bool,
    /// Its sequence number.
    pub seqno: u64,
    /// The device address of the access that failed, or zero.
    pub address: u64,
    /// The command at which it failed, if that is known and valid.
    pub command: Option<Command>,
    /// The position among those that were recorded of that command, or of the one that it is part of.
    pub index: Option<usize>,
    /// If that command is a launch from a [`Module`](crate::Module), the kernel's name in the source.
    pub kernel: Option<String>,
    /// The thread that made the launch fail, if one did.
    pub site: Option<Site>,
}

/// Where a launch failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The block's place in the grid.
    pub block: [u32; 3],
    /// The thread's place in its block.
    pub thread: [u32; 3],
    /// The instruction's number, as `vnpu disasm` shows it.
    pub instruction: u32,
    /// The instruction's line, if the bundle has lines.
    pub source: Option<SourceLine>,
}

impl Site {
    fn new(site: &sys::drm_vnpu_context_site, launch: &Launch, origin: Option<&Origin>) -> Self {
        let [width, height, _] = launch.block.map(|size| size.max(1));
        let row = site.thread / width;
        Self {
            block: site.block,
            thread: [site.thread % width, row % height, row / height],
            instruction: site.instruction,
            source: origin.and_then(|origin| {
                let place = origin.kernel.places.get(site.instruction as usize)?;
                origin.module.bundle().source_line(*place)
            }),
        }
    }
}

impl Failure {
    /// Describes what the driver says of job `seqno`, whose failed command is in `list`.
    pub(crate) fn new(
        status: &sys::drm_vnpu_context_query,
        site: Option<sys::drm_vnpu_context_site>,
        seqno: u64,
        list: Option<&CommandList>,
    ) -> Self {
        let mut failure = Self {
            cause: Cause::decode(status.cause),
            guilty: status.state == sys::DRM_VNPU_CONTEXT_GUILTY,
            seqno,
            address: status.address,
            command: list.and_then(|list| list.command_at(status.command)),
            index: list.and_then(|list| list.index_at(status.command)),
            kernel: None,
            site: None,
        };
        if let Some(Command::Launch(launch)) = &failure.command {
            let origin = list.and_then(CommandList::origin);
            failure.kernel = origin.map(|origin| origin.kernel.plain_name().into());
            failure.site = site.map(|site| Site::new(&site, launch, origin));
        }
        failure
    }

    /// What the kernel did, if the cause is [`Cause::BadKernel`]. A bad address in global or local
    /// memory is no trap, and has a cause of its own.
    pub fn trap(&self) -> Option<Trap> {
        (self.cause == Cause::BadKernel).then(|| Trap::from_address(self.address).0)
    }
}

/// `text` with each control character as a space, so that a terminal shows it and does not obey it.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([a, b, c], [x, y, z]) = (self.block, self.thread);
        write!(f, "block ({a},{b},{c}), thread ({x},{y},{z})")?;
        let Some(source) = &self.source else {
            return Ok(());
        };
        write!(f, ", at {}", printable(&source.to_string()))?;
        match source.text.as_str() {
            "" => Ok(()),
            text => write!(f, ": {:.200}", printable(text)),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {} failed: {}", self.seqno, self.cause)?;
        if let (Some(trap), Some(Command::Launch(launch))) = (self.trap(), &self.command) {
            let index = Trap::from_address(self.address).1.wrapping_sub(launch.code) / 8;
            write!(f, " ({} at instruction {index})", trap.name())?;
        } else if self.address != 0 {
            write!(f, " ({:#x})", self.address)?;
        }
        match (&self.kernel, &self.command) {
            (Some(kernel), _) => write!(f, ", in kernel {}", printable(kernel))?,
            (None, Some(command)) => write!(f, ", in {command}")?,
            (None, None) => {}
        }
        self.site.iter().try_for_each(|site| write!(f, ", {site}"))
    }
}
