// SPDX-License-Identifier: MIT

//! The language's rules for one access: whether it is atomic, and what it orders.

use vnpu_ptx::notes::{Scope, Strength};

use crate::access::SHARED;
use crate::cell::Cell;
use crate::history::{Stamp, Visit};
use crate::objects::Area;
use crate::order::{Domain, Order};
use crate::Action;

/// What an access writes.
#[derive(Clone, Copy)]
pub struct Change {
    /// Whether the value is a constant, or an argument of the kernel.
    pub is_constant: bool,
    /// Whether it is the value that was there.
    pub is_void: bool,
}

/// Adds the access to `cell` to the cell's history, and follows the ordering that it brings about.
/// Returns an earlier access that it races with.
#[inline]
pub fn follow(cell: &mut Cell<'_>, change: Option<Change>, order: &mut Order) -> Option<Stamp> {
    let (note, deed) = (cell.site.note, cell.target.deed);
    let (domain, generic, reach) = match cell.target.area {
        Area::Global => (Domain::Global, cell.target.address, note.scope),
        Area::Shared => (Domain::Shared, SHARED + cell.target.address, Scope::Block),
        Area::Private | Area::Parameters => return None,
    };
    let is_atomic = match note.strength {
        Strength::Plain => false,
        Strength::Atomic => true,
        // CUDA programs use `volatile` both for flags and for data, and expect it to need no fence
        // before it. A write is taken for a flag's if it stores a constant or follows a fence.
        Strength::Volatile => {
            order.acquire(deed.thread, Scope::Device);
            change.is_none_or(|change| change.is_constant || order.has_fenced(deed.thread))
        }
    };
    let flag = |is_set: bool, flag: u32| u32::from(is_set) * flag;
    let visit = Visit {
        stamp: Stamp {
            thread: order.number(deed.thread),
            time: order.now(),
            what: deed.pc
                | flag(change.is_some(), Stamp::WRITES)
                | flag(is_atomic, Stamp::ATOMIC)
                | flag(is_atomic && note.scope == Scope::Device, Stamp::WIDE),
        },
        thread: deed.thread,
        domain,
        is_redundant: change.is_some_and(|change| change.is_constant && change.is_void),
    };
    let place = [cell.offset, cell.site.bytes(), cell.region.data.len()];
    let race = cell.region.history.add(&visit, place, order);

    if note.strength != Strength::Plain {
        if deed.action != Action::Write {
            order.observe(deed.thread, generic, reach);
        }
        if note.acquires {
            order.acquire(deed.thread, note.scope);
        }
        if change.is_some() {
            if note.releases {
                order.release(deed.thread, note.scope);
            }
            order.publish(deed.thread, generic, reach);
        }
    }
    race
}
