// SPDX-License-Identifier: MIT

//! A real device, on either back end, gives the bits that the model gives here.

use crate::{
    cases::{Case, KINDS},
    seeds,
};
use libvnpu::Device;
use vnpu_hw::{address::LARGE_PAGE_SIZE, settings::Settings};
use vnpu_sim::Sim;

const MEMORY: usize = 16 << 20;

#[test]
#[ignore = "needs a device"]
fn same_bits_on_the_device() {
    let vm = Device::open_default().unwrap().vm().unwrap();
    let buffer = vm.buffer(MEMORY + LARGE_PAGE_SIZE as usize).unwrap();
    let queue = vm.queue().unwrap();
    // With the same addresses on both sides, one job serves both.
    let base = buffer.address().next_multiple_of(LARGE_PAGE_SIZE);
    let offset = (base - buffer.address()) as usize;
    let settings = Settings {
        local_mb: 0,
        ..Settings::SOFT
    };
    for (&kind, seed) in KINDS
        .iter()
        .flat_map(|kind| seeds(6).map(move |seed| (kind, seed)))
    {
        let mut sim = Sim::with_memory(settings, base, MEMORY);
        let case = Case::new(&mut sim, kind, seed);
        let mut memory = sim.read::<u8>(base, sim.allocated());
        buffer.write(offset, &memory).unwrap();
        queue.run(&case.job).unwrap();
        buffer.read(offset, &mut memory).unwrap();
        sim.run(&case.job).unwrap();
        assert!(
            memory == sim.read::<u8>(base, memory.len()),
            "seed {seed}: {}",
            case.command
        );
    }
}
