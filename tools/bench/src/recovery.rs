// SPDX-License-Identifier: MIT

//! How soon the device works again, after a hang and after losing its power.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{ensure, Result};
use libvnpu::command::{Nop, Timestamp};
use libvnpu::Node;
use vnpu_hw::dump::{Header, Rung};
use zerocopy::FromBytes;

use crate::figure::{median, time, Figure};
use crate::work::client;

const ROUNDS: usize = 9;

/// A file in sysfs or debugfs, changed until this is dropped.
struct Setting(PathBuf, Vec<u8>);

impl Setting {
    fn new(file: PathBuf, value: &str) -> Result<Self> {
        let before = fs::read(&file)?;
        fs::write(&file, value)?;
        Ok(Self(file, before))
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        _ = fs::write(&self.0, &self.1);
    }
}

fn poll<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        ensure!(
            start.elapsed() < Duration::from_secs(30),
            "{what} never came"
        );
        thread::sleep(Duration::from_millis(10));
    }
}

/// The header of a dump that was taken after `time_ns`.
fn dump_after(time_ns: u64) -> Option<Header> {
    let dumps = fs::read_dir("/sys/class/devcoredump").ok()?.flatten();
    let contents = dumps.filter_map(|dump| fs::read(dump.path().join("data")).ok());
    let mut headers = contents.filter_map(|bytes| Some(Header::read_from_prefix(&bytes).ok()?.0));
    headers.find(|header| header.time_ns > time_ns)
}

/// Microseconds from the time in the dump to the clock that a waiting job's first command reads.
fn recover(inject: &Path, faults: &[&str], rung: Rung) -> Result<f64> {
    let (guilty, innocent) = (client()?, client()?);
    let clock = innocent.vm().buffer(8)?;
    let stamp = innocent.vm().record(&[Timestamp {
        address: clock.address(),
    }
    .into()])?;
    let nothing = guilty.vm().record(&[Nop {}.into()])?;
    let samples = (0..5).map(|_| innocent.vm().device().timestamp());
    let mut samples = samples.collect::<Result<Vec<_>, _>>()?;
    samples.sort_by_key(|sample| sample.deviation_ns);
    let clocks = samples[0];

    faults
        .iter()
        .try_for_each(|fault| fs::write(inject, fault))?;
    let hung = guilty.submit(&nothing)?;
    ensure!(
        !hung.wait_for(Duration::from_millis(10))?,
        "the job did not hang"
    );
    innocent.submit(&stamp)?.wait()?;
    let dump = poll("the dump", || dump_after(clocks.cpu_ns))?;
    ensure!(dump.rung == rung as u32, "the recovery took another course");
    let since_sample = clock.to_vec::<u64>()?[0] as f64 - clocks.device_ns as f64;
    let running = (clocks.cpu_ns + clocks.deviation_ns / 2) as f64 + since_sample;
    Ok((running - dump.time_ns as f64) / 1e3)
}

pub fn resets() -> Result<Vec<Figure>> {
    let folder = PathBuf::from("/sys/kernel/debug/accel").join(Node::find(None)?.parent);
    let _patience = Setting::new(folder.join("preempt_timeout_ms"), "100")?;
    let queue = client()?;
    let nothing = queue.vm().record(&[])?;
    let cases = [
        (
            "an engine reset",
            &["ignore-preemption"][..],
            Rung::EngineReset,
        ),
        (
            "a device reset",
            &["fail-engine-reset", "ignore-preemption"],
            Rung::DeviceReset,
        ),
    ];
    let mut figures = Vec::new();
    for (what, faults, rung) in cases {
        let (mut recoveries, mut jobs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            recoveries.push(recover(&folder.join("inject"), faults, rung)?);
            jobs.push(time(|| queue.submit(&nothing)?.wait())? * 1e6);
        }
        let what = format!("Hang detected to next job running, by {what}");
        figures
            .push(Figure::new(what, median(recoveries), "µs").beside("an empty job", median(jobs)));
    }
    Ok(figures)
}

pub fn wake() -> Result<Vec<Figure>> {
    let power = PathBuf::from(format!(
        "/sys/class/accel/accel{}/device/power",
        Node::find(None)?.index
    ));
    let _delay = Setting::new(power.join("autosuspend_delay_ms"), "100")?;
    let queue = client()?;
    let nothing = queue.vm().record(&[])?;
    let job = || time(|| queue.submit(&nothing)?.wait()).map(|seconds| seconds * 1e6);
    let (mut cold, mut warm) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let status = || fs::read_to_string(power.join("runtime_status")).ok();
        poll("the suspend", || {
            status().filter(|status| status == "suspended\n")
        })?;
        cold.push(job()?);
        warm.push(job()?);
    }
    let figure = Figure::new(
        "Empty job that wakes the chip from D3hot",
        median(cold),
        "µs",
    );
    Ok(vec![figure.beside("an awake chip", median(warm))])
}
