// SPDX-License-Identifier: MIT

//! Random native programs give the same bits in lockstep as when the warps take turns.

use fastrand::Rng;
use vnpu_hw::address::{LARGE_PAGE_SIZE as LARGE, PAGE_SIZE};
use vnpu_hw::command::Launch;
use vnpu_hw::isa::{
    self, Access, Atomic, AtomicOp, Compare, Exchange, Instruction, LaunchWord, Opcode, Operand,
    Shuffle, ThreadWord,
};
use vnpu_hw::pte::Entry;
use vnpu_hw::slot::{Cause, Counters};
use vnpu_math::Simd;
use vnpu_ptx::{Argument, Geometry};

use crate::harness::{compile, wrap, Device, Mode};

/// Registers below this hold random values. Those that follow have fixed jobs.
const VALUES: u16 = 8;
const ADDRESS: u16 = VALUES;
const TEMPORARY: u16 = ADDRESS + 2;
const COUNTER: u16 = TEMPORARY + 1;
const REGISTERS: u16 = COUNTER + 1;

const SHARED_BYTES: u32 = 32 << 10;
/// Random accesses stay in the first half of memory. Each thread's values end in the second.
const MEMORY_BYTES: u32 = 512 << 10;
const BLOCKS: u32 = 3;
const SHAPES: [[u32; 3]; 9] = [
    [64, 1, 1],
    [256, 1, 1],
    [32, 4, 1],
    [16, 16, 1],
    [8, 8, 1],
    [1, 64, 1],
    [12, 8, 1],
    [8, 4, 3],
    [64, 16, 1],
];
const ZERO: u16 = Operand::launch(LaunchWord::Zero, 0).0;
const DATA: u16 = Operand::launch(LaunchWord::Data, 0).0;

struct Writer {
    rng: Rng,
    code: Vec<Instruction>,
    constants: Vec<u32>,
    block: [u32; 3],
    /// Whether accesses to shared memory may lack the barriers between them.
    has_races: bool,
}

impl Writer {
    fn op(&mut self, opcode: Opcode, modifier: u8, operands: [u16; 4], immediate: i32) {
        let instruction = Instruction::new(opcode, modifier, operands.map(Operand));
        self.code.push(instruction.with_immediate(immediate));
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// An operand whose first word is `word`.
    fn constant(&mut self, word: u32) -> u16 {
        let high = self.pick(&[0, 0, 0, 1, !0]);
        if self.constants.len() + 2 > isa::MAX_CONSTANTS as usize {
            return ZERO;
        }
        self.constants.extend([word, high]);
        Operand::constant(self.constants.len() as u16 - 2).0
    }

    fn source(&mut self, width: u8) -> u16 {
        let word = match self.rng.u8(..12) {
            0 => return Operand::launch(LaunchWord::Block, 0).0,
            1 | 2 => self.rng.u32(..6),
            3 => (1u32 << self.rng.u32(..32)).wrapping_sub(self.pick(&[0, 1, 40])),
            4 => self.rng.i32(-70..300) as u32,
            _ => return self.rng.u16(..=VALUES - u16::from(width)),
        };
        self.constant(word)
    }

    fn compute(&mut self) {
        use Opcode::*;
        const AFFINE: [Opcode; 28] = [
            Thread, Thread, Thread, Mov, Select, Add, Sub, Mad, MinU, MinS, MaxU, MaxS, And, Or,
            Xor, Shl, ShrU, ShrS, SetU, SetS, Add64, Sub64, MadWideU, MadWideS, Shl64, ShrU64,
            ShrS64, SetS64,
        ];
        loop {
            let opcode = match self.rng.u8(..8) {
                0 => Opcode::decode(self.rng.u8(..)).filter(|it| it.only_computes()),
                _ => Some(self.pick(&AFFINE)),
            };
            let Some(opcode) = opcode else { continue };
            let modifiers = (0..=255).filter(|&it| opcode.form().widths(it).is_some());
            let modifier = self.pick(&Vec::from_iter(modifiers));
            if (opcode, modifier) == (Thread, ThreadWord::Clock as u8) {
                continue;
            }
            let widths = opcode.form().widths(modifier).unwrap();
            let mut operands = widths.map(|it| if it > 0 { self.source(it) } else { 0 });
            operands[0] = self.rng.u16(..=VALUES - u16::from(widths[0]));
            let literal = if opcode == MovLiteral { 77 } else { 0 };
            return self.op(opcode, modifier, operands, literal);
        }
    }

    /// Puts in `TEMPORARY` an offset below `limit`, which is mostly affine and aligned to `size`.
    fn offset(&mut self, size: u32, limit: u32, is_distinct: bool) {
        let [width, height, depth] = self.block;
        let (along, down) = loop {
            let along = self.pick(&[1, 1, 1, 1, 0, 2, -1, 17]);
            let line = along * width as i32;
            let down = self.pick(&[line, line, line + 1, 0, 1, -line, 300, 1100]);
            let span = (along.unsigned_abs() * width + down.unsigned_abs() * height) * size;
            if span < limit / 3 && !(is_distinct && (along == 0 || down.abs() < line.abs())) {
                break (along, down);
            } else if is_distinct {
                break (0, 0);
            }
        };
        if is_distinct && (along == 0 || depth > 1) {
            let size = self.constant(size);
            self.op(
                Opcode::Thread,
                ThreadWord::Index as u8,
                [TEMPORARY, 0, 0, 0],
                0,
            );
            return self.op(Opcode::Mad, 0, [TEMPORARY, TEMPORARY, size, ZERO], 0);
        } else if !is_distinct && self.rng.u8(..6) == 0 {
            let (value, mask) = (self.source(1), self.constant((limit / 2 - 1) & !(size - 1)));
            return self.op(Opcode::And, 0, [TEMPORARY, value, mask, 0], 0);
        }
        let middle = limit / 2 + size * self.rng.u32(..64);
        let mut sum = self.constant(middle);
        for (word, slope) in [(ThreadWord::X, along), (ThreadWord::Y, down)] {
            let slope = self.constant((slope * size as i32) as u32);
            self.op(Opcode::Thread, word as u8, [ADDRESS, 0, 0, 0], 0);
            self.op(Opcode::Mad, 0, [TEMPORARY, ADDRESS, slope, sum], 0);
            sum = TEMPORARY;
        }
    }

    fn barrier(&mut self) {
        let vote = self.source(1);
        self.op(Opcode::Barrier, 0, [0, vote, 0, 0], 0);
    }

    /// A load, a store or an atomic. `is_together` says that all the threads come here.
    fn access(&mut self, is_together: bool) {
        let (is_shared, kind) = (self.rng.bool(), self.rng.u8(..7));
        let (stores, updates) = (kind < 3, kind == 3);
        let access = match self.rng.u8(..3) {
            0 if !updates => Access::decode(self.rng.u8(..7)).unwrap(),
            _ => Access::B32,
        };
        // Without races, each write to shared memory has barriers around it.
        let is_fenced = is_shared && (stores || updates) && !self.has_races;
        if is_fenced && !is_together {
            return;
        }
        let limit = if is_shared {
            SHARED_BYTES
        } else {
            MEMORY_BYTES / 2
        };
        self.offset(access.bytes(), limit, is_fenced && stores);
        let mut address = TEMPORARY;
        if !is_shared {
            let one = self.constant(1);
            self.op(Opcode::MadWideU, 0, [ADDRESS, TEMPORARY, one, DATA], 0);
            address = ADDRESS;
        }
        let offset = match self.rng.u8(..150) {
            0 => 2,
            1 if is_shared => SHARED_BYTES as i32 / 2,
            _ => 16 * self.rng.i32(0..3),
        };
        let d = match stores {
            true if access.words() < 4 => self.source(access.words()),
            _ => self.rng.u16(..=VALUES - u16::from(access.words())),
        };
        if is_fenced {
            self.barrier();
        }
        if updates {
            let op = self.pick(&[AtomicOp::Add, AtomicOp::Xor]);
            let opcode = [Opcode::Atomic, Opcode::AtomicShared][usize::from(is_shared)];
            for _ in 0..2 {
                let operands = [d, address, self.source(1), ZERO];
                self.op(opcode, Atomic { op, wide: false }.encode(), operands, 0);
            }
        } else {
            let opcodes = [
                [Opcode::Load, Opcode::Store],
                [Opcode::LoadShared, Opcode::StoreShared],
            ];
            let opcode = opcodes[usize::from(is_shared)][usize::from(stores)];
            self.op(opcode, access as u8, [d, address, 0, 0], offset);
        }
        if is_fenced {
            self.barrier();
        }
    }

    /// A branch whose target `land` sets. It often parts the threads.
    fn leap(&mut self, opcode: Opcode) -> usize {
        let mut condition = 0;
        if opcode != Opcode::Branch {
            let word = self.pick(&[ThreadWord::X, ThreadWord::Y, ThreadWord::Index]);
            self.op(Opcode::Thread, word as u8, [TEMPORARY, 0, 0, 0], 0);
            let (bound, compare) = (self.source(1), self.rng.u8(1..7));
            self.op(Opcode::SetS, compare, [TEMPORARY, TEMPORARY, bound, 0], 0);
            condition = TEMPORARY;
        }
        self.op(opcode, 0, [0, condition, 0, 0], 0);
        self.code.len() - 1
    }

    fn land(&mut self, branch: usize) {
        self.code[branch] = self.code[branch].with_immediate(self.code.len() as i32);
    }

    fn statements(&mut self, count: usize, is_together: bool, may_loop: bool) {
        for _ in 0..count {
            match self.rng.u8(..24) {
                0..=3 => self.access(is_together),
                4 if is_together => self.barrier(),
                5 | 6 if count > 1 => {
                    let opcode = self.pick(&[Opcode::BranchIf, Opcode::BranchIfNot]);
                    let mut branch = self.leap(opcode);
                    self.statements(count / 4, false, may_loop);
                    if self.rng.bool() {
                        let skip = self.leap(Opcode::Branch);
                        self.land(std::mem::replace(&mut branch, skip));
                        self.statements(count / 4, false, may_loop);
                    }
                    self.land(branch);
                    if is_together && self.rng.bool() {
                        self.barrier();
                    }
                }
                7 if may_loop => {
                    // Some loops outlast a turn, and some end at different times in each thread.
                    let (turns, is_even) = (self.pick(&[2, 3, 5, 200, 290]), self.rng.u8(..4) != 0);
                    self.op(Opcode::MovLiteral, 0, [COUNTER, 0, 0, 0], turns);
                    if !is_even {
                        self.op(Opcode::Thread, ThreadWord::X as u8, [COUNTER, 0, 0, 0], 0);
                        let three = self.constant(3);
                        self.op(Opcode::And, 0, [COUNTER, COUNTER, three, 0], 0);
                    }
                    let (start, one) = (self.code.len(), self.constant(1));
                    self.statements(if turns < 9 { 5 } else { 1 }, is_together && is_even, false);
                    self.op(Opcode::Sub, 0, [COUNTER, COUNTER, one, 0], 0);
                    self.op(
                        Opcode::SetS,
                        Compare::GT.0,
                        [TEMPORARY, COUNTER, ZERO, 0],
                        0,
                    );
                    self.op(Opcode::BranchIf, 0, [0, TEMPORARY, 0, 0], start as i32);
                }
                8 if is_together => {
                    let exchange = Exchange::Shuffle(Shuffle::decode(0).unwrap());
                    let (d, all) = (self.rng.u16(..VALUES), self.constant(!0));
                    let operands = [d, all, self.source(1), self.source(2)];
                    self.op(Opcode::WarpSync, exchange.encode(), operands, 0);
                }
                _ => self.compute(),
            }
        }
    }

    /// A program that ends by storing every thread's values.
    fn program(seed: u64, has_races: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut it = Self {
            block: SHAPES[rng.usize(..SHAPES.len())],
            rng,
            code: Vec::new(),
            constants: Vec::new(),
            has_races,
        };
        let (sixteen, per_block) = (it.constant(16), it.constant(32 << 10));
        it.statements(30, true, true);
        let block = Operand::launch(LaunchWord::Block, 0).0;
        it.op(
            Opcode::Thread,
            ThreadWord::Index as u8,
            [TEMPORARY, 0, 0, 0],
            0,
        );
        it.op(Opcode::MadWideU, 0, [ADDRESS, TEMPORARY, sixteen, DATA], 0);
        it.op(Opcode::MadWideU, 0, [ADDRESS, block, per_block, ADDRESS], 0);
        for first in [0, 4] {
            let offset = MEMORY_BYTES as i32 / 2 + (i32::from(first) << 12);
            it.op(
                Opcode::Store,
                Access::B128 as u8,
                [first, ADDRESS, 0, 0],
                offset,
            );
        }
        it.op(Opcode::Exit, 0, [0; 4], 0);
        it
    }
}

/// A chip with the memory that the programs use.
struct Bench {
    device: Device,
    code: u64,
    data: u64,
}

impl Bench {
    fn new(mode: Mode, takes_turns: bool) -> Self {
        let mut device = Device::new(mode);
        device.sim.board.takes_turns.set(takes_turns);
        let code = device.upload(&[0u8; 32 << 10]);
        // Large pages are lent. The random accesses then lie on both sides of a boundary.
        let data = match mode {
            Mode::Paged => device.upload(&vec![0u8; MEMORY_BYTES as usize]),
            _ => device.sim.alloc(2 * LARGE as usize) + LARGE - u64::from(MEMORY_BYTES / 4 + 2048),
        };
        Self { device, code, data }
    }

    /// The counters or the trap with its instruction, and the memory.
    fn run(&mut self, program: &Writer) -> (Result<Counters, u64>, Vec<u32>) {
        let (words, sim) = (MEMORY_BYTES / 4, &mut self.device.sim);
        let code = Vec::from_iter(program.code.iter().map(|it| it.0));
        sim.write(self.code, &code);
        sim.write(self.code + 8 * code.len() as u64, &program.constants);
        let input = (0..words).map(|it| it.wrapping_mul(0x9e37_79b9) >> (it % 29));
        sim.write(self.data, &Vec::from_iter(input));
        let ending = self.device.run(Launch {
            grid: [BLOCKS, 1, 1],
            block: program.block,
            registers: REGISTERS.into(),
            shared_bytes: SHARED_BYTES,
            code: self.code,
            instructions: code.len() as u32,
            constants: program.constants.len() as u32,
            data: self.data,
            version: isa::VERSION,
            ..Launch::default()
        });
        match ending {
            Ok(counters) => (
                Ok(Counters {
                    tlb_misses: 0,
                    ..counters
                }),
                self.device.read(self.data, words as usize),
            ),
            Err(failure) => {
                assert_eq!(failure.cause, Cause::BadKernel);
                (Err(failure.address - self.code), Vec::new())
            }
        }
    }
}

/// Runs `count` programs on each bench, and returns in how many the last differs from the first.
/// All but the last must agree.
fn compare(benches: &mut [Bench], count: u64, has_races: bool) -> usize {
    let first_seed = std::env::var("VNPU_SEED").map_or(0, |it| it.parse::<u64>().unwrap());
    let (mut completed, mut differing) = (0, 0);
    for seed in first_seed * count..(first_seed + 1) * count {
        let program = Writer::program(seed, has_races);
        let results = Vec::from_iter(benches.iter_mut().map(|bench| bench.run(&program)));
        let (last, others) = results.split_last().unwrap();
        for (index, result) in others.iter().enumerate() {
            let listing = program.code.iter().enumerate();
            assert!(
                *result == results[0],
                "seed {seed}, bench {index}, block {:?}: {:?} for {:?}\n{:x?}\n{}",
                program.block,
                result.0,
                results[0].0,
                program.constants,
                String::from_iter(listing.map(|(at, it)| format!("{at:3} {it}\n")))
            );
        }
        completed += u64::from(last.0.is_ok());
        differing += usize::from(*last != results[0]);
    }
    assert!((count / 2..count).contains(&completed), "{completed}");
    differing
}

#[test]
fn without_a_race_in_shared_memory_lockstep_gives_the_results_of_turns() {
    let mut benches = vec![Bench::new(Mode::fastest(), true)];
    let levels = Simd::available().into_iter();
    benches.extend(levels.map(|simd| Bench::new(Mode::Plain(simd), false)));
    benches.push(Bench::new(Mode::Cached, false));
    assert_eq!(compare(&mut benches, 1500, false), 0);
}

#[test]
fn even_a_race_ends_alike_wherever_the_launch_is_stopped() {
    let mut benches = Vec::from_iter(Mode::all().into_iter().map(|mode| Bench::new(mode, false)));
    benches.push(Bench::new(Mode::fastest(), true));
    let differing = compare(&mut benches, 300, true);
    assert!(differing > 0, "no race shows that lockstep was used");
}

#[test]
fn a_page_that_was_lent_for_a_load_stays_read_only() {
    let mut device = Device::new(Mode::fastest());
    let page = device.sim.upload(&vec![7u32; LARGE as usize / 4]);
    let read_only = Entry::Page {
        location: device.sim.location(page),
        writable: false,
    };
    device.sim.map(page, 1, read_only);
    let bundle = compile(&wrap(
        "mov.u32 %r0, %tid.x; mad.wide.u32 %d0, %r0, 4, %out; ld.global.u32 %r1, [%d0];
         add.u32 %r1, %r1, 1; st.global.u32 [%d0+512], %r1;",
    ));
    let arguments = [Argument::Bytes(&page.to_le_bytes())];
    let launch = device.load(&bundle, "k", Geometry::linear(1, 64), &arguments);
    let failure = device.run(launch).unwrap_err();
    assert_eq!(
        (failure.cause, failure.address),
        (Cause::WriteReadOnly, page + 512)
    );
    assert_eq!(device.read::<u32>(page, 256), [7; 256]);
}

#[test]
fn a_fault_on_code_is_reported_although_lent_pages_keep_missing_the_tlb() {
    let mut device = Device::new(Mode::fastest());
    // These two pages have the same place in the TLB.
    let (far, page) = (512 << 20, device.sim.alloc(514 << 20));
    let loads = "ld.global.u32 %r0, [%out]; ld.global.u32 %r1, [%out+FAR];";
    let body = loads.replace("FAR", &far.to_string()) + &"bar.sync 0;".repeat(1100);
    let (bundle, arguments) = (compile(&wrap(&body)), page.to_le_bytes());
    let launch = device.load(
        &bundle,
        "k",
        Geometry::linear(1, 64),
        &[Argument::Bytes(&arguments)],
    );
    let missing = launch.code + PAGE_SIZE;
    device.sim.map(missing, 0, Entry::Invalid);
    let mut tiles = 0;
    device.sim.on_tile(move |_| {
        tiles += 1;
        assert!(tiles < 100, "the launch goes on for ever");
    });
    let failure = device.run(launch).unwrap_err();
    assert_eq!(
        (failure.cause, failure.address),
        (Cause::ReadUnmapped, missing)
    );
}
