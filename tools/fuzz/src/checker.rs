// SPDX-License-Identifier: MIT

//! The kernel checker, on whatever PTX compiles, with the chip as its judge.

use crate::job::small_chip;
use vnpu_check::{rehearse, Checks, Device, Ending, Extent, Job, Ledger, PAGE};
use vnpu_hw::{
    command::Launch,
    isa::{Form, Instruction, Opcode, Trap},
    regs::{self, EngineIndex},
    settings::Settings,
    slot::{Cause, Outcome, Report},
};
use vnpu_ptx::{Argument, Bundle, Cache, Geometry, Kernel};
use vnpu_sim::Sim;

const ENGINE: EngineIndex = EngineIndex(0);
/// A whole warp and part of another.
const THREADS: u32 = 40;
/// Enough for the stack of a kernel that recurses.
const MAX_LOCAL_BYTES: u32 = 24 << 10;
/// The tiles after which a launch is taken to be endless.
const TILES: u32 = 24;

/// The address of each buffer, which is one page, and what it holds before the launch.
struct Buffers([(u64, Vec<u8>); 2]);

impl Device for Buffers {
    fn read(&mut self, address: u64, page: &mut [u8]) -> bool {
        let found = self.0.iter().find(|buffer| buffer.0 == address);
        found
            .map(|buffer| page.copy_from_slice(&buffer.1))
            .is_some()
    }
}

/// The launch's report, if it ends in time.
fn run_on_chip(sim: &mut Sim, launch: Launch) -> Option<Report> {
    let slot = sim.slot(&vnpu_sim::encode(&[launch.into()]));
    let (number, chip, mut tiles) = (sim.submit(ENGINE, slot), sim.chip.clone(), 0);
    sim.on_tile(move |board| {
        tiles += 1;
        if tiles == TILES {
            chip.write(board, regs::engine::offset(ENGINE, regs::engine::RESET), 1);
        }
    });
    sim.poll(ENGINE);
    sim.report(ENGINE, number)
}

fn is_bad_access(report: &Report) -> bool {
    if report.cause != Cause::BadKernel as u32 {
        return report.outcome != Outcome::Done as u32;
    }
    match Trap::from_address(report.address).0 {
        Trap::SharedAddress | Trap::ArgumentAddress | Trap::Misaligned => true,
        Trap::Barrier | Trap::Requested => false,
        trap => panic!("the compiler made code that ends with {trap:?}"),
    }
}

fn may_loop(kernel: &Kernel) -> bool {
    (0..).zip(&kernel.code).any(|(at, &word)| {
        let form = Instruction(word).opcode().map(Opcode::form);
        matches!(form, Some(Form::Branch(_))) && Instruction(word).offset() <= at
    })
}

/// Runs the kernel `k` on the chip, and then rehearses it. Returns `None` if it cannot.
fn compare(bundle: &Bundle) -> Option<()> {
    let kernel = (bundle.kernel_for_checking("k", THREADS, &Cache(None))).ok()?;
    assert_eq!(kernel.notes.instructions.len(), kernel.code.len());
    if bundle.data_bytes() > PAGE as u64 || kernel.local_bytes > MAX_LOCAL_BYTES {
        return None;
    }
    let mut sim = small_chip(Settings::SOFT);
    let [out, data] = [(); 2].map(|()| sim.alloc(PAGE));
    for symbol in bundle.symbols() {
        sim.write(data + u64::from(symbol.offset), &symbol.initial(data));
    }
    let mut buffers = Buffers([out, data].map(|start| (start, sim.read(start, PAGE))));
    let geometry = Geometry::linear(2, THREADS);
    let launch = kernel.launch(&geometry, &[Argument::Bytes(&out.to_le_bytes())]);
    let (launch, bank) = launch.ok()?;
    let launch = Launch {
        code: sim.upload(&kernel.image()),
        arguments: sim.upload(&bank),
        local: sim.alloc((kernel.local_bytes * THREADS) as usize),
        data,
        ..launch
    };
    let report = run_on_chip(&mut sim, launch)?;
    // The checker goes on after a bad access, and follows an endless loop for minutes.
    if is_bad_access(&report) && may_loop(&kernel) {
        return None;
    }

    let ledger = Ledger::default();
    for start in [out, data] {
        ledger.add(Extent {
            start,
            size: PAGE as u64,
            ..Extent::default()
        });
    }
    let job = Job {
        bundle,
        kernel: &kernel,
        launch,
        bank: &bank,
        dynamic_shared_bytes: 0,
        views: &[],
        checks: Checks::default(),
    };
    let mut is_clean = true;
    let outcome = rehearse(&job, &ledger, &mut buffers, &mut |_| is_clean = false);
    if is_clean {
        assert!(!is_bad_access(&report), "missed {report:x?} in {kernel}");
        assert_eq!(outcome.ending, Ending::Complete, "{kernel}");
    }
    Some(())
}

pub fn run(input: &[u8]) -> bool {
    let bundle = Bundle::from_ptx(&String::from_utf8_lossy(input));
    bundle.is_ok_and(|bundle| compare(&bundle).is_some())
}
