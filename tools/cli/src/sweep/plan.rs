// SPDX-License-Identifier: MIT

//! Which failures a sweep tries, and where.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

use crate::plain::choice_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::enum_variant_names, reason = "users type these names")]
pub enum Fault {
    /// The job never ends, and times out
    Hang,
    /// The job fails with a page fault
    PageFault,
    /// The job fails with an error of the chip's own
    DeviceError,
    /// The buffer cannot be created
    NoMemory,
    /// The chip goes to sleep before the submit, and does not come back
    FailResume,
    /// The device is removed while the job is in flight
    Unplug,
    /// The job hangs, and no reset works
    Wedge,
    /// The first access to local memory from the job on meets an uncorrectable error
    Ecc,
}

/// What a run with no fault asks of the device.
#[derive(Clone, Copy, Serialize)]
pub struct Counts {
    pub jobs: u32,
    pub submits: u32,
    pub buffers: u32,
}

/// One fault, at one job, submit or buffer. The first has position 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Trial {
    pub fault: Fault,
    pub position: u32,
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.fault {
            Fault::NoMemory => "buffer",
            Fault::FailResume => "submit",
            _ => "job",
        };
        write!(
            f,
            "{} at {unit} {}",
            choice_name(&self.fault),
            self.position
        )
    }
}

/// The first and the last of `count` positions, and then `samples` of the others.
fn positions(count: u32, samples: usize, random: &mut fastrand::Rng) -> Vec<u32> {
    let mut ends = vec![1, count.max(1)];
    ends.dedup();
    let others = 2..count;
    let samples = samples.min(others.len());
    [ends, random.choose_multiple(others, samples)].concat()
}

/// The trials, in an order that has tried every fault once before it tries any twice. So a sweep
/// that runs out of time has covered as much as it could.
pub fn trials(
    faults: impl Iterator<Item = Fault>,
    counts: Counts,
    samples: usize,
    seed: u64,
) -> Vec<Trial> {
    let mut trials = Vec::new();
    for fault in faults {
        let count = match fault {
            Fault::NoMemory => counts.buffers,
            Fault::FailResume => counts.submits,
            _ => counts.jobs,
        };
        // Each has a sample of its own, whichever others are chosen.
        let random = &mut fastrand::Rng::with_seed(seed.rotate_left(8) ^ fault as u64);
        let own = positions(count, samples, random).into_iter();
        trials.extend(own.map(|position| Trial { fault, position }).enumerate());
    }
    trials.sort_by_key(|&(round, _)| round);
    trials.into_iter().map(|(_, trial)| trial).collect()
}

#[test]
fn the_ends_come_first_and_no_position_twice() {
    let plan = |jobs, samples, seed| -> Vec<_> {
        let (faults, counts) = (
            [Fault::Hang, Fault::NoMemory],
            Counts {
                jobs,
                submits: 0,
                buffers: 2,
            },
        );
        let trials = trials(faults.into_iter(), counts, samples, seed);
        trials.iter().map(|trial| trial.position).collect()
    };
    assert_eq!(plan(1, 5, 0), [1, 1, 2]);
    assert_eq!(plan(4, usize::MAX, 0), [1, 1, 4, 2, 2, 3]);
    let sampled = plan(1000, 3, 7);
    assert_eq!((&sampled[..4], sampled.len()), (&[1, 1, 1000, 2][..], 7));
    assert_eq!(sampled, plan(1000, 3, 7));
    assert_ne!(sampled, plan(1000, 3, 8));
}
