// SPDX-License-Identifier: MIT

//! Bad code and bad descriptors fail their own job, and show nothing of anyone else's.

use fastrand::Rng;
use vnpu_hw::command::Launch;
use vnpu_hw::isa::{
    self, Access, Form, Instruction, LaunchWord, Opcode, Operand, ThreadWord, Trap,
};
use vnpu_hw::regs::EngineIndex;
use vnpu_hw::slot::{Cause, Outcome, Report, Slot, SAVE_AREA_SIZE};
use vnpu_hw::warp::SAVE_OFFSET;
use vnpu_math::Simd;
use vnpu_ptx::{Argument, Geometry};
use vnpu_sim::{encode, Sim};
use zerocopy::IntoBytes;

use crate::harness::{compile, wrap, Device, Mode};

const ENGINE: EngineIndex = EngineIndex(0);
const REGISTERS: u16 = 12;
const THREADS: u32 = 40;

fn launch_of(sim: &mut Sim, code: &[Instruction]) -> Launch {
    Launch {
        grid: [2, 1, 1],
        block: [THREADS, 1, 1],
        registers: u32::from(REGISTERS) + 2,
        shared_bytes: 256,
        code: sim.upload(
            &code
                .iter()
                .map(|instruction| instruction.0)
                .collect::<Vec<_>>(),
        ),
        instructions: code.len() as u32,
        version: isa::VERSION,
        ..Launch::default()
    }
}

fn op(opcode: Opcode, modifier: u8, operands: [u16; 4]) -> Instruction {
    Instruction::new(opcode, modifier, operands.map(Operand))
}

/// Runs an entry, and asks it to stop after a few tiles.
fn run_briefly(sim: &mut Sim, slot: Slot) -> Report {
    let number = sim.submit(ENGINE, slot);
    let (chip, mut tiles) = (sim.chip.clone(), 0);
    sim.on_tile(move |board| {
        tiles += 1;
        if tiles == 4 {
            let doorbell = vnpu_hw::regs::engine::Doorbell {
                newest: number,
                stop: [true; 2],
            };
            let register = vnpu_hw::regs::engine::offset(ENGINE, vnpu_hw::regs::engine::DOORBELL);
            chip.write(board, register, doorbell.encode());
        }
    });
    let report = sim.finish(ENGINE, number);
    sim.on_tile(|_| ());
    report
}

#[test]
fn each_trap_is_reported_at_its_instruction() {
    let (exit, word) = (op(Opcode::Exit, 0, [0; 4]), Access::B32 as u8);
    let lane = op(Opcode::Thread, ThreadWord::Index as u8, [0; 4]);
    let is_first = op(Opcode::SetU, isa::Compare::EQ.0, [0, 0, 1, 0]);
    let to_fourth = op(Opcode::BranchIf, 0, [0; 4]).with_immediate(4);
    let barrier = |number| op(Opcode::Barrier, number, [0; 4]);
    let mut sim = Sim::new();
    for (code, trap, at) in [
        (vec![lane, Instruction(0xff)], Trap::Opcode, 1),
        (
            vec![op(Opcode::Mov, 0, [REGISTERS + 2, 0, 0, 0])],
            Trap::Register,
            0,
        ),
        (
            vec![op(Opcode::Branch, 0, [0; 4]).with_immediate(1)],
            Trap::Jump,
            0,
        ),
        (vec![lane], Trap::Jump, 1),
        (
            vec![op(Opcode::LoadShared, word, [0; 4]).with_immediate(256)],
            Trap::SharedAddress,
            0,
        ),
        (
            vec![op(Opcode::StoreShared, word, [0; 4]).with_immediate(-4)],
            Trap::SharedAddress,
            0,
        ),
        (
            vec![op(Opcode::LoadArgument, word, [0; 4])],
            Trap::ArgumentAddress,
            0,
        ),
        (
            vec![lane, op(Opcode::LoadShared, word, [0; 4])],
            Trap::Misaligned,
            1,
        ),
        (
            vec![lane, op(Opcode::Load, word, [0; 4]).with_immediate(2)],
            Trap::Misaligned,
            1,
        ),
        (
            vec![lane, is_first, to_fourth, barrier(0), barrier(1), exit],
            Trap::Barrier,
            4,
        ),
        (vec![op(Opcode::Trap, 0, [0; 4])], Trap::Requested, 0),
    ] {
        let launch = launch_of(&mut sim, &code);
        let failure = sim.run(&[launch.into()]).unwrap_err();
        assert_eq!(
            (failure.cause, Trap::from_address(failure.address)),
            (Cause::BadKernel, (trap, launch.code + 8 * at))
        );
        let innocent = launch_of(&mut sim, &[exit, Instruction(0)]);
        assert_eq!(
            sim.run(&[innocent.into()]).unwrap().counters.active_lanes,
            2 * u64::from(THREADS)
        );
    }
}

#[test]
fn descriptors_that_do_not_fit_are_bad_commands() {
    let mut sim = Sim::new();
    let good = launch_of(&mut sim, &[op(Opcode::Exit, 0, [0; 4])]);
    let changes: [fn(&mut Launch); 7] = [
        |launch| launch.block = [1 << 16, 1 << 16, 1],
        |launch| (launch.block[0], launch.registers) = (1024, 33),
        |launch| launch.shared_bytes = 49153,
        |launch| launch.version += 1,
        |launch| launch.argument_words = 1025,
        |launch| launch.constants = 481,
        |launch| launch.completion_address = 4,
    ];
    for change in changes {
        let mut launch = good;
        change(&mut launch);
        assert_eq!(
            sim.run(&[launch.into()]).unwrap_err().cause,
            Cause::BadCommand,
            "{launch:?}"
        );
    }
    let cramped = Slot {
        save_area_size: SAVE_AREA_SIZE as u32,
        ..sim.slot(&encode(&[good.into()]))
    };
    assert_eq!(
        sim.run_slot(ENGINE, cramped).cause,
        Cause::BadCommand as u32
    );
}

#[test]
fn an_endless_kernel_stops_when_asked_and_resumes_only_as_itself() {
    let mut device = Device::new(Mode::fastest());
    let bundle = compile(&wrap("again: bra again;"));
    let endless = device.load(
        &bundle,
        "k",
        Geometry::linear(1, 64),
        &[Argument::Bytes(&[0; 8])],
    );
    let greedy = Launch {
        registers: 200,
        ..endless
    };
    let other = vnpu_hw::command::Delay { nanoseconds: 1 };
    let sim = &mut device.sim;
    for (command, outcome) in [
        (endless.into(), Outcome::Stopped),
        (greedy.into(), Outcome::Failed),
        (other.into(), Outcome::Failed),
    ] {
        let slot = sim.slot(&encode(&[endless.into()]));
        assert_eq!(run_briefly(sim, slot).outcome, Outcome::Stopped as u32);
        sim.write(slot.commands, &encode(&[command]));
        let resumed = Slot {
            flags: Slot::RESUME,
            ..slot
        };
        assert_eq!(run_briefly(sim, resumed).outcome, outcome as u32);
    }
}

#[test]
fn random_bytes_as_code_or_saved_state_never_panic() {
    let (mut sim, mut rng) = (Sim::new(), Rng::with_seed(3));
    for _ in 0..2000 {
        let code: Vec<_> = (0..4).map(|_| Instruction(rng.u64(..))).collect();
        let launch = launch_of(&mut sim, &code);
        assert_eq!(
            sim.run(&[launch.into()]).unwrap_err().cause,
            Cause::BadKernel
        );
    }
    let endless = launch_of(
        &mut sim,
        &[
            op(Opcode::Barrier, 0, [0; 4]),
            op(Opcode::Branch, 0, [0; 4]),
        ],
    );
    for _ in 0..400 {
        let mut slot = sim.slot(&encode(&[endless.into()]));
        assert_eq!(run_briefly(&mut sim, slot).outcome, Outcome::Stopped as u32);
        for _ in 0..20 {
            let at = slot.save_area + SAVE_OFFSET as u64 + 4 * rng.u64(..128);
            let at = vnpu_hw::address::Location::System(vnpu_hw::address::BusAddress(at));
            let word = rng.u32(..) >> rng.u32(..32);
            if rng.u8(..4) == 0 {
                vnpu_model::Memory::write(&mut sim.board.ram(), at, word.as_bytes()).unwrap();
            }
        }
        slot.flags = Slot::RESUME;
        assert_ne!(run_briefly(&mut sim, slot).outcome, 0);
    }
}

/// A valid instruction, which may still trap when it runs.
fn random_instruction(rng: &mut Rng, limits: &isa::Limits, at: u32) -> Instruction {
    loop {
        let Some(opcode) = Opcode::decode(rng.u8(..)) else {
            continue;
        };
        let modifier = rng.u8(..) & rng.u8(..) & [0, 7, 255][rng.usize(..3)];
        let Some(widths) = opcode.form().widths(modifier) else {
            continue;
        };
        let mut operands = widths.map(|width| match (width, rng.u8(..4)) {
            (0, _) => 0,
            (_, 0) => Operand::argument(rng.u16(..16)).0,
            _ => rng.u16(..=REGISTERS - u16::from(width)),
        });
        let immediate = match opcode.form() {
            Form::Literal => rng.i32(..),
            Form::Branch(_) => (at + rng.u32(1..6)) as i32,
            Form::Load(1) | Form::Store(1) => 16 * rng.i32(0..8),
            _ => 0,
        };
        let is_access = matches!(
            opcode.form(),
            Form::Load(_) | Form::Store(_) | Form::Atomic(_)
        );
        if is_access && rng.u8(..50) != 0 {
            // Mostly a good address, or few programs would get far.
            operands[1] =
                [Operand::launch(LaunchWord::Zero, 0).0, REGISTERS][usize::from(widths[1]) - 1];
        }
        let instruction = op(opcode, modifier, operands).with_immediate(immediate);
        let ends_it = matches!(
            opcode,
            Opcode::Exit | Opcode::Trap | Opcode::Barrier | Opcode::BarrierOf
        ) && rng.u8(..20) != 0;
        if !ends_it && instruction.check(limits).is_ok() {
            return instruction;
        }
    }
}

#[test]
fn random_instructions_give_the_same_bits_on_every_path_whatever_was_in_scratch() {
    const EDGES: [u32; 10] = [
        0,
        1,
        33,
        !0,
        1 << 31,
        0x7f80_0000,
        0x7fa0_0001,
        0x3fc0_0000,
        0x7ff0_0000,
        0xfff4_0000,
    ];
    let (mut sim, mut rng, mut completed) = (Sim::new(), Rng::with_seed(4), 0);
    let words = usize::from(REGISTERS) * THREADS as usize;
    let (data, arguments) = (sim.alloc(4 * words), sim.alloc(80));
    for _ in 0..1000 {
        let mut values = |count| {
            (0..count)
                .map(|_| *EDGES.get(rng.usize(..20)).unwrap_or(&rng.u32(..)))
                .collect::<Vec<_>>()
        };
        let (inputs, mut bank) = (values(words), values(20));
        bank[19] = 4 * u32::from(REGISTERS);
        sim.write(arguments, &bank);

        // Most registers start from memory, and all end there.
        let base = Operand::launch(LaunchWord::Data, 0).0;
        let quad = |opcode, first: u16| {
            op(opcode, Access::B128 as u8, [first, REGISTERS, 0, 0])
                .with_immediate(4 * i32::from(first))
        };
        let mut code = vec![
            op(Opcode::Thread, ThreadWord::Index as u8, [0; 4]),
            op(
                Opcode::MadWideU,
                0,
                [REGISTERS, 0, Operand::argument(19).0, base],
            ),
            quad(Opcode::Load, 0),
            quad(Opcode::Load, 4),
        ];
        let limits = isa::Limits {
            instructions: 25,
            registers: u32::from(REGISTERS) + 2,
            argument_words: 20,
            constants: 0,
        };
        code.extend((4..24).map(|at| random_instruction(&mut rng, &limits, at)));
        code.extend([0, 4, 8].map(|first| quad(Opcode::Store, first)));
        code.push(op(Opcode::Exit, 0, [0; 4]));
        let launch = Launch {
            data,
            arguments,
            argument_words: 20,
            ..launch_of(&mut sim, &code)
        };

        let mut first = None;
        for simd in Simd::available() {
            sim.board.simd.set(simd);
            sim.soil(ENGINE, rng.u8(..));
            sim.write(data, &inputs);
            let ending = sim.run(&[launch.into()]).map(|report| report.counters);
            let result = (ending, sim.read::<u32>(data, words));
            completed += usize::from(first.is_none() && ending.is_ok());
            let listing = || {
                code.iter()
                    .map(|instruction| format!("{instruction}\n"))
                    .collect::<String>()
            };
            assert!(
                *first.get_or_insert(result.clone()) == result,
                "{simd:?}:\n{}",
                listing()
            );
        }
    }
    assert!((500..1000).contains(&completed), "{completed}");
}
