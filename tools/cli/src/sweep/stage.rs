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
/// The same in sysfs: whether the chip may sleep, and after how long.
const POWER: [&str; 2] = ["power/control", "power/autosuspend_delay_ms"];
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
    power: Vec<String>,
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
        let power = POWER
            .iter()
            .map(|name| fs::read_to_string(device.join(name)));
        let stage = Self {
            bus_address: node.parent,
            knobs: knobs.collect::<Result<_>>()?,
            files,
            driver: fs::canonicalize(device.join("driver"))?,
            power: power.collect::<Result<_, _>>()?,
            device,
        };
        ensure!(
            stage.is_sound(),
            "the device is wedged or has retired pages; unbind and bind its driver first"
        );
        Ok(stage)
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
        self.inject(format!("fail-ioctl nth={NEVER} call=submit stall_ms=1"))?;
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
            submits: count("fail-ioctl")?,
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
            // The first wake may come before the first submit, or in a program that has none.
            Fault::FailResume if at == 1 => {
                self.let_sleep()?;
                ("fail-resume", String::new())
            }
            Fault::FailResume => {
                self.let_sleep()?;
                self.inject(format!("fail-ioctl call=submit nth={at} stall_ms={NAP_MS}"))?;
                ("fail-resume", format!("call=submit nth={at}"))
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
            fault: trial.fault,
            rule,
        })
    }

    /// Has the chip sleep whenever it is idle.
    fn let_sleep(&self) -> Result<()> {
        self.set_power(["auto", "0"])
    }

    fn set_power<'a>(&self, values: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let mut settings = POWER.iter().zip(values);
        settings.try_for_each(|(name, value)| write(&self.device.join(name), value))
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
        self.set_power(self.power.iter().map(String::as_str))
    }
}

/// A failure that has been asked for.
pub struct Staged<'a> {
    stage: &'a Stage,
    fault: Fault,
    /// The name of the rule that is pending until the run has reached its position.
    rule: &'static str,
}

impl Staged<'_> {
    /// Takes the steps that the driver cannot. Call it often while the command runs.
    pub fn follow(&self) -> Result<()> {
        if self.fault == Fault::Unplug && self.stage.is_bound() && self.is_reached()? {
            write(&self.stage.driver.join("unbind"), &self.stage.bus_address)?;
        }
        Ok(())
    }

    fn is_reached(&self) -> Result<bool> {
        Ok(self.stage.pending(self.rule)?.is_none())
    }

    pub fn has_struck(&self) -> Result<bool> {
        match self.fault {
            // A program that does not wait for its job can end before these.
            Fault::Unplug => Ok(!self.stage.is_bound()),
            Fault::Wedge => Ok(!self.stage.is_sound()),
            _ => self.is_reached(),
        }
    }
}
