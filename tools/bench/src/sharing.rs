// SPDX-License-Identifier: MIT

//! How well clients share one engine: fairness, the latency of urgent work, and the cost of slicing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use libvnpu::command::{Delay, WaitValue};
use libvnpu::{Device, Engine, Preempt, Priority, QueueOptions};

use crate::figure::{interleave, median, time, Figure};
use crate::work::{client, job, product};

/// Jain's index of the engine time that clients with jobs of these lengths get.
fn jain_index(lengths_ns: [u64; 8]) -> Result<f64> {
    const WINDOW: Duration = Duration::from_secs(3);
    // Three times a fair share, so that no client runs out.
    let backlog_ns = WINDOW.as_nanos() as u64 * 3 / 8;

    // Nothing starts until all have submitted.
    let vm = Device::open_default()?.vm()?;
    let gate = vm.buffer(8)?;
    let wait = WaitValue {
        address: gate.address(),
        value: 1,
    };
    let copier = vm.queue_with(QueueOptions {
        engine: Engine::Copy,
        ..QueueOptions::default()
    })?;
    let opened = copier.submit(&vm.record(&[wait.into()])?)?;
    let mut clients = Vec::new();
    for nanoseconds in lengths_ns {
        let queue = client()?;
        let list = job(queue.vm(), &[Delay { nanoseconds }.into()], &[])?;
        let backlog = vec![&list; backlog_ns.div_ceil(nanoseconds) as usize];
        clients.push((queue.submit_all(&backlog, &[&opened])?, queue));
    }
    gate.write(0, &[1u64])?;
    opened.wait()?;
    sleep(WINDOW);

    let (mut sum, mut squares) = (0.0, 0.0);
    for (last, queue) in &clients {
        let used = queue.status()?.engine_ns as f64;
        ensure!(!last.is_done()?, "a client ran out of work");
        (sum, squares) = (sum + used, squares + used * used);
    }
    Ok(sum * sum / (clients.len() as f64 * squares))
}

pub fn fairness() -> Result<Vec<Figure>> {
    let lengths = std::array::from_fn(|i| (1e5 * 1000f64.powf(i as f64 / 7.0)) as u64);
    let figure = Figure::new(
        "Jain's index, 8 clients, jobs of 0.1 to 100 ms",
        jain_index(lengths)?,
        "",
    );
    Ok(vec![figure.at_least(0.99)])
}

pub fn slicing() -> Result<Vec<Figure>> {
    const SIDE: u32 = 1024;
    const JOBS: usize = 16;
    let (first, second) = (client()?, client()?);
    let lists = [product(&first, SIDE, 1)?, product(&second, SIDE, 1)?];
    let alone = &mut || Ok(first.submit_all(&[&lists[0]; JOBS], &[])?.wait()?);
    let sliced = &mut || {
        let other = second.submit_all(&[&lists[1]; JOBS / 2], &[])?;
        first.submit_all(&[&lists[0]; JOBS / 2], &[])?.wait()?;
        Ok(other.wait()?)
    };
    let work = JOBS as f64 * 2.0 * f64::from(SIDE).powi(3) / 1e9;
    let [alone, sliced] = interleave(11, [alone, sliced])?.map(|seconds| work / seconds);
    let figure = Figure::new("Two time-sliced clients, 1024³ matmuls", sliced, "GFLOP/s");
    Ok(vec![figure.beside("one alone", alone).at_least(0.95)])
}

pub fn latency() -> Result<Vec<Figure>> {
    const ROUNDS: usize = 3;
    const SAMPLES: u64 = 50;
    // A chip that cannot preempt gives fewer samples, since each takes a whole job.
    const ROUND_TIME: Duration = Duration::from_millis(1500);

    let vm = Device::open_default()?.vm()?;
    let urgent = vm.queue_with(QueueOptions {
        priority: Priority::High,
        ..QueueOptions::default()
    })?;
    let (short, hog) = (product(&urgent, 128, 1)?, client()?);
    let long = product(&hog, 4096, 8)?;
    let sample = |samples: &mut Vec<f64>| -> Result<()> {
        let start = Instant::now();
        for index in (0..SAMPLES).take_while(|_| start.elapsed() < ROUND_TIME) {
            // Uneven pauses, so that the arrivals do not lock on to the tiles.
            sleep(Duration::from_micros(3000 + index * 997 % 4000));
            samples.push(time(|| urgent.submit(&short)?.wait())? * 1e6);
        }
        Ok(())
    };
    let (mut idle, mut loaded) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        sample(&mut idle)?;
        let queue = hog.vm().queue()?;
        let last = queue.submit_all(&[&long; 16], &[])?;
        sample(&mut loaded)?;
        ensure!(!last.is_done()?, "the load ran out of work");
        // This cancels the load, and the engine is idle again once it has run something else.
        drop((queue, last));
        hog.run(&[])?;
    }

    let preempt = vm.device().properties().preempt;
    let what = format!("Urgent 128³ matmul under a 4096³ one, preempt={preempt}");
    let figure = Figure::new(what, median(loaded), "µs").beside("an idle engine", median(idle));
    Ok(vec![if preempt == Preempt::Tile {
        figure.at_most(2.0)
    } else {
        figure
    }])
}
