// SPDX-License-Identifier: MIT

//! Runs a launch on the CPU, and hands each instruction to the part of the checker that follows it.

use vnpu_hw::isa::{Form, Trap};
use vnpu_hw::launch::Launch;
use vnpu_hw::warp::members;
use vnpu_ptx::notes::Note;
use vnpu_ptx::{Bundle, Kernel};

use crate::access::{Accesses, PRIVATE};
use crate::barriers::Barriers;
use crate::engine::{Engine, Next, Turn};
use crate::meetings::Meetings;
use crate::memory::Memory;
use crate::order::{Domain, Order};
use crate::registers::{Registers, Rows};
use crate::report::{Deed, Particulars, Reporter};
use crate::{spin, Action, Checks, Finding, Kind, Ledger};

/// How many spinning blocks are dropped, in search of one that would release them.
const MAX_STUCK_BLOCKS: usize = 64;

/// The memory that a launch is about to run on.
pub trait Device {
    /// Fills `page` from the aligned `address`. Returns false if a kernel would fault there.
    fn read(&mut self, address: u64, page: &mut [u8]) -> bool;
}

/// What a pointer argument lets the kernel do, where the buffer behind it does not tell.
#[derive(Clone, Copy, Debug)]
pub struct View {
    /// The argument's position.
    pub argument: usize,
    /// How many bytes, from the pointer on, the kernel may use.
    pub size: u64,
    /// Whether it may read them.
    pub is_readable: bool,
    /// Whether it may write them.
    pub is_writable: bool,
}

impl View {
    /// That of an argument which is this much shared memory.
    pub fn shared(argument: usize, bytes: u32) -> Self {
        Self {
            argument,
            size: bytes.into(),
            is_readable: true,
            is_writable: true,
        }
    }
}

/// A launch that is to be checked.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// The module, for its source lines.
    pub bundle: &'a Bundle,
    /// From [`Bundle::kernel_for_checking`].
    pub kernel: &'a Kernel,
    /// The descriptor. Of its addresses, only `data` is used.
    pub launch: Launch,
    /// The argument bank.
    pub bank: &'a [u8],
    /// The size of the kernel's `extern __shared__` array.
    pub dynamic_shared_bytes: u32,
    /// Of those for one argument, the last counts.
    pub views: &'a [View],
    /// What to report.
    pub checks: Checks,
}

/// How a rehearsal ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The grid ran to its end, or to a trap.
    Complete,
    /// A block waits for a later one, so the launch would never end.
    Deadlock,
    /// This block spins, and no other releases it. The CPU or another launch may yet.
    Stuck([u32; 3]),
}

/// What became of a rehearsal, besides its findings.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// How it ended.
    pub ending: Ending,
    /// The size of its copy of memory and of the shadow.
    pub shadow_bytes: usize,
}

/// The state of the running block that each kind of instruction works on.
pub(crate) struct Block<'b, 'a> {
    pub values: &'b mut Rows,
    pub registers: &'b mut Registers,
    pub order: &'b mut Order,
    pub reporter: &'b mut Reporter<'a>,
}

/// Runs `job` on a copy of the device's memory, and gives `sink` its findings. One place may come
/// several times, with counts that add up. The ledger learns what the launch will initialise.
pub fn rehearse(
    job: &Job<'_>,
    ledger: &Ledger,
    device: &mut dyn Device,
    sink: &mut dyn FnMut(Finding),
) -> Outcome {
    let Job {
        kernel,
        launch,
        bank,
        ..
    } = *job;
    let used = (launch.warps() * launch.registers) as usize;
    let sizes = [launch.shared_bytes, kernel.local_bytes, launch.threads()].map(|it| it as usize);
    let mut registers = Registers::new(used);
    let mut accesses = Accesses::new(
        job,
        ledger,
        Memory::new(device, ledger, sizes, bank),
        &mut registers,
    );
    let mut barriers = Barriers::new(&kernel.notes.instructions, launch.threads());
    let mut meetings = Meetings::new(launch.threads());
    let mut order = Order::new(launch.threads() as usize);
    let mut reporter = Reporter::new(job, sink);
    let mut engine = Engine::new(
        kernel,
        Launch {
            local: PRIVATE,
            ..launch
        },
        bank,
    );

    // The accesses that wait for the end of the round, and the blocks that were found spinning.
    let (mut waiting, mut stuck) = (Vec::new(), Vec::new());
    let (mut running, mut steps, mut advance) = (None, 0u32, false);
    while accesses.watchdog.deadlock.is_none() && stuck.len() < MAX_STUCK_BLOCKS {
        let next = engine.run(std::mem::take(&mut advance));
        let core = engine.core();
        let mut block = Block {
            values: &mut core.rows,
            registers: &mut registers,
            order: &mut order,
            reporter: &mut reporter,
        };
        let turn = match next {
            Next::Turn(turn) => turn,
            Next::Serve => {
                waiting.sort_by_key(|(_, turn): &(_, Turn)| turn.warp);
                for (site, turn) in waiting.drain(..) {
                    accesses.perform(&site, &turn, &mut block);
                }
                engine.resume();
                continue;
            }
            Next::End(Some(Trap::Barrier)) => {
                barriers.give_up(&mut block);
                break;
            }
            Next::End(_) => break,
        };
        if running != Some(core.state.block) {
            block.reporter.block += u64::from(running.replace(core.state.block).is_some());
            block.registers.start_block();
            block.order.start_block(block.reporter.block);
            accesses.memory.start_block();
            accesses.watchdog.start_block();
            barriers.start_block();
            meetings.start_block();
        }
        steps = steps.wrapping_add(1);
        if steps % spin::INTERVAL == 0 && accesses.watchdog.is_stuck(&block.values[..used]) {
            stuck.push(core.state.block);
            reporter.is_muted = true;
            waiting.clear();
            engine.abandon_block();
            continue;
        }

        barriers.catch_up(&turn, &core.state, &mut block);
        meetings.catch_up(turn.warp, core.state.warps[turn.warp].at_sync, &mut block);
        if let Some(site) = accesses.site(turn.pc) {
            let later = accesses.lanes_that_wait(&site, &turn, block.values);
            let lanes = turn.lanes & !later;
            accesses.perform(&site, &Turn { lanes, ..turn }, &mut block);
            waiting.extend((later != 0).then_some((
                site,
                Turn {
                    lanes: later,
                    ..turn
                },
            )));
            engine.disarm(&turn, later != 0);
        } else {
            let note = kernel.notes.instructions[turn.pc as usize];
            follow(
                &turn,
                note,
                &mut accesses,
                &mut barriers,
                &mut meetings,
                &mut block,
            );
        }
        advance = true;
    }

    let ending = match (accesses.watchdog.deadlock, stuck.first()) {
        (Some((wait, write)), _) => {
            reporter.is_muted = false;
            reporter.report(Kind::Deadlock, wait.deed, Some(write), || Particulars {
                object: accesses.objects.describe(wait.object, wait.address),
                detail: "a device need not start the second block until the first has ended".into(),
            });
            Ending::Deadlock
        }
        (None, Some(&block)) => Ending::Stuck(block),
        (None, None) => Ending::Complete,
    };
    reporter.finish();
    let shadow_bytes = accesses.memory.finish();
    if ending != Ending::Complete {
        ledger.define_all();
    }
    Outcome {
        ending,
        shadow_bytes,
    }
}

/// Follows an instruction that is no access, before the interpreter runs it.
#[inline]
fn follow(
    turn: &Turn,
    note: Note,
    accesses: &mut Accesses<'_>,
    barriers: &mut Barriers<'_>,
    meetings: &mut Meetings,
    block: &mut Block<'_, '_>,
) {
    let Some(opcode) = turn.instruction.opcode() else {
        return;
    };
    let mut require_defined = |action| {
        for lane in members(block.registers.undefined_lanes(turn.rows[1], 1) & turn.lanes) {
            let origin = block.registers.get(turn.rows[1], lane).origin;
            let deed = Deed::new(action, turn.pc, turn.thread(lane));
            block.reporter.undefined(deed, origin, &accesses.objects);
        }
    };
    match (note, opcode.form()) {
        (Note::Address(variable), _) => accesses.take_address(turn, variable, block),
        (Note::Fence(scope), _) => {
            for thread in members(turn.lanes).map(|lane| turn.thread(lane)) {
                block.order.acquire(thread, scope);
                block.order.release(thread, scope);
            }
        }
        (Note::GlobalUnordered, _) => barriers.exempt(Domain::Global),
        (Note::SharedUnordered, _) => barriers.exempt(Domain::Shared),
        (_, Form::Branch(1)) => require_defined(Action::Branch),
        (_, form @ (Form::Barrier | Form::CountedBarrier)) => {
            if form
                .widths(turn.instruction.modifier())
                .is_some_and(|it| it[1] != 0)
            {
                require_defined(Action::Barrier);
            }
            barriers.arrive(turn, form, block);
        }
        (_, Form::Exchange) => meetings.arrive(turn, block),
        (_, form) => {
            let widths = form.widths(turn.instruction.modifier()).unwrap_or_default();
            block.registers.compute(turn, opcode, widths, block.values);
        }
    }
}
