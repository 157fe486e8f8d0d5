// SPDX-License-Identifier: MIT

//! Turns commands into jobs: places barriers, and cuts work that would come near the timeout.

use std::ops::Range;

use crate::command::{Barrier, Command, Delay, MAX_SIZE};

/// How many times their cost commands that only move bytes may take. That allows for 40 MB/s.
const MOVE_SLOWDOWN: u64 = 100;

/// No command is cut into more than 2 to this power parts. It bounds the memory of a plan for a
/// command that would run for days.
const MAX_HALVINGS: u32 = 16;

/// What one job may hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// Estimated engine time.
    pub nanoseconds: u64,
    /// Bytes of commands.
    pub bytes: usize,
    /// How many times its cost arithmetic takes on this device.
    pub slowdown: u64,
}

impl Budget {
    /// Keeps all in one job.
    pub const UNLIMITED: Self = Self {
        nanoseconds: u64::MAX,
        bytes: usize::MAX,
        slowdown: 1,
    };

    /// The engine time that `command` is expected to take at most.
    pub fn estimate(&self, command: &Command) -> u64 {
        let slowdown = match command {
            Command::Delay(delay) => return delay.nanoseconds,
            _ if command.runs_on_copy_engine() => MOVE_SLOWDOWN,
            _ => self.slowdown,
        };
        command.cost().saturating_mul(slowdown)
    }
}

/// Encoded commands, and the part of them that each job runs. There is at least one job.
#[derive(Debug)]
pub(crate) struct Plan {
    pub bytes: Vec<u8>,
    pub jobs: Vec<Range<usize>>,
    /// Where the bytes for each of the commands that were given end.
    pub ends: Vec<usize>,
}

struct Planner {
    budget: Budget,
    bytes: Vec<u8>,
    /// Where each job starts.
    starts: Vec<usize>,
    /// The estimate for the last job so far.
    nanoseconds: u64,
}

fn halve(command: &Command) -> Option<(Command, Command)> {
    let Command::Delay(Delay { nanoseconds }) = *command else {
        return command.split();
    };
    let delay = |nanoseconds| Delay { nanoseconds }.into();
    Some((delay(nanoseconds / 2), delay(nanoseconds.div_ceil(2))))
}

impl Planner {
    fn push(&mut self, command: &Command, halvings: u32) {
        let estimate = self.budget.estimate(command);
        if estimate > self.budget.nanoseconds && halvings < MAX_HALVINGS {
            if let Some((first, second)) = halve(command) {
                self.push(&first, halvings + 1);
                return self.push(&second, halvings + 1);
            }
        }
        let used = self.bytes.len() - self.starts.last().unwrap_or(&0);
        self.nanoseconds = self.nanoseconds.saturating_add(estimate);
        let full = used + command.size() > self.budget.bytes;
        if used > 0 && (full || self.nanoseconds > self.budget.nanoseconds) {
            self.starts.push(self.bytes.len());
            self.nanoseconds = estimate;
        }
        self.bytes.extend(command.encode(&mut [0; MAX_SIZE]));
    }

    fn barrier(&mut self, flush: bool, invalidate: bool) {
        self.push(&Barrier { flush, invalidate }.into(), 0);
    }
}

/// Plans `commands`, which are valid.
pub(crate) fn plan(commands: &[Command], budget: Budget, coherent: bool) -> Plan {
    let mut planner = Planner {
        budget,
        bytes: Vec::new(),
        starts: vec![0],
        nanoseconds: 0,
    };
    let mut ends = Vec::with_capacity(commands.len());
    for command in commands {
        // A value tells others that the data before it is ready, and a wait is for others' data.
        if !coherent && matches!(command, Command::WriteValue(_)) {
            planner.barrier(true, false);
        }
        planner.push(command, 0);
        if !coherent && matches!(command, Command::WaitValue(_)) {
            planner.barrier(false, true);
        }
        ends.push(planner.bytes.len());
    }
    let Planner { bytes, starts, .. } = planner;
    let job_ends = starts.iter().skip(1).copied().chain([bytes.len()]);
    let jobs = starts
        .iter()
        .zip(job_ends)
        .map(|(&start, end)| start..end)
        .collect();
    Plan { bytes, jobs, ends }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::{decode_all, Fill, Nop, WaitValue, WriteValue};

    const SECOND: Budget = Budget {
        nanoseconds: 1_000_000_000,
        bytes: 1 << 20,
        slowdown: 1,
    };

    fn square_product(address: u64, side: u32) -> Command {
        crate::matmul(1 << 32, address, address, [side; 3]).unwrap()
    }

    fn jobs(commands: &[Command], budget: Budget, coherent: bool) -> Vec<Vec<Command>> {
        let Plan { bytes, jobs, .. } = plan(commands, budget, coherent);
        let decode = |job| decode_all(&bytes[job]).map(|(_, c)| c.unwrap()).collect();
        jobs.into_iter().map(decode).collect()
    }

    #[test]
    fn short_work_is_one_job() {
        let commands = [square_product(0x1000, 512); 10];
        assert_eq!(jobs(&commands, SECOND, true), [commands]);
        assert_eq!(jobs(&[], SECOND, true), [[]]);
    }

    #[test]
    fn a_slow_device_gets_the_same_rows_in_jobs_that_fit() {
        let budget = Budget {
            slowdown: 1000,
            ..SECOND
        };
        let mut next = 0x1000;
        for job in jobs(&[square_product(next, 1024)], budget, true) {
            assert!(job.iter().map(|c| budget.estimate(c)).sum::<u64>() <= budget.nanoseconds);
            for command in job {
                let Command::MatMul(part) = command else {
                    panic!("{command}")
                };
                assert_eq!(part.product.a.address, next);
                next += u64::from(part.shape[4]) * 4096;
            }
        }
        assert_eq!(next, 0x1000 + 1024 * 4096);
    }

    #[test]
    fn delays_are_cut_but_not_scaled() {
        let delay = |nanoseconds| Command::from(Delay { nanoseconds });
        let budget = Budget {
            slowdown: 1000,
            ..SECOND
        };
        assert_eq!(
            jobs(&[delay(1_500_000_001)], budget, true),
            [[delay(750_000_000)], [delay(750_000_001)]]
        );
    }

    #[test]
    fn a_job_keeps_to_the_size_limit() {
        let budget = Budget {
            bytes: 24,
            ..SECOND
        };
        let lengths = jobs(&[Nop {}.into(); 7], budget, true);
        assert_eq!(lengths.iter().map(Vec::len).collect::<Vec<_>>(), [3, 3, 1]);
    }

    #[test]
    fn an_endless_command_has_a_bounded_plan() {
        let fill = Fill {
            size: u64::MAX,
            ..Fill::default()
        };
        assert_eq!(
            plan(&[fill.into()], SECOND, true).jobs.len(),
            1 << MAX_HALVINGS
        );
    }

    #[test]
    fn values_get_barriers_only_if_the_chip_is_not_coherent() {
        let (wait, write) = (WaitValue::default().into(), WriteValue::default().into());
        let barrier = |flush, invalidate| Barrier { flush, invalidate }.into();
        assert_eq!(jobs(&[wait, write], SECOND, true), [[wait, write]]);
        assert_eq!(
            jobs(&[wait, write], SECOND, false),
            [[wait, barrier(false, true), barrier(true, false), write]]
        );
    }
}
