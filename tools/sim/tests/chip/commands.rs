// SPDX-License-Identifier: MIT

//! Each command gives what the reference does, and the same bits however it is run.

use crate::{
    cases::{self, Case, Kind},
    reference::Reference,
    seeds,
};
use std::collections::BTreeSet;
use vnpu_hw::{
    address::PAGE_SIZE,
    command::*,
    pte::Entry,
    regs::EngineIndex,
    settings::{Mmu, Settings},
    slot::{Outcome, Slot},
};
use vnpu_math::Simd;
use vnpu_sim::{encode, Sim};

fn matches_the_reference(kind: Kind, count: u64) {
    for seed in seeds(count) {
        let mut sim = Sim::new();
        let case = Case::new(&mut sim, kind, seed);
        let reference = Reference::new(&case, case.contents(&sim));
        let result = sim.run(&case.job).map_err(|failure| failure.to_string());
        if let Err(error) = result.and_then(|_| reference.compare(case.contents(&sim))) {
            panic!("seed {seed}: {error}\n{}", case.command);
        }
    }
}

macro_rules! against_the_reference {
    ($($kind:ident: $count:literal,)*) => {$(
        #[test]
        fn $kind() {
            matches_the_reference(cases::$kind, $count);
        }
    )*};
}

against_the_reference! {
    fill: 20,
    copy: 20,
    convert: 500,
    unary: 400,
    binary: 400,
    ternary: 150,
    reduce: 400,
    rows: 200,
    gather: 100,
    scatter: 100,
    matmul: 150,
    conv: 120,
    pool: 120,
    depthwise: 80,
    matmul_row: 40,
}

#[test]
fn the_greatest_sums_of_bytes_do_not_saturate() {
    const SHAPE: Shape = [1, 1, 1, 1, 13, 64];
    for weight in [-128, -65, -64, 64, 65, 127i8] {
        let mut sim = Sim::new();
        let rows = |address, ty| Tensor::strided(address, ty, [0, 0, 0, 0, 64, 1]);
        let product = Product {
            dst: rows(sim.alloc(4 * 13 * 64), Type::I32),
            a: rows(sim.upload(&[255u8; 13 * 64]), Type::U8),
            b: rows(sim.upload(&[weight; 64 * 64]), Type::I8),
            ..Product::default()
        };
        sim.run(&[MatMul {
            shape: SHAPE,
            product,
            k: 64,
        }
        .into()])
            .unwrap();
        let sums = sim.read::<i32>(product.dst.address, 13 * 64);
        assert_eq!(sums, [64 * 255 * i32::from(weight); 13 * 64]);
    }
}

/// Multiplies 12 rows of 32 floats at `a` by ones, and returns the bits of the results at `dst`.
fn sum_rows(sim: &mut Sim, dst: u64, a: u64, columns: u32) -> Vec<u32> {
    let rows = |address, pitch| Tensor::strided(address, Type::F32, [0, 0, 0, 0, pitch, 1]);
    let product = Product {
        dst: rows(dst, columns as i32),
        a: rows(a, 32),
        b: rows(sim.upload(&[1f32; 32 * 32]), 32),
        ..Product::default()
    };
    let (shape, k) = ([1, 1, 1, 1, 12, columns], 32);
    sim.run(&[MatMul { shape, product, k }.into()]).unwrap();
    sim.read(dst, 12 * columns as usize)
}

#[test]
fn a_product_makes_nans_canonical_in_every_column() {
    let (mut sim, mut a) = (Sim::new(), [1f32; 12 * 32]);
    a[11 * 32] = f32::from_bits(0xffc1_2345);
    let (dst, a) = (sim.alloc(4096), sim.upload(&a));
    let results = sum_rows(&mut sim, dst, a, 27);
    assert_eq!(results[..11 * 27], [32f32.to_bits(); 11 * 27]);
    assert_eq!(results[11 * 27..], [0x7fc0_0000; 27]);
}

#[test]
fn a_tile_never_reads_its_own_results_through_a_page_that_is_mapped_twice() {
    let mut sim = Sim::new();
    let (dst, a) = (sim.alloc(4096), sim.upload(&[1f32; 12 * 32]));
    let (location, writable) = (sim.location(a), true);
    sim.map(dst, 0, Entry::Page { location, writable });
    sum_rows(&mut sim, dst, a, 32);
    assert_eq!(sim.read::<f32>(a, 12 * 32), [32.0; 12 * 32]);
}

#[test]
fn a_product_follows_pages_that_are_not_neighbours() {
    let mut sim = Sim::new();
    let (pages, a) = (sim.alloc(3 * 4096), sim.upload(&[1f32; 12 * 32]));
    let (location, writable) = (sim.location(pages + 2 * 4096), true);
    sim.map(pages + 4096, 0, Entry::Page { location, writable });
    sum_rows(&mut sim, pages + 4096 - 128, a, 32);
    let moved = sim.read::<f32>(pages + 2 * 4096, 11 * 32);
    assert_eq!(moved, [32.0; 11 * 32]);
}

#[test]
fn a_depthwise_convolution_converts_to_an_integer_output() {
    let (mut sim, input) = (Sim::new(), [1, 1, 1, 3, 3, 16]);
    let ones = Tensor::dense(sim.upload(&[1f32; 9 * 16]), Type::F32, &input).unwrap();
    let (dst, shape) = (sim.alloc(64), [1, 1, 1, 1, 1, 16]);
    let pool = Pool {
        shape,
        dst: Tensor::dense(dst, Type::I32, &shape).unwrap(),
        src: ones,
        weights: ones,
        window: Window {
            input: [1, 3, 3],
            kernel: [1, 3, 3],
            stride: [1; 3],
            dilation: [1; 3],
            pad: [0; 3],
        },
        op: PoolOp::Sum,
        ..Pool::default()
    };
    sim.run(&[pool.into()]).unwrap();
    assert_eq!(sim.read::<i32>(dst, 16), [9; 16]);
}

/// Checks that `run` on a chip with `settings` leaves the bits that a plain run does.
fn same_bits(settings: Settings, mut run: impl FnMut(&mut Sim, &Case)) {
    for (&kind, seed) in cases::KINDS
        .iter()
        .flat_map(|kind| seeds(40).map(move |seed| (kind, seed)))
    {
        let (mut plain, mut other) = (Sim::new(), Sim::with_settings(settings));
        let [first, second] = [&mut plain, &mut other].map(|sim| Case::new(sim, kind, seed));
        plain.run(&first.job).unwrap();
        run(&mut other, &second);
        assert!(
            first.contents(&plain) == second.contents(&other),
            "seed {seed}: {}",
            first.command
        );
    }
}

/// The names of the commands that the cases make.
fn names() -> BTreeSet<&'static str> {
    let name = |&kind| Case::new(&mut Sim::new(), kind, 1).command.name();
    cases::KINDS.iter().map(name).collect()
}

const TWO_ENGINES: Settings = Settings {
    compute_engines: 2,
    ..Settings::SOFT
};
const INCOHERENT: Settings = Settings {
    coherent: false,
    ..TWO_ENGINES
};

fn run(sim: &mut Sim, case: &Case) {
    sim.run(&case.job).unwrap();
}

#[test]
fn same_bits_with_every_instruction_set() {
    for simd in Simd::available()
        .into_iter()
        .filter(|&simd| simd != Simd::best())
    {
        same_bits(TWO_ENGINES, |sim, case| {
            sim.board.simd.set(simd);
            run(sim, case);
        });
    }
}

#[test]
fn same_bits_when_stopped_at_every_tile_and_moved() {
    let mut inside = BTreeSet::new();
    for settings in [TWO_ENGINES, INCOHERENT] {
        same_bits(settings, |sim, case| {
            let (report, stops) = sim.run_preempted(&encode(&case.job), 1).unwrap();
            assert_eq!(report.counters.commands, case.job.len() as u64);
            if case.job.len() == 1 && stops > 0 {
                inside.insert(case.command.name());
            }
        });
    }
    assert_eq!(inside, names(), "not all were stopped inside");
}

#[test]
fn same_bits_when_every_page_faults() {
    let mut faults = 0;
    same_bits(TWO_ENGINES, |sim, case| {
        let mut slot = Slot {
            flags: Slot::FAULTING,
            ..sim.slot(&encode(&case.job))
        };
        for &(address, size) in case.buffers.iter().chain([&(slot.commands, 1)]) {
            for page in (address..address + size as u64).step_by(PAGE_SIZE as usize) {
                sim.map(page, 0, Entry::Invalid);
            }
        }
        loop {
            let report = sim.run_slot(EngineIndex(faults as u8 % 2), slot);
            if report.outcome != Outcome::Faulted as u32 {
                break assert_eq!(report.outcome, Outcome::Done as u32);
            }
            // A page comes read-only if it was read, so a write in place faults again.
            let writable = report.cause != vnpu_hw::slot::Cause::ReadUnmapped as u32;
            sim.map(
                report.address,
                0,
                Entry::Page {
                    location: sim.location(report.address),
                    writable,
                },
            );
            slot.flags |= Slot::RESUME;
            faults += 1;
        }
    });
    assert!(faults > 1000);
}

#[test]
fn same_bits_with_caches_and_with_no_mmu() {
    same_bits(INCOHERENT, run);
    same_bits(
        Settings {
            mmu: Mmu::None,
            ..TWO_ENGINES
        },
        run,
    );
}

#[test]
fn same_bits_when_split() {
    let mut split = BTreeSet::new();
    same_bits(TWO_ENGINES, |sim, case| {
        let mut job = case.job.clone();
        for _ in 0..6 {
            let halve =
                |command: Command| command.split().map_or(vec![command], |(a, b)| vec![a, b]);
            job = job.into_iter().flat_map(halve).collect();
        }
        if job.len() > case.job.len() {
            assert!(job.last().unwrap().cost() <= case.command.cost());
            split.insert(case.command.name());
        }
        sim.run(&job).unwrap();
    });
    assert_eq!(split, names());
}

#[test]
fn what_another_job_left_in_scratch_memory_never_shows() {
    same_bits(TWO_ENGINES, |sim, case| {
        sim.soil(EngineIndex(0), 0x7f);
        run(sim, case);
    });
    // The padding of a packed matrix is the one output that no input decides.
    for ty in [Type::F32, Type::I8] {
        let (mut sim, size) = (Sim::new(), packed_size(ty, 3, 5) as usize);
        let (src, dst) = (
            Tensor::strided(sim.alloc(64), ty, [0, 0, 0, 0, 5, 1]),
            sim.alloc(size),
        );
        sim.soil(EngineIndex(0), 0x7f);
        sim.run(&[Pack {
            dst,
            src,
            k: 3,
            n: 5,
        }
        .into()])
            .unwrap();
        assert_eq!(sim.read::<u8>(dst, size), vec![0; size]);
    }
}

#[test]
fn commands_survive_encoding() {
    for &kind in cases::KINDS {
        let job = Case::new(&mut Sim::new(), kind, 1).job;
        let bytes = encode(&job);
        let decoded: Result<Vec<_>, _> = decode_all(&bytes).map(|(_, command)| command).collect();
        assert_eq!(decoded, Ok(job));
        assert_eq!(Command::decode(&bytes[..15]), Err(Invalid::Truncated));
    }
    let fill = Command::from(Fill {
        dst: 0x1000,
        size: 32,
        pattern: 7,
    });
    let words: Vec<u8> = [2 | 32 << 32, 0x1000, 32, 7u64]
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .collect();
    assert_eq!(encode(&[fill]), words);
    assert_eq!(
        fill.to_string(),
        "Fill { dst=0x1000 size=0x20 pattern=0x7 }"
    );
}
