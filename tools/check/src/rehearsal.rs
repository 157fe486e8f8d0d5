// SPDX-License-Identifier: MIT

//! Runs a launch on the CPU, and hands each instruction to the part of the checker that follows it.

use vnpu_hw::isa::{Form, Trap};
use vnpu_hw::launch::Launch;
use vnpu_hw::warp::{members, Row, State};
use vnpu_ptx::notes::Note;
use vnpu_ptx::{Bundle, Kernel, Place};

use crate::access::{Accesses, PRIVATE};
use crate::barriers::Barriers;
use crate::engine::{Engine, Next, Turn};
use crate::meetings::Meetings;
use crate::memory::Memory;
use crate::order::{Domain, Order};
use crate::registers::{Registers, Rows};
use crate::report::{self, Deed, Reporter};
use crate::site::Site;
use crate::spin::{self, Verdict};
use crate::{Action, Check, Checks, Finding, Ledger};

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
    /// A block waits for a later one or for itself, so the launch would never end.
    Deadlock,
    /// This block was still in a loop, at this place. The CPU or another launch may yet release it.
    Stuck([u32; 3], Option<Place>),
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
    let launch = Launch {
        local: PRIVATE,
        ..job.launch
    };
    let mut engine = Engine::new(job.kernel, launch, job.bank);
    let used = (launch.warps() * launch.registers) as usize;
    let mut registers = Registers::new(used);
    let mut order = Order::new(launch.threads() as usize);
    let mut reporter = Reporter::new(job, sink);
    let mut followers = Followers::new(job, ledger, device, &mut registers);

    let (mut running, mut stuck) = (None, Vec::new());
    let (mut steps, mut advance) = (0u32, false);
    while followers.accesses.watchdog.deadlock.is_none() && stuck.len() < MAX_STUCK_BLOCKS {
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
                followers.serve(&mut block);
                engine.resume();
                continue;
            }
            Next::End(Some(Trap::Barrier)) => {
                followers.barriers.give_up(&mut block);
                break;
            }
            Next::End(_) => break,
        };
        if running != Some(core.state.block) {
            block.reporter.block += u64::from(running.replace(core.state.block).is_some());
            followers.start_block(&mut block);
        }
        steps = steps.wrapping_add(1);
        if steps % spin::INTERVAL == 0 {
            let verdict = followers.look(&turn, &block.values[..used]);
            if verdict != Verdict::Running {
                stuck.push((core.state.block, turn.pc));
                reporter.is_muted = true;
                engine.abandon_block();
                match verdict {
                    Verdict::Endless => break,
                    _ => continue,
                }
            }
        }
        if let Some(waits) = followers.follow(&turn, &core.state, &mut block) {
            engine.disarm(&turn, waits);
        }
        advance = true;
    }

    let accesses = followers.accesses;
    let deadlock = accesses
        .watchdog
        .deadlock
        .filter(|_| job.checks.has(Check::Sync));
    let ending = match (deadlock, stuck.first()) {
        (Some(deadlock), _) => {
            reporter.deadlock(deadlock, &accesses.objects);
            Ending::Deadlock
        }
        (None, Some(&(block, pc))) => Ending::Stuck(block, report::place_of(job.kernel, pc)),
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

/// The parts of the checker that each follow one kind of instruction.
struct Followers<'a> {
    notes: &'a [Note],
    accesses: Accesses<'a>,
    barriers: Barriers<'a>,
    meetings: Meetings,
    /// The accesses that wait until every warp has had its turn.
    waiting: Vec<(Site, Turn)>,
}

impl<'a> Followers<'a> {
    fn new(
        job: &'a Job<'a>,
        ledger: &'a Ledger,
        device: &'a mut dyn Device,
        registers: &mut Registers,
    ) -> Self {
        let (notes, threads) = (&job.kernel.notes.instructions, job.launch.threads());
        let sizes = [job.launch.shared_bytes, job.kernel.local_bytes, threads];
        let memory = Memory::new(device, ledger, sizes.map(|it| it as usize), job.bank);
        Self {
            notes,
            accesses: Accesses::new(job, ledger, memory, registers),
            barriers: Barriers::new(notes, threads),
            meetings: Meetings::new(threads),
            waiting: Vec::new(),
        }
    }

    fn start_block(&mut self, block: &mut Block<'_, '_>) {
        block.registers.start_block();
        block.order.start_block(block.reporter.block);
        self.accesses.memory.start_block();
        self.accesses.watchdog.start_block();
        self.barriers.start_block();
        self.meetings.start_block();
        self.waiting.clear();
    }

    fn look(&mut self, turn: &Turn, registers: &[Row]) -> Verdict {
        let thread = turn.thread(turn.lanes.trailing_zeros() as usize);
        let next = Deed::new(Action::Branch, turn.pc, thread);
        self.accesses.watchdog.look(registers, next)
    }

    /// Does the waiting accesses in the chip's order.
    fn serve(&mut self, block: &mut Block<'_, '_>) {
        self.waiting.sort_by_key(|(_, turn)| turn.warp);
        for (site, turn) in self.waiting.drain(..) {
            self.accesses.perform(&site, &turn, block);
        }
    }

    /// Follows an instruction before the interpreter, which is in `state`, runs it. For an access,
    /// returns whether some of its lanes wait to be [served](Self::serve).
    #[inline]
    fn follow(&mut self, turn: &Turn, state: &State, block: &mut Block<'_, '_>) -> Option<bool> {
        self.barriers.catch_up(turn, state, block);
        (self.meetings).catch_up(turn.warp, &state.warps[turn.warp], block);
        if let Some(site) = self.accesses.site(turn.pc) {
            if site.is_in_source {
                self.meetings.note_work(turn);
            }
            let later = self.accesses.lanes_that_wait(&site, turn, block.values);
            let [now, later] = [turn.lanes & !later, later].map(|lanes| Turn { lanes, ..*turn });
            self.accesses.perform(&site, &now, block);
            self.waiting
                .extend((later.lanes != 0).then_some((site, later)));
            return Some(later.lanes != 0);
        }

        let opcode = turn.instruction.opcode()?;
        let widths = opcode.form().widths(turn.instruction.modifier())?;
        let mut require_defined = |action| {
            let undefined = block
                .registers
                .undefined_lanes(turn.rows[1], widths[1].into());
            for lane in members(undefined & turn.lanes) {
                let origin = block.registers.get(turn.rows[1], lane).origin;
                let deed = Deed::new(action, turn.pc, turn.thread(lane));
                (block.reporter).undefined(deed, origin, &self.accesses.objects);
            }
        };
        match (self.notes[turn.pc as usize], opcode.form()) {
            (Note::Address(variable), _) => self.accesses.take_address(turn, variable, block),
            (Note::Fence(scope), _) => {
                for thread in members(turn.lanes).map(|lane| turn.thread(lane)) {
                    block.order.acquire(thread, scope);
                    block.order.release(thread, scope);
                }
            }
            (Note::GlobalUnordered, _) => self.barriers.exempt(Domain::Global),
            (Note::SharedUnordered, _) => self.barriers.exempt(Domain::Shared),
            (_, Form::Branch(1)) => require_defined(Action::Branch),
            (_, form @ (Form::Barrier | Form::CountedBarrier)) => {
                require_defined(Action::Barrier);
                self.barriers.arrive(turn, form, block);
            }
            (_, Form::Exchange) => self.meetings.arrive(turn, block),
            _ => block.registers.compute(turn, opcode, widths, block.values),
        }
        None
    }
}
