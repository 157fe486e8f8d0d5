// SPDX-License-Identifier: MIT

//! Measures how fast a device computes, which differs a thousandfold between back ends.
//!
//! The probe is a matrix product, since emulation slows that more than any other command.

use crate::command::Fill;
use crate::{matmul, RecordOptions, Result, Vm};

/// No device is expected to take more than this many times a command's cost.
pub(crate) const WORST_SLOWDOWN: u64 = 10_000;

/// The sides of the matrices to try, in turn.
const SIDES: [u32; 2] = [64, 192];

/// A probe that takes this long is not swamped by the fixed cost of a job.
const LONG_ENOUGH_NS: u64 = 2_000_000;

/// How many times its cost a command takes. The first call on a device runs a few short jobs.
pub(crate) fn slowdown(vm: &Vm) -> Result<u64> {
    let known = &vm.device().0.slowdown;
    if let Some(&slowdown) = known.get() {
        return Ok(slowdown);
    }
    let queue = vm.queue()?;
    let whole = RecordOptions {
        whole: true,
        ..RecordOptions::default()
    };
    let time = |command| -> Result<u64> {
        queue.submit(&vm.record_with(&[command], whole)?)?.wait()?;
        Ok(queue.status()?.last_job.engine_ns)
    };
    let mut slowdown = WORST_SLOWDOWN;
    for side in SIDES {
        let matrices = vm.buffer((side * side) as usize * 8)?;
        // An emulator has short cuts for zeros.
        let fill = Fill {
            dst: matrices.address(),
            size: matrices.size() as u64,
            pattern: u64::from(1.1f32.to_bits()) * 0x1_0000_0001,
        };
        time(fill.into())?;
        let (factor, product) = (fill.dst, fill.dst + fill.size / 2);
        let probe = matmul(product, factor, factor, [side; 3])?;
        // The first run also pays for cold caches and for translating the code.
        let nanoseconds = time(probe)?.min(time(probe)?);
        slowdown = nanoseconds.div_ceil(probe.cost()).max(1);
        if nanoseconds >= LONG_ENOUGH_NS {
            break;
        }
    }
    Ok(*known.get_or_init(|| slowdown))
}
