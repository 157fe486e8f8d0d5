// SPDX-License-Identifier: MIT

//! The program behind `make bench`. It runs on the host, and runs itself in the guests that it needs.

mod checker;
mod chip;
mod figure;
mod launches;
mod machines;
mod manual;
mod models;
mod opencl;
mod overhead;
mod paging;
mod recovery;
mod sharing;
mod transfers;
mod work;

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{ensure, Context, Result};
use clap::Parser;

use figure::{Figure, Outcome, Run};

/// A benchmark's name, where it runs, and the function that measures it.
struct Benchmark(&'static str, Place, fn() -> Result<Vec<Figure>>);

#[derive(PartialEq)]
enum Place {
    Host,
    /// In a guest with these options of `vnpu vm`. Neighbours with the same options share one.
    Guest(&'static str),
}

const PCI: Place = Place::Guest("--backend pci");
/// One guest nanosecond is one instruction.
const COUNTED: Place = Place::Guest("--backend soft --icount");

#[rustfmt::skip]
const BENCHMARKS: &[Benchmark] = &[
    Benchmark("fairness", PCI, sharing::fairness),
    Benchmark("slicing", PCI, sharing::slicing),
    Benchmark("transfers", PCI, transfers::ways),
    Benchmark("overlap", PCI, transfers::overlap),
    Benchmark("launches", PCI, launches::rate),
    Benchmark("recovery", PCI, recovery::resets),
    Benchmark("wake", PCI, recovery::wake),
    Benchmark("faults-switch", PCI, paging::bystander),
    Benchmark("latency-tile", PCI, sharing::latency),
    Benchmark("latency-command", Place::Guest("--backend pci --set preempt=command"), sharing::latency),
    Benchmark("latency-packet", Place::Guest("--backend pci --set preempt=packet"), sharing::latency),
    Benchmark("faults-stall", Place::Guest("--backend pci --set fault=stall"), paging::bystander),
    Benchmark("empty-jobs", COUNTED, overhead::empty_jobs),
    Benchmark("bound-buffers", COUNTED, overhead::bound_buffers),
    Benchmark("chip-matmul", Place::Host, chip::matmul),
    Benchmark("chip-copy", Place::Host, chip::copy),
    Benchmark("opencl", Place::Host, opencl::kernels),
    Benchmark("check-speed", Place::Host, checker::speed),
    Benchmark("check-memory", Place::Host, checker::memory),
    Benchmark("models", Place::Host, models::latency),
    Benchmark("uml", Place::Host, machines::user_mode),
    Benchmark("decoding", Place::Host, models::decoding),
];

/// Measure vnpu, and show each figure beside its baseline from the same run.
///
/// A missed target is shown, but only a benchmark that cannot run fails the program.
#[derive(Parser)]
#[command(
    name = "vnpu-bench",
    after_help = "Example:\n  make bench BENCH='fairness latency'"
)]
struct Args {
    /// Run only the benchmarks whose names start like this
    names: Vec<String>,
    /// Print the names, and run nothing
    #[arg(long)]
    list: bool,
    /// Where the figures go as JSON
    #[arg(long, value_name = "FILE", default_value = "target/bench.json")]
    json: PathBuf,
    /// Run nothing, and rewrite the manual's table and chart from these runs. Later ones win
    #[arg(long, value_name = "JSON", num_args = 1.., conflicts_with = "names")]
    publish: Vec<PathBuf>,
    /// Run them here, and print a line of JSON for each
    #[arg(long, hide = true)]
    in_guest: bool,
    /// Time the OpenCL kernels on the first device that the loader finds
    #[arg(long, hide = true, value_name = "SIZE")]
    opencl_client: Option<String>,
}

fn choose(names: &[String]) -> Result<Vec<&'static Benchmark>> {
    for name in names {
        let known = BENCHMARKS
            .iter()
            .any(|benchmark| benchmark.0.starts_with(name));
        ensure!(known, "there is no benchmark {name}; --list names them");
    }
    let wanted =
        |b: &&Benchmark| names.is_empty() || names.iter().any(|name| b.0.starts_with(name));
    Ok(BENCHMARKS.iter().filter(wanted).collect())
}

fn run_here(Benchmark(name, _, measure): &Benchmark) -> Outcome {
    eprintln!("measuring {name}");
    Outcome::new(name, measure())
}

/// Runs `command`, and reads a JSON value from each line of its output.
fn json_lines<T: serde::de::DeserializeOwned>(command: &mut Command) -> Result<Vec<T>> {
    let program = PathBuf::from(command.get_program());
    let output = command
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(
        output.status.success(),
        "{} ended with {}",
        program.display(),
        output.status
    );
    let values = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    Ok(values.collect::<Result<_, _>>()?)
}

fn run_in_guest(options: &str, group: &[&Benchmark]) -> Result<Vec<Outcome>> {
    let program = env::current_exe()?;
    let mut guest = Command::new(program.with_file_name("vnpu"));
    guest
        .args(["vm", "--private-tmp", "--timeout", "1200"])
        .args(options.split(' '));
    guest.arg("--").arg(program).arg("--in-guest");
    json_lines(guest.args(group.iter().map(|benchmark| benchmark.0)))
}

fn run(args: Args) -> Result<bool> {
    let chosen = choose(&args.names)?;
    if args.list {
        chosen
            .iter()
            .for_each(|benchmark| println!("{}", benchmark.0));
        return Ok(true);
    }
    if !args.publish.is_empty() {
        let names: Vec<_> = chosen.iter().map(|benchmark| benchmark.0).collect();
        return manual::publish(&args.publish, &names).map(|()| true);
    }
    if let Some(size) = &args.opencl_client {
        return opencl::client(size).map(|()| true);
    }
    if args.in_guest {
        for benchmark in chosen {
            println!("{}", serde_json::to_string(&run_here(benchmark))?);
        }
        return Ok(true);
    }
    let mut outcomes = Vec::new();
    for group in chosen.chunk_by(|a, b| a.1 == b.1) {
        match group[0].1 {
            Place::Host => outcomes.extend(group.iter().copied().map(run_here)),
            Place::Guest(options) => match run_in_guest(options, group) {
                Ok(measured) => outcomes.extend(measured),
                Err(error) => outcomes.extend(group.iter().map(|b| Outcome::failed(b.0, &error))),
            },
        }
    }
    let run = Run {
        machine: machine(),
        benchmarks: outcomes,
    };
    print!("\n{}\n\n{}", run.machine, figure::table(&run.benchmarks));
    let (json, file) = (
        serde_json::to_string_pretty(&run)? + "\n",
        args.json.display(),
    );
    fs::write(&args.json, json).with_context(|| format!("cannot write {file}"))?;
    println!("\nThe same as JSON: {file}");
    Ok(run.benchmarks.iter().all(|outcome| outcome.error.is_none()))
}

fn machine() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name| {
        cpus.lines()
            .find_map(|line| line.strip_prefix(name)?.split_once(": "))
    };
    let model = field("model name").map_or("An unknown processor", |(_, model)| model);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let vectors = if is_x86_feature_detected!("avx512f") {
        "with"
    } else {
        "without"
    };
    format!("{model}, {cores} cores, {vectors} AVX-512")
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("vnpu-bench: a benchmark could not run"),
        Err(error) => eprintln!("vnpu-bench: {error:#}"),
    }
    ExitCode::FAILURE
}

#[test]
fn a_full_name_chooses_one_benchmark_and_a_prefix_several() {
    let count = |name: &str| choose(&[name.into()]).map(|chosen| chosen.len()).ok();
    assert!(BENCHMARKS
        .iter()
        .all(|benchmark| count(benchmark.0) == Some(1)));
    assert_eq!((count("latency"), count("nothing")), (Some(3), None));
}
