// SPDX-License-Identifier: MIT

//! Native kernels: printed, and launched.

use crate::job::{self, Job, DATA};
use vnpu_hw::{command::Launch, isa::Instruction};
use vnpu_ptx::{Argument, Bundle, Cache, Geometry};

pub fn run(input: &[u8]) -> bool {
    let Some(job) = Job::parse(input) else {
        return false;
    };
    for word in job.data.as_chunks().0 {
        assert!(!Instruction(u64::from_le_bytes(*word))
            .to_string()
            .is_empty());
    }
    job.run()
}

/// A job that launches the module's kernel, unless that recurses: its stacks would not fit.
fn seed(ptx: &str, threads: u32) -> Option<Vec<u8>> {
    let bundle = Bundle::compile(ptx, None).unwrap();
    let kernel = bundle.kernel("k", threads, &Cache(None)).unwrap();
    let out = (DATA + 0x4000).to_le_bytes();
    let launch = kernel.launch(&Geometry::linear(2, threads), &[Argument::Bytes(&out)]);
    let (launch, bank) = launch.unwrap();
    let launch = Launch {
        arguments: DATA,
        code: DATA + bank.len() as u64,
        data: DATA + 0x5000,
        local: DATA + 0x6000,
        completion_address: DATA + 0x3000,
        ..launch
    };
    (kernel.local_bytes * threads < 40 << 10)
        .then(|| job::input(&[launch.into()], &[bank, kernel.image()].concat()))
}

pub fn seeds() -> Vec<Vec<u8>> {
    // Only a block of whole warps runs in lockstep.
    let both = |ptx: String| [40, 64].map(|threads| seed(&ptx, threads));
    crate::ptx::modules().flat_map(both).flatten().collect()
}
