// SPDX-License-Identifier: MIT

//! `vnpu sweep`: runs a command under each kind of failure, and says how it coped.
//!
//! `plan` chooses the trials, `stage` prepares the device for each and restores it afterwards,
//! `program` runs the command, and `report` writes the results.

mod plan;
mod program;
mod report;
mod stage;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use clap::{value_parser, ValueEnum};

use crate::select::Select;
use plan::{Counts, Fault, Trial};
use program::{Ending, Program, Run};
use report::{Class, Outcome, Report};
use stage::Stage;

const EXAMPLES: &str = "Examples:
  vnpu sweep -- ./my-program
  vnpu sweep --faults hang,unplug --budget 300 --junit sweep.xml -- python3 infer.py
  vnpu sweep --check 'grep -q PASSED' -- ./my-benchmark";

/// Run a command under each kind of failure, and find where it goes wrong, crashes or sticks.
///
/// It needs root, and the device to itself. The status is 1 if there is a finding.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The kinds of failure to try [default: all]
    #[arg(long, value_enum, value_name = "KIND,...", value_delimiter = ',')]
    faults: Vec<Fault>,
    /// How many positions to try for each kind, besides the first and the last
    #[arg(long, value_name = "N", default_value_t = 2)]
    samples: usize,
    /// Chooses those positions
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Try only the Nth job, submit or buffer, and show what the command prints then
    #[arg(long, value_name = "N", conflicts_with_all = ["samples", "seed"], value_parser = value_parser!(u32).range(1..))]
    at: Option<u32>,
    /// The time after which a run is stuck [default: 10 s more than five times a clean run's]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    deadline: Option<Duration>,
    /// Start no run after this time
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    budget: Option<Duration>,
    /// A shell command that reads a run's output, and succeeds if it is right [default: it must be
    /// that of a clean run]
    #[arg(long, value_name = "COMMAND")]
    check: Option<OsString>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Also write them to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    select: Select,
    /// The command. It gets no input
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(text.parse()?).ok();
    (time.filter(|time| !time.is_zero())).context("expected a number of seconds above 0")
}

impl Args {
    /// The command line that repeats one trial.
    fn repeat(&self, trial: Trial, device: &str) -> String {
        let mut words = vec![OsString::from("vnpu"), "sweep".into()];
        let mut option = |name: &str, value: OsString| words.extend([name.into(), value]);
        option("--faults", crate::plain::choice_name(&trial.fault).into());
        option("--at", trial.position.to_string().into());
        if let Some(deadline) = self.deadline {
            option("--deadline", deadline.as_secs_f64().to_string().into());
        }
        if let Some(check) = &self.check {
            option("--check", check.clone());
        }
        if !self.select.is_default() {
            option("--device", device.into());
        }
        words.push("--".into());
        let words = words.iter().chain(&self.command);
        words
            .map(|word| crate::plain::shell_word(word))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

struct Sweep<'a> {
    args: &'a Args,
    stage: Stage,
    program: Program,
}

impl Sweep<'_> {
    /// Runs the command with no fault, and counts what it asks of the device.
    fn run_clean(&self) -> Result<(Run, Counts)> {
        self.stage.start_counting()?;
        let run = self.program.run(self.args.deadline, None, || Ok(()))?;
        let counts = self.stage.counts()?;
        self.stage.restore()?;
        ensure!(
            run.ending == Ending::Status(0),
            "even with no fault, the command {}{}",
            run.ending,
            run.last_words()?
        );
        if let Some(check) = &self.args.check {
            ensure!(
                self.program.passes(check, &run, self.args.deadline)?,
                "even with no fault, the command's output fails --check"
            );
        }
        Ok((run, counts))
    }

    fn try_fault(&self, trial: Trial, clean: &Run, deadline: Duration) -> Result<Outcome> {
        let staged = self.stage.prepare(trial)?;
        let run = (self.program).run(Some(deadline), Some(clean), || staged.follow())?;
        let has_struck = staged.has_struck()?;
        self.stage.restore()?;
        if self.args.at.is_some() {
            run.show()?;
        }
        let is_right = || match &self.args.check {
            Some(check) => self.program.passes(check, &run, Some(deadline)),
            None => Ok(run.first_difference(clean)?.is_none()),
        };
        let (class, detail) = match run.ending {
            Ending::Status(0) if is_right()? => (Class::Recovered, String::new()),
            Ending::Status(0) if self.args.check.is_some() => (
                Class::Wrong,
                "its status is 0, and its output fails --check".into(),
            ),
            Ending::Status(0) => {
                let difference = run.first_difference(clean)?.unwrap_or_default();
                (Class::Wrong, format!("its status is 0, and {difference}"))
            }
            ending => {
                let class = match ending {
                    Ending::Status(_) => Class::Reported,
                    Ending::Signal(_) => Class::Crashed,
                    Ending::Overdue(_) | Ending::Flooded => Class::Stuck,
                };
                (class, format!("it {ending}{}", run.last_words()?))
            }
        };
        // Staging a fault changes the timing, which can show a bug by itself.
        let (class, detail) = match (has_struck, class.is_finding()) {
            (true, _) => (class, detail),
            (false, true) => (class, format!("the fault never struck, and {detail}")),
            (false, false) => (Class::NotTried, "the fault never struck".into()),
        };
        Ok(self.outcome(trial, class, detail, run.time))
    }

    fn outcome(&self, trial: Trial, class: Class, detail: String, time: Duration) -> Outcome {
        Outcome {
            trial,
            class,
            detail,
            seconds: time.as_secs_f64(),
            repeat: self.args.repeat(trial, self.stage.bus_address()),
        }
    }

    fn run(&self) -> Result<Report> {
        let (args, start) = (self.args, Instant::now());
        eprintln!("vnpu: running the command twice with no fault");
        // The first run may have filled a cache, so the second is the one that counts.
        let (first, _) = self.run_clean()?;
        let (clean, counts) = self.run_clean()?;
        if let (None, Some(difference)) = (&args.check, clean.first_difference(&first)?) {
            anyhow::bail!(
                "two runs with no fault differ: {difference}; give --check a command that tells \
                 a right output from a wrong one"
            );
        }
        ensure!(
            counts.jobs + counts.buffers > 0,
            "the command has not used {}",
            self.stage.bus_address()
        );
        let deadline = (args.deadline).unwrap_or(clean.time * 5 + Duration::from_secs(10));
        let faults = Fault::value_variants().iter().copied();
        let faults = faults.filter(|fault| args.faults.is_empty() || args.faults.contains(fault));
        let trials = match args.at {
            Some(position) => faults.map(|fault| Trial { fault, position }).collect(),
            None => plan::trials(faults, counts, args.samples, args.seed),
        };
        let (jobs, buffers, total) = (counts.jobs, counts.buffers, trials.len());
        eprintln!("vnpu: it has {jobs} jobs and {buffers} buffers; trying {total} failures");

        let mut outcomes = Vec::new();
        for (number, trial) in (1..).zip(trials) {
            if args.budget.is_some_and(|budget| start.elapsed() > budget) {
                let detail = "the budget ran out".into();
                outcomes.push(self.outcome(trial, Class::NotTried, detail, Duration::ZERO));
                continue;
            }
            let outcome = self.try_fault(trial, &clean, deadline)?;
            eprintln!("[{number}/{total}] {trial}: {}", outcome.class);
            outcomes.push(outcome);
        }
        Ok(Report { counts, outcomes })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let node = args.select.node()?;
    let create = |path: &PathBuf| {
        File::create(path).with_context(|| format!("cannot write {}", path.display()))
    };
    let sweep = Sweep {
        args: &args,
        program: Program::new(&args.command, &node.parent)?,
        stage: Stage::new(node)?,
    };
    // Now, so that a bad path does not waste the sweep.
    let junit = args.junit.as_ref().map(create).transpose()?;
    let report = sweep.run().inspect_err(|_| {
        if let Err(error) = sweep.stage.restore() {
            eprintln!("vnpu: {error:#}");
        }
    })?;
    if let Some(mut file) = junit {
        file.write_all(report.junit().as_bytes())?;
    }
    match args.json {
        true => writeln!(io::stdout(), "{}", crate::plain::json(&report)?)?,
        false => write!(io::stdout(), "{report}")?,
    }
    let has_findings = report.findings().next().is_some();
    Ok(u8::from(has_findings).into())
}
