// SPDX-License-Identifier: MIT

//! `vnpu top`: who is using a device, now. Watching neither wakes it nor takes its resources.

mod clients;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use libvnpu::{sys, Device, Node};
use serde::Serialize;

use crate::select::Select;
use crate::sensors::Sensors;
use crate::units::bytes;
use clients::Usage;

/// Show a device's engines, memory, sensors and clients, live.
///
/// Only root sees the clients of other users. Ctrl-C ends it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vnpu top --json | jq '.clients[].name'")]
pub struct Args {
    /// The time that each sample covers
    #[arg(long, value_name = "MS", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(10..))]
    interval_ms: u32,
    /// Print one sample and exit, as it does when the output is no terminal
    #[arg(long)]
    once: bool,
    /// Print one sample as JSON and exit
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    select: Select,
}

/// The counters at one moment.
struct Reading {
    time: Instant,
    statistics: sys::drm_vnpu_statistics,
    clients: BTreeMap<u64, Usage>,
}

/// What happened between two readings. Each percentage is of all the engines of its kind.
#[derive(Serialize)]
struct Sample {
    device: String,
    wedged: bool,
    compute_percent: f64,
    copy_percent: f64,
    system_bytes: u64,
    local_bytes: u64,
    local_size: u64,
    sensors: Option<Sensors>,
    jobs_per_second: f64,
    preemptions_per_second: f64,
    page_faults_per_second: f64,
    /// These count from when the driver was bound.
    jobs_failed: u64,
    hangs: u64,
    engine_resets: u64,
    device_resets: u64,
    /// The busiest first.
    clients: Vec<Client>,
}

#[derive(Serialize)]
struct Client {
    id: u64,
    pid: u32,
    name: String,
    compute_percent: f64,
    copy_percent: f64,
    system_bytes: u64,
    local_bytes: u64,
}

impl Reading {
    fn take(device: &Device) -> Result<Self> {
        Ok(Self {
            clients: clients::of(device.path()),
            statistics: device.statistics()?,
            time: Instant::now(),
        })
    }

    fn since(&self, before: &Self, node: &Node, device: &Device) -> Result<Sample> {
        let seconds = (self.time - before.time).as_secs_f64();
        let rate = |now: u64, then: u64| now.saturating_sub(then) as f64 / seconds;
        // The counters and the clock are not read at quite the same moment.
        let percent =
            |now, then, engines: u32| (rate(now, then) / 1e7 / f64::from(engines)).min(100.0);
        let chip = device.properties();
        let client = |(&id, now): (&u64, &Usage)| {
            let then = before.clients.get(&id).cloned().unwrap_or_default();
            Client {
                id,
                pid: now.pid,
                name: now.name.clone(),
                compute_percent: percent(now.compute_ns, then.compute_ns, chip.compute_engines),
                copy_percent: percent(now.copy_ns, then.copy_ns, chip.copy_engines),
                system_bytes: now.system_bytes,
                local_bytes: now.local_bytes,
            }
        };
        let mut clients: Vec<_> = self.clients.iter().map(client).collect();
        let busy = |client: &Client| client.compute_percent + client.copy_percent;
        clients.sort_by(|a, b| busy(b).total_cmp(&busy(a)));
        let (now, then, memory) = (self.statistics, before.statistics, device.memory()?);
        Ok(Sample {
            device: device.path().display().to_string(),
            wedged: now.wedged != 0,
            compute_percent: percent(now.compute_ns, then.compute_ns, chip.compute_engines),
            copy_percent: percent(now.copy_ns, then.copy_ns, chip.copy_engines),
            system_bytes: memory.system.used,
            local_bytes: memory.local.used,
            local_size: memory.local.size,
            sensors: Sensors::read(node),
            jobs_per_second: rate(now.jobs_completed, then.jobs_completed),
            preemptions_per_second: rate(now.preemptions, then.preemptions),
            page_faults_per_second: rate(now.page_faults, then.page_faults),
            jobs_failed: now.jobs_failed,
            hangs: now.hangs,
            engine_resets: now.engine_resets,
            device_resets: now.device_resets,
            clients,
        })
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bar = |percent: f64| format!("[{:40}]", "|".repeat((percent * 0.4).round() as usize));
        writeln!(
            f,
            "{}{}",
            self.device,
            if self.wedged { ": WEDGED" } else { "" }
        )?;
        for (kind, percent) in [
            ("compute", self.compute_percent),
            ("copy", self.copy_percent),
        ] {
            writeln!(f, "{kind:8}{} {percent:.1} %", bar(percent))?;
        }
        let full = bar(100.0 * self.local_bytes as f64 / self.local_size.max(1) as f64);
        writeln!(
            f,
            "local   {full} {} of {}",
            bytes(self.local_bytes),
            bytes(self.local_size)
        )?;
        writeln!(f, "system  {}", bytes(self.system_bytes))?;
        if let Some(sensors) = &self.sensors {
            writeln!(f, "sensors {sensors}")?;
        }
        writeln!(
            f,
            "rates   {:.0} jobs/s, {:.0} preemptions/s, {:.0} page faults/s",
            self.jobs_per_second, self.preemptions_per_second, self.page_faults_per_second
        )?;
        writeln!(
            f,
            "totals  {} failed jobs, {} hangs, {} engine resets, {} device resets",
            self.jobs_failed, self.hangs, self.engine_resets, self.device_resets
        )?;
        writeln!(
            f,
            "\n    PID  CLIENT  COMPUTE     COPY      LOCAL     SYSTEM  NAME"
        )?;
        for client in &self.clients {
            let Client {
                id,
                pid,
                compute_percent: compute,
                copy_percent: copy,
                ..
            } = client;
            let [local, system] = [client.local_bytes, client.system_bytes].map(bytes);
            // A process chooses its name, so it is printed with escapes.
            let name = client.name.escape_debug();
            writeln!(
                f,
                "{pid:7} {id:7} {compute:6.1} % {copy:6.1} % {local:>10} {system:>10}  {name}"
            )?;
        }
        Ok(())
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";
    let node = args.select.node()?;
    let device = Device::open(&node.path)?;
    let mut out = io::stdout().lock();
    let mut before = Reading::take(&device)?;
    loop {
        std::thread::sleep(Duration::from_millis(args.interval_ms.into()));
        let now = Reading::take(&device)?;
        let sample = now.since(&before, &node, &device)?;
        if args.json {
            writeln!(out, "{}", crate::plain::json(&sample)?)?;
        } else if args.once || !out.is_terminal() {
            write!(out, "{sample}")?;
        } else {
            let height = rustix::termios::tcgetwinsize(&out).map_or(0, |size| size.ws_row.into());
            let room = usize::checked_sub(height, 1).unwrap_or(usize::MAX);
            let text = sample.to_string();
            let screen: String = text.split_inclusive('\n').take(room).collect();
            write!(out, "{HOME_AND_CLEAR}{screen}")?;
            before = now;
            continue;
        }
        return Ok(ExitCode::SUCCESS);
    }
}
