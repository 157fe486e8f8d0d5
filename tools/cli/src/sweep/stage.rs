// SPDX-License-Identifier: MIT

//! The device's side of a sweep: it stages each failure, and puts the device back as it was found.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use libvnpu::{Device, Node};

use super::plan::{Counts, Fault, Trial};
use crate::debugfs::Debugfs;

/// The driver's settings, which it forgets when it is unbound.
const KNOBS: [&str; 4] = [
    "timeout_ms",
    "preempt_timeout_ms",
    "quantum_us",
    "hang_limit",
];
/// A position that no run reaches. A rule for it counts down, and so counts the run's events.
const NEVER: u32 = u32::MAX;
/// The timeout of the one job that hangs. The other jobs keep theirs.
const HANG_MS: u32 = 100;
/// How long a submit is held up, so that the chip falls asleep before it.
const NAP_MS: u32 = 200;
/// How long an idle chip may take to fall asleep.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Stage {
    bus_address: String,
    files: Debugfs,
    /// The folders of the device and of its driver, in sysfs.
    device: PathBuf,
    driver: PathBuf,
    knobs: Vec<String>,
    autosuspend_delay: String,
}

fn write(file: &Path, text: &str) -> Result<()> {
    fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

impl Stage {
    pub fn new(node: Node) -> Result<Self> {
        let files = Debugfs::of(&node);
        ensure!(
            files.read("inject")?.is_empty(),
            "other faults are waiting; see `vnpu inject --list` and `vnpu inject --clear`"
        );
        let device = fs::canonicalize(format!("/sys/class/accel/accel{}/device", node.index))?;
        let knobs = KNOBS.iter().map(|name| files.read(name));
        Ok(Self {
            bus_address: node.parent,
            knobs: knobs.collect::<Result<_>>()?,
            files,
            driver: fs::canonicalize(device.join("driver"))?,
            autosuspend_delay: fs::read_to_string(device.join("power/autosuspend_delay_ms"))?,
            device,
        })
    }

    pub fn bus_address(&self) -> &str {
        &self.bus_address
    }

    fn inject(&self, rule: String) -> Result<()> {
        self.files.write("inject", &rule)
    }

    /// The rule of the fault `name`, unless it has struck.
    fn pending(&self, name: &str) -> Result<Option<String>> {
        let rules = self.files.read("inject")?;
        let is_named = |rule: &&str| rule.split(' ').next() == Some(name);
        Ok(rules.lines().find(is_named).map(String::from))
    }

    pub fn start_counting(&self) -> Result<()> {
        self.inject(format!("hang job={NEVER}"))?;
        self.inject(format!("no-memory nth={NEVER}"))
    }

    /// What has happened since [`Stage::start_counting`].
    pub fn counts(&self) -> Result<Counts> {
        let count = |name| -> Result<u32> {
            let rule = self.pending(name)?.unwrap_or_default();
            let left = rule.split([' ', '=']).nth(2);
            let left =
                left.context("the command has cleared the faults, or replaced the device")?;
            Ok(NEVER - left.parse::<u32>()?)
        };
        Ok(Counts {
            jobs: count("hang")?,
            buffers: count("no-memory")?,
        })
    }

    pub fn prepare(&self, trial: Trial) -> Result<Staged<'_>> {
        let at = trial.position;
        let (rule, parameters) = match trial.fault {
            Fault::Hang => ("hang", format!("job={at} value={HANG_MS}")),
            Fault::PageFault => ("page-fault", format!("job={at}")),
            Fault::DeviceError => ("unknown-error", format!("job={at}")),
            Fault::NoMemory => ("no-memory", format!("nth={at}")),
            Fault::Ecc => ("ecc", format!("job={at} value=2")),
            // The job waits for the unplug, so that this comes at the same point in each run.
            Fault::Unplug => ("hang", format!("job={at} value={NEVER}")),
            Fault::Wedge => {
                self.inject("fail-engine-reset".into())?;
                self.inject("fail-device-reset".into())?;
                ("ignore-preemption", format!("job={at} value={HANG_MS}"))
            }
            Fault::FailResume if at == 1 => {
                self.let_sleep()?;
                ("fail-resume", String::new())
            }
            Fault::FailResume => {
                self.let_sleep()?;
                self.inject(format!("fail-ioctl call=submit nth={at} stall_ms={NAP_MS}"))?;
                ("fail-resume", format!("job={}", at - 1))
            }
        };
        self.inject(format!("{rule} {parameters}"))?;
        // Writing a rule wakes the chip.
        let start = Instant::now();
        while trial.fault == Fault::FailResume && !self.is_asleep()? && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Staged {
            stage: self,
            rule,
            unplugs: trial.fault == Fault::Unplug,
        })
    }

    /// Has the chip sleep whenever it is idle.
    fn let_sleep(&self) -> Result<()> {
        write(&self.device.join("power/autosuspend_delay_ms"), "0")
    }

    fn is_asleep(&self) -> Result<bool> {
        Ok(fs::read_to_string(self.device.join("power/runtime_status"))?.trim() == "suspended")
    }

    fn is_bound(&self) -> bool {
        self.driver.join(&self.bus_address).exists()
    }

    /// Whether the device is there, and has taken no lasting harm.
    fn is_sound(&self) -> bool {
        let device = Node::find(Some(&self.bus_address)).and_then(|node| Device::open(node.path));
        let statistics = device.and_then(|device| device.statistics());
        statistics.is_ok_and(|it| it.wedged == 0 && it.retired_pages == 0)
    }

    pub fn restore(&self) -> Result<()> {
        if self.is_bound() {
            self.inject("clear".into())?;
            if !self.is_sound() {
                write(&self.driver.join("unbind"), &self.bus_address)?;
            }
        }
        if !self.is_bound() {
            write(&self.driver.join("bind"), &self.bus_address)?;
        }
        for (name, value) in KNOBS.iter().zip(&self.knobs) {
            self.files.write(name, value)?;
        }
        let delay = self.device.join("power/autosuspend_delay_ms");
        write(&delay, &self.autosuspend_delay)
    }
}

/// A failure that has been asked for.
pub struct Staged<'a> {
    stage: &'a Stage,
    /// The fault whose rule is pending until the failure has struck.
    rule: &'static str,
    unplugs: bool,
}

impl Staged<'_> {
    /// Takes the steps that the driver cannot. Call it often while the command runs.
    pub fn follow(&mut self) -> Result<()> {
        if self.unplugs && self.has_struck()? {
            self.unplugs = false;
            write(&self.stage.driver.join("unbind"), &self.stage.bus_address)?;
        }
        Ok(())
    }

    pub fn has_struck(&self) -> Result<bool> {
        Ok(!self.stage.is_bound() || self.stage.pending(self.rule)?.is_none())
    }
}
