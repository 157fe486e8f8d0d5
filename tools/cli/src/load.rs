// SPDX-License-Identifier: MIT

//! `vnpu load`: runs a mix of clients on a device, and reports what each got.

mod client;
mod mix;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{anyhow, Context, Result};
use libvnpu::Device;
use serde::Serialize;

use crate::select::Select;
use crate::units::nanoseconds;
use client::Client;
use mix::Mix;

/// The time allowed for starting each client's thread. All clients then begin together, so that
/// the first do not have the device to themselves.
const LEAD: Duration = Duration::from_millis(3);

const EXAMPLE: &str = r#"Example:
  vnpu vm --set preempt=packet -- vnpu load tools/cli/mixes/urgent.toml

A mix:
  seconds = 3

  [[client]]
  name = "camera"
  count = 1           # how many such clients
  priority = "high"   # low, normal, high or realtime
  matmul = 128        # a job multiplies square matrices of this side...
  commands = 1        # ...this many times
  rate = 100          # jobs a second; without it, the client keeps its queue full
  memory_mb = 0       # local memory that must be present while a job runs
  fault_mb = 0        # fresh memory that each job touches by SVA"#;

/// Run a mix of clients, and report their latencies and their shares of the engines.
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// A TOML file that describes the clients
    mix: PathBuf,
    /// Print a JSON array, with an object for each client
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    select: Select,
}

#[derive(Serialize)]
struct Row {
    name: String,
    jobs: usize,
    jobs_per_second: f64,
    /// Of all the compute engines' time.
    engine_percent: f64,
    /// From submit to completion.
    p50_ns: u64,
    p90_ns: u64,
    p99_ns: u64,
    max_ns: u64,
}

/// The least of the sorted values that `percent` % of them do not exceed.
fn percentile(sorted: &[u64], percent: usize) -> u64 {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted
        .get(rank.saturating_sub(1))
        .copied()
        .unwrap_or_default()
}

fn measure(client: &Client, start: Instant, length: Duration) -> Result<Row> {
    let before = client.engine_share_ns()?;
    thread::sleep(start.saturating_duration_since(Instant::now()));
    let mut latencies = client.run(start, length)?;
    // Its last job may end well after the others have stopped.
    let elapsed = start.elapsed().max(length);
    let used = client.engine_share_ns()? - before;
    latencies.sort_unstable();
    let [p50_ns, p90_ns, p99_ns, max_ns] = [50, 90, 99, 100].map(|p| percentile(&latencies, p));
    Ok(Row {
        name: client.name.clone(),
        jobs: latencies.len(),
        jobs_per_second: latencies.len() as f64 / elapsed.as_secs_f64(),
        engine_percent: 100.0 * used as f64 / elapsed.as_nanos() as f64,
        p50_ns,
        p90_ns,
        p99_ns,
        max_ns,
    })
}

fn print(rows: &[Row], out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "CLIENT              JOBS   JOBS/S   ENGINE       P50       P90       P99       MAX"
    )?;
    for row in rows {
        let name = row.name.escape_debug().to_string();
        let Row {
            jobs,
            jobs_per_second: rate,
            engine_percent: share,
            ..
        } = row;
        write!(out, "{name:16} {jobs:7} {rate:8.1} {share:6.1} %")?;
        for latency in [row.p50_ns, row.p90_ns, row.p99_ns, row.max_ns] {
            write!(out, " {:>9}", nanoseconds(latency))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Opens the device from a thread of the client's name, by which traces and dumps then know it.
fn open_as(name: &str, path: &Path) -> Result<Device> {
    let (thread, path) = (thread::Builder::new(), path.to_owned());
    let opener = (thread.name(name.replace('\0', " "))).spawn(move || Device::open(path))?;
    Ok(opener.join().map_err(|_| anyhow!("a thread panicked"))??)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = args.mix.display();
    let text = fs::read_to_string(&args.mix).with_context(|| format!("cannot read {file}"))?;
    let mix = Mix::parse(&text).with_context(|| file.to_string())?;
    let path = args.select.node()?.path;
    let mut clients = Vec::new();
    for (name, kind) in mix.clients() {
        let client = Client::new(open_as(&name, &path)?, name.clone(), kind);
        clients.push(client.with_context(|| format!("client {name:?}"))?);
    }

    let (start, length) = (Instant::now() + LEAD * clients.len() as u32, mix.length());
    let rows = thread::scope(|scope| {
        let spawn = |client| (client, scope.spawn(move || measure(client, start, length)));
        let threads: Vec<_> = clients.iter().map(spawn).collect();
        let rows = threads.into_iter().map(|(client, thread)| {
            let row = thread
                .join()
                .unwrap_or_else(|_| Err(anyhow!("its thread panicked")));
            row.with_context(|| format!("client {:?}", client.name))
        });
        rows.collect::<Result<Vec<_>>>()
    })?;

    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", crate::plain::json(&rows)?)?;
    } else {
        print(&rows, &mut out)?;
    }
    Ok(ExitCode::SUCCESS)
}

#[test]
fn percentiles_go_by_nearest_rank() {
    let values = Vec::from_iter(1..=10);
    assert_eq!(
        [50, 90, 99, 100].map(|p| percentile(&values, p)),
        [5, 9, 10, 10]
    );
    assert_eq!((percentile(&[7], 50), percentile(&[], 50)), (7, 0));
}
