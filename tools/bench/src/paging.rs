// SPDX-License-Identifier: MIT

//! What one client's page faults cost another.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{anyhow, ensure, Result};
use libvnpu::command::{Command, Fill};
use libvnpu::{Device, Queue};

use crate::figure::{median, time, Figure};
use crate::work::{client, product};

/// Writes one word in each large page of fresh memory, so that it does little but fault.
fn fault(queue: &Queue, stop: &AtomicBool) -> Result<()> {
    while !stop.load(Ordering::Relaxed) {
        // The allocator maps this much anew, and touches none of it.
        let mut memory = vec![0u64; 8 << 20];
        let touch = |page: &mut [u64]| {
            Command::from(Fill {
                dst: page.as_mut_ptr() as u64,
                size: 8,
                pattern: 1,
            })
        };
        queue.run(&memory.chunks_mut(1 << 18).map(touch).collect::<Vec<_>>())?;
        ensure!(memory[0] == 1, "the job did not reach the memory");
    }
    Ok(())
}

pub fn bystander() -> Result<Vec<Figure>> {
    const SIDE: u32 = 1024;
    const JOBS: usize = 16;
    let device = Device::open_default()?;
    // SAFETY: Only `fault` uses the VM. It waits for its job, which writes to its own vector.
    let faulting = unsafe { device.sva_vm() }?.queue()?;
    let queue = client()?;
    let list = product(&queue, SIDE, 1)?;
    let work = JOBS as f64 * 2.0 * f64::from(SIDE).powi(3) / 1e9;
    let rate =
        || time(|| queue.submit_all(&[&list; JOBS], &[])?.wait()).map(|seconds| work / seconds);

    let (mut alone, mut beside) = (Vec::new(), Vec::new());
    for _ in 0..7 {
        alone.push(rate()?);
        let stop = AtomicBool::new(false);
        beside.push(thread::scope(|scope| {
            let faulter = scope.spawn(|| fault(&faulting, &stop));
            let rate = rate();
            stop.store(true, Ordering::Relaxed);
            faulter
                .join()
                .map_err(|_| anyhow!("the faulting client panicked"))??;
            anyhow::Ok(rate?)
        })?);
    }
    ensure!(device.statistics()?.page_faults > 0, "nothing faulted");
    let mode = if device.properties().fault_stalls {
        "stall"
    } else {
        "switch"
    };
    let what = format!("Matmuls beside a faulting client, fault={mode}");
    Ok(vec![
        Figure::new(what, median(beside), "GFLOP/s").beside("alone", median(alone))
    ])
}
