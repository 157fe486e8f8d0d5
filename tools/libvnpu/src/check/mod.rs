// SPDX-License-Identifier: MIT

//! libvnpu's part in `vnpu check`, and what a runtime can tell the checker.
//!
//! While the checker is on, each VM keeps a [`Ledger`] of its buffers, and each launch is rehearsed
//! on the CPU as it is submitted. The crate `vnpu_check` does that. While it is off, nothing here has
//! any effect.

mod allocation;
mod reader;
mod script;

use std::path::PathBuf;
use std::sync::LazyLock;

use vnpu_check::journal::{self, Record, CHECKS_VARIABLE, FILE_VARIABLE};
use vnpu_check::{Checks, Ledger};

pub use allocation::Allocation;
pub(crate) use allocation::Entry;
pub(crate) use reader::Stage;
pub(crate) use script::{Launched, Script};
pub use vnpu_check::View;

use crate::{Buffer, CommandList};

struct Settings {
    journal: PathBuf,
    checks: Checks,
}

static SETTINGS: LazyLock<Option<Settings>> = LazyLock::new(|| {
    let journal = std::env::var_os(FILE_VARIABLE).filter(|it| !it.is_empty())?;
    let checks = std::env::var(CHECKS_VARIABLE).map_or(Ok(Checks::default()), |it| it.parse());
    let checks = checks.inspect_err(|error| eprintln!("libvnpu: {CHECKS_VARIABLE}: {error}"));
    Some(Settings {
        journal: journal.into(),
        checks: checks.unwrap_or_default(),
    })
});

/// Whether the process runs under `vnpu check`.
pub fn is_on() -> bool {
    SETTINGS.is_some()
}

/// The ledger of a new VM.
pub(crate) fn ledger() -> Option<Ledger> {
    is_on().then(Ledger::default)
}

fn checks() -> Checks {
    SETTINGS.as_ref().map(|it| it.checks).unwrap_or_default()
}

fn write(record: Record) {
    let Some(Settings { journal, .. }) = &*SETTINGS else {
        return;
    };
    if let Err(error) = journal::append(journal, [record]) {
        let path = journal.display();
        eprintln!("libvnpu: cannot write the checker's findings to {path}: {error}");
    }
}

/// Says that the CPU is about to write `size` bytes at `offset` through [`Buffer::as_ptr`].
pub fn initialise(buffer: &Buffer, offset: usize, size: usize) {
    if let Some(ledger) = &buffer.space().ledger {
        ledger.define(buffer.address() + offset as u64, size as u64);
    }
}

/// Says that `buffer` is a leak if a clone of it is left when the process ends.
pub fn expect_release(buffer: &Buffer) {
    if let Some(entry) = buffer.entry() {
        entry
            .allocation
            .get_or_init(|| Allocation::initialised(buffer));
    }
}

/// Says what the pointer arguments of the launch in `list` let its kernel do. Without this, each
/// gives the whole of the buffer that it points into.
pub fn restrict(list: &CommandList, views: &[View]) {
    if let Some(script) = list.script() {
        script.restrict(views);
    }
}
