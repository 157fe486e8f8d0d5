// SPDX-License-Identifier: MIT

//! Kernels on two engines pass values to each other through caches that are not coherent.

use vnpu_hw::command::{Command, WaitValue};
use vnpu_hw::regs::EngineIndex;
use vnpu_hw::slot::{Outcome, Slot};
use vnpu_ptx::{Argument, Geometry};
use vnpu_sim::encode;
use zerocopy::IntoBytes;

use crate::harness::{compile, wrap, Device, Mode};

/// The flag and the data that a consumer sees, after it has cached their old values and a producer
/// has then run. Neither job ends meanwhile, so only the kernels' own instructions flush.
///
/// `publish` sets the flag at `%out`, and `observe` reads it into `%r0`. The data is a page on.
fn passed(publish: &str, observe: &str) -> [u32; 2] {
    let mut device = Device::new(Mode::Cached);
    let (memory, gates) = (device.upload(&[0u32; 2048]), device.upload(&[0u64; 2]));
    let mut kernel = |body: &str| {
        let (bundle, arguments) = (compile(&wrap(body)), [Argument::Bytes(memory.as_bytes())]);
        Command::from(device.load(&bundle, "k", Geometry::linear(1, 1), &arguments))
    };
    let wait = |address| Command::from(WaitValue { address, value: 1 });
    let consumer = [
        kernel("ld.u32 %r0, [%out]; ld.u32 %r1, [%out+4096];"),
        wait(gates),
        kernel(&format!(
            "{observe}; ld.u32 %r1, [%out+4096]; st.v2.u32 [%out+8], {{%r0, %r1}};"
        )),
    ];
    let producer = [
        kernel(&format!("st.u32 [%out+4096], 42; {publish};")),
        wait(gates + 8),
    ];

    let sim = &mut device.sim;
    let numbers = [(0, &consumer[..]), (1, &producer)].map(|(engine, job)| {
        let job = encode(job);
        let slot = Slot {
            commands: sim.upload(&job),
            ..sim.slot(&job)
        };
        let number = sim.submit(EngineIndex(engine), slot);
        sim.poll(EngineIndex(engine));
        number
    });
    sim.write(gates, &[1u64]);
    let report = sim.finish(EngineIndex(0), numbers[0]);
    assert_eq!(report.outcome, Outcome::Done as u32);
    sim.read::<[u32; 2]>(memory + 8, 1)[0]
}

#[test]
fn every_release_pairs_with_every_acquire() {
    for publish in [
        "st.release.gpu.u32 [%out], 1",
        "st.release.sys.global.u32 [%out], 1",
        "red.release.gpu.add.u32 [%out], 1",
        "atom.acq_rel.exch.b32 %r0, [%out], 1",
        "fence.acq_rel.gpu; st.relaxed.gpu.u32 [%out], 1",
        "membar.gl; st.volatile.global.u32 [%out], 1",
    ] {
        for observe in [
            "ld.acquire.gpu.u32 %r0, [%out]",
            "ld.acquire.sys.global.u32 %r0, [%out]",
            "atom.acquire.gpu.or.b32 %r0, [%out], 0",
            "ld.relaxed.gpu.u32 %r0, [%out]; fence.acq_rel.gpu",
            "ld.volatile.u32 %r0, [%out]; membar.gl",
        ] {
            assert_eq!(passed(publish, observe), [1, 42], "{publish}; {observe}");
        }
    }
}

#[test]
fn an_ordering_within_the_block_passes_nothing() {
    let [publish, observe] = [
        "st.release.gpu.u32 [%out], 1",
        "ld.acquire.gpu.u32 %r0, [%out]",
    ];
    assert_eq!(passed(&publish.replace("gpu", "cta"), observe), [0, 0]);
    assert_eq!(passed(publish, &observe.replace("gpu", "cta")), [0, 0]);
}
