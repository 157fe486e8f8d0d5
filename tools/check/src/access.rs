// SPDX-License-Identifier: MIT

//! Does and checks the loads, stores and atomic updates of a rehearsal.
//!
//! An access that is reported as out of bounds, misaligned or freed is left out, and reads as zero.

use vnpu_hw::isa::{Operand, SHARED_WINDOW};
use vnpu_hw::warp::{members, wide};
use vnpu_ptx::notes::{Storage, Strength};

use crate::cell::Cell;
use crate::engine::Turn;
use crate::history::Stamp;
use crate::memory::Memory;
use crate::objects::{Area, Bounds, Key, Objects, Tag};
use crate::races::{self, Change};
use crate::registers::{Origin, Registers, Rows, Shadow};
use crate::rehearsal::Block;
use crate::report::{Deed, Particulars};
use crate::site::Site;
use crate::spin::Watchdog;
use crate::{variables, Action, Check, Job, Kind, Ledger};

/// Where the areas other than global memory are among generic addresses. No VM has these addresses.
pub const SHARED: u64 = (SHARED_WINDOW as u64) << 32;
pub const PRIVATE: u64 = 2 * SHARED;
pub const PARAMETERS: u64 = 3 * SHARED;

/// One thread's access, once it is known to be within its object.
#[derive(Clone, Copy)]
pub struct Target {
    pub deed: Deed,
    pub lane: usize,
    pub area: Area,
    /// Within the area.
    pub address: u64,
    pub object: Tag,
}

impl Target {
    /// The origin of the undefined bits that it reads.
    pub fn origin(&self) -> Origin {
        Origin {
            by: Some((self.deed.pc, self.deed.thread as u16)),
            bytes: self.deed.bytes as u8,
            object: self.object,
            address: self.address,
            ..Origin::default()
        }
    }
}

pub struct Accesses<'a> {
    job: &'a Job<'a>,
    ledger: &'a Ledger,
    sites: Vec<Option<Site>>,
    pub memory: Memory<'a>,
    pub objects: Objects,
    pub watchdog: Watchdog,
    /// By [`Area`], the object of an address there that has no tag. Global memory has many.
    whole: [Tag; 4],
}

impl<'a> Accesses<'a> {
    pub fn new(
        job: &'a Job<'a>,
        ledger: &'a Ledger,
        mut memory: Memory<'a>,
        registers: &mut Registers,
    ) -> Self {
        let mut objects = Objects::new();
        for (offset, bounds) in variables::arguments(job, ledger) {
            let tag = objects.add(bounds);
            registers.tag_argument(offset / 4, tag);
            memory.parameters.set_tag(offset, tag);
        }
        let mut whole = [Tag::NONE; 4];
        for (area, size, name) in [
            (
                Area::Shared,
                job.launch.shared_bytes,
                "the block's shared memory",
            ),
            (
                Area::Private,
                job.kernel.local_bytes,
                "the thread's private memory",
            ),
            (
                Area::Parameters,
                job.bank.len() as u32,
                "the kernel's arguments",
            ),
        ] {
            whole[area as usize] = objects.add(Bounds::new(area, 0, size.into(), name));
        }
        Self {
            job,
            ledger,
            sites: Site::all(job),
            memory,
            objects,
            watchdog: Watchdog::default(),
            whole,
        }
    }

    pub fn site(&self, pc: u32) -> Option<Site> {
        self.sites[pc as usize]
    }

    fn frame(&self, thread: usize) -> u64 {
        thread as u64 * u64::from(self.job.kernel.local_bytes)
    }

    /// Tags the result of an instruction that gives the address of a variable.
    pub fn take_address(&mut self, turn: &Turn, index: u32, block: &mut Block<'_, '_>) {
        let (job, mut latest) = (self.job, None);
        let variable = &job.kernel.notes.variables[index as usize];
        for lane in members(turn.lanes) {
            let (low, frame) = (
                block.values[turn.rows[1]][lane],
                self.frame(turn.thread(lane)),
            );
            let start = match variables::area(variable) {
                Area::Global => {
                    job.launch.data + u64::from(low.wrapping_sub(job.launch.data as u32))
                }
                Area::Private => u64::from(low).wrapping_sub(frame),
                _ => low.into(),
            };
            if variable.storage == Storage::Frame {
                self.memory
                    .private
                    .forget(low as usize, variable.bytes as usize);
            }
            let make = || variables::bounds(job, variable, start);
            let tag = match latest {
                Some((other, tag)) if other == start => tag,
                _ => self.objects.intern(Key::Variable(index, start), make),
            };
            latest = Some((start, tag));
            (block.registers).set(
                turn.rows[0],
                lane,
                Shadow {
                    tag,
                    ..Shadow::default()
                },
            );
        }
    }

    /// The area that a lane accesses, and the address within it.
    #[inline]
    fn locate(&self, site: &Site, turn: &Turn, lane: usize, values: &Rows) -> (Area, u64) {
        if let Some(area) = site.area {
            let address = values[turn.rows[1]][lane].wrapping_add_signed(site.offset);
            return (area, address as i32 as u64);
        }
        let address = wide(values, turn.rows[1], lane).wrapping_add_signed(site.offset.into());
        // A wild index moves an address a long way, but not as far as the next area.
        match address.wrapping_add(SHARED / 4) / SHARED * SHARED {
            SHARED => (Area::Shared, address.wrapping_sub(SHARED)),
            PRIVATE => (
                Area::Private,
                address.wrapping_sub(PRIVATE + self.frame(turn.thread(lane))),
            ),
            PARAMETERS => (Area::Parameters, address.wrapping_sub(PARAMETERS)),
            _ => (Area::Global, address),
        }
    }

    /// The lanes of `turn` that the chip serves only when every warp has had its turn.
    pub fn lanes_that_wait(&self, site: &Site, turn: &Turn, values: &Rows) -> u32 {
        if site.area.is_some() {
            return 0;
        }
        let is_shared = |&lane: &usize| self.locate(site, turn, lane, values).0 == Area::Shared;
        let shared = members(turn.lanes).filter(is_shared);
        shared.fold(turn.lanes, |lanes, lane| lanes & !(1 << lane))
    }

    /// Does the accesses of the lanes of `turn`, in order.
    pub fn perform(&mut self, site: &Site, turn: &Turn, block: &mut Block<'_, '_>) {
        let address_words = if site.area.is_some() { 1 } else { 2 };
        let astray = block.registers.undefined_lanes(turn.rows[1], address_words);
        for lane in members(turn.lanes) {
            let deed = Deed {
                bytes: site.size.bytes(),
                ..Deed::new(site.action, turn.pc, turn.thread(lane))
            };
            let mut is_done = false;
            if astray >> lane & 1 != 0 {
                let shadow = block
                    .registers
                    .first_undefined(turn.rows[1], address_words, lane);
                let deed = Deed {
                    action: Action::Address,
                    ..deed
                };
                (block.reporter).undefined(deed, shadow.unwrap_or_default().origin, &self.objects);
            }
            if let Some(target) = self.admit(site, turn, lane, deed, block) {
                is_done = self.transfer(site, turn, &target, block).is_some();
                if !is_done {
                    block
                        .reporter
                        .report(Kind::OutOfBounds, deed, None, || Particulars {
                            detail: format!("no buffer is at the address {:#x}", target.address),
                            object: None,
                        });
                }
            }
            if !is_done && site.action != Action::Write {
                block.registers.clear(turn.rows[0], site.words(), 1 << lane);
                (turn.rows[0]..)
                    .take(site.words())
                    .for_each(|row| block.values[row][lane] = 0);
            }
        }
    }

    /// Checks one lane's access against its object. Returns it if it can be done.
    #[inline]
    fn admit(
        &mut self,
        site: &Site,
        turn: &Turn,
        lane: usize,
        deed: Deed,
        block: &mut Block<'_, '_>,
    ) -> Option<Target> {
        let (area, address) = self.locate(site, turn, lane, block.values);
        let object = match block.registers.tag(turn.rows[1], lane) {
            tag if self.objects.get(tag).is_some_and(|it| it.area == area) => tag,
            _ if area == Area::Global => self.objects.at(address, self.ledger),
            _ => self.whole[area as usize],
        };
        let bytes = u64::from(deed.bytes);
        let fault = match self.objects.get(object) {
            Some(bounds) if bounds.is_freed => Some(Kind::UseAfterFree),
            Some(bounds) if !bounds.holds(address, bytes) => Some(Kind::OutOfBounds),
            _ if address & (bytes - 1) != 0 => Some(Kind::Misaligned),
            Some(bounds) if !bounds.is_writable && site.action != Action::Read => {
                Some(Kind::ReadOnly)
            }
            Some(bounds) if !bounds.is_readable && site.action != Action::Write => {
                Some(Kind::WriteOnly)
            }
            _ => None,
        };
        if let Some(kind) = fault {
            block.reporter.report(kind, deed, None, || Particulars {
                object: self.objects.describe(object, address),
                ..Particulars::default()
            });
        }
        matches!(fault, None | Some(Kind::ReadOnly | Kind::WriteOnly)).then_some(Target {
            deed,
            lane,
            area,
            address,
            object,
        })
    }

    /// Moves one lane's value and its shadow. Returns `None` if there is no memory at the address.
    #[inline]
    fn transfer(
        &mut self,
        site: &Site,
        turn: &Turn,
        target: &Target,
        block: &mut Block<'_, '_>,
    ) -> Option<()> {
        let (deed, area, address) = (target.deed, target.area, target.address);
        let (region, offset) = self.memory.find(area, address, site.bytes(), deed.thread)?;
        let old = region.load(offset, site.bytes());
        let mut cell = Cell {
            site,
            target,
            region,
            offset,
            objects: &self.objects,
        };
        let new = match (site.action, site.atomic) {
            (Action::Write, _) => {
                Some(cell.store(turn.rows[0], self.job.kernel.notes.is_opencl, block))
            }
            (_, Some(atomic)) => cell.update(atomic, old, turn, block),
            _ => {
                cell.load(old, turn.rows[0], block);
                None
            }
        };

        let global = (area == Area::Global).then_some(address);
        match new.filter(|&new| new != old) {
            Some(_) if area == Area::Private => self.watchdog.change(),
            Some(_) => self.watchdog.publish(deed, global),
            None if global.is_some() && site.action != Action::Write => {
                let is_poll = site.note.strength != Strength::Plain;
                self.watchdog.read(target, block.reporter.block, is_poll);
            }
            None => {}
        }

        if self.job.checks.has(Check::Races) {
            let is_constant =
                site.action == Action::Write && turn.rows[0] >= Operand::UNIFORM.into();
            let change = new.map(|new| Change {
                is_constant,
                is_void: new == old,
            });
            if let Some(earlier) = races::follow(&mut cell, change, block.order) {
                self.report_race(target, earlier, block);
            }
        }
        Some(())
    }

    #[cold]
    fn report_race(&self, target: &Target, earlier: Stamp, block: &mut Block<'_, '_>) {
        let (number, threads) = (earlier.thread - 1, self.job.launch.threads());
        let other = self.site(earlier.pc()).map(|site| Deed {
            action: site.action,
            bytes: site.size.bytes(),
            pc: earlier.pc(),
            block: Some((number / threads).into()),
            thread: (number % threads) as usize,
        });
        let is_atomic = |deed: Deed| deed.action == Action::Atomic;
        let has_barrier = (block.order).is_before_a_barrier(earlier.thread, earlier.time);
        let detail = match target.area {
            _ if is_atomic(target.deed) && other.is_some_and(is_atomic) => {
                "an atomic of block scope is not atomic for other blocks"
            }
            _ if !has_barrier => "",
            Area::Global => "the barrier between them lacks CLK_GLOBAL_MEM_FENCE",
            _ => "the barrier between them lacks CLK_LOCAL_MEM_FENCE",
        };
        (block.reporter).report(Kind::Race, target.deed, other, || Particulars {
            object: self.objects.describe(target.object, target.address),
            detail: detail.into(),
        });
    }
}
