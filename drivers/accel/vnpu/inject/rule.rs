// SPDX-License-Identifier: GPL-2.0

//! One fault on demand, and its text. Documentation/recovery.rst describes both for users.

use kernel::{
    fmt,
    ioctl::{_IOC_NR, _IOC_TYPE},
    prelude::*,
    task::Pid,
};
use vnpu_hw::{regs, slot::Injection};
use vnpu_uapi::*;

/// The last error number that user space knows. Higher ones would restart the call.
const LAST_ERRNO: u64 = 133;

/// A way for a program to enter the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Open,
    /// By its type and number. Its size is left out, since a struct may grow.
    Ioctl(u32, u32),
}

impl Call {
    pub(crate) const fn ioctl(command: u32) -> Self {
        Self::Ioctl(_IOC_TYPE(command), _IOC_NR(command))
    }
}

/// One of DRM's own ioctls, by its number in `drm.h`.
const fn drm(number: u32) -> Call {
    Call::Ioctl(b'd' as u32, number)
}

/// The driver's ioctls, and those of DRM that an accel node has.
const CALLS: &[(&str, Call)] = &[
    ("open", Call::Open),
    ("query", Call::ioctl(DRM_IOCTL_VNPU_QUERY)),
    ("buffer_create", Call::ioctl(DRM_IOCTL_VNPU_BUFFER_CREATE)),
    ("vm_create", Call::ioctl(DRM_IOCTL_VNPU_VM_CREATE)),
    ("vm_destroy", Call::ioctl(DRM_IOCTL_VNPU_VM_DESTROY)),
    ("vm_bind", Call::ioctl(DRM_IOCTL_VNPU_VM_BIND)),
    ("context_create", Call::ioctl(DRM_IOCTL_VNPU_CONTEXT_CREATE)),
    (
        "context_destroy",
        Call::ioctl(DRM_IOCTL_VNPU_CONTEXT_DESTROY),
    ),
    ("context_query", Call::ioctl(DRM_IOCTL_VNPU_CONTEXT_QUERY)),
    ("submit", Call::ioctl(DRM_IOCTL_VNPU_SUBMIT)),
    ("wait", Call::ioctl(DRM_IOCTL_VNPU_WAIT)),
    ("buffer_pin", Call::ioctl(DRM_IOCTL_VNPU_BUFFER_PIN)),
    ("buffer_query", Call::ioctl(DRM_IOCTL_VNPU_BUFFER_QUERY)),
    ("buffer_advise", Call::ioctl(DRM_IOCTL_VNPU_BUFFER_ADVISE)),
    (
        "user_queue_create",
        Call::ioctl(DRM_IOCTL_VNPU_USER_QUEUE_CREATE),
    ),
    (
        "user_queue_wake",
        Call::ioctl(DRM_IOCTL_VNPU_USER_QUEUE_WAKE),
    ),
    ("context_site", Call::ioctl(DRM_IOCTL_VNPU_CONTEXT_SITE)),
    ("version", drm(0x00)),
    ("gem_close", drm(0x09)),
    ("get_cap", drm(0x0c)),
    ("prime_handle_to_fd", drm(0x2d)),
    ("prime_fd_to_handle", drm(0x2e)),
    ("syncobj_create", drm(0xbf)),
    ("syncobj_destroy", drm(0xc0)),
    ("syncobj_handle_to_fd", drm(0xc1)),
    ("syncobj_fd_to_handle", drm(0xc2)),
    ("syncobj_wait", drm(0xc3)),
    ("syncobj_reset", drm(0xc4)),
    ("syncobj_signal", drm(0xc5)),
    ("syncobj_timeline_wait", drm(0xca)),
    ("syncobj_query", drm(0xcb)),
    ("syncobj_transfer", drm(0xcc)),
    ("syncobj_timeline_signal", drm(0xcd)),
    ("syncobj_eventfd", drm(0xcf)),
];

/// What a rule counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// A job is submitted, or a user queue is made.
    Job,
    /// A buffer is created or pinned.
    Buffer,
    Call(Call),
    /// The chip gets its power back.
    Resume,
    /// The chip reports this bit of its `ERRORS` register. While a rule waits for that, the driver
    /// keeps the same bit set in `TROUBLE`, which makes the error happen.
    MemoryError(u32),
}

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// A job misbehaves, with this argument.
    Job(Injection, u64),
    /// The chip misbehaves once, by these bits of its `INJECT` register.
    Chip(u32),
    /// The chip is too hot from then on.
    Overheat,
    /// The chip's reset fails when it wakes.
    Resume,
    /// A word of local memory gets this many wrong bits. ECC corrects one, and only detects two.
    Ecc(u64),
    NoMemory,
    /// A call is held up, or fails without having done anything, or both.
    Call {
        errno: Option<Error>,
        stall_ms: u32,
    },
}

/// Each fault's name, and what it is if the rule gives it no parameter.
const FAULTS: &[(&str, Fault)] = {
    use {Fault::*, Injection::*};
    &[
        ("hang", Job(Hang, 0)),
        ("ignore-preemption", Job(IgnorePreemption, 0)),
        ("lose-interrupt", Job(LoseInterrupt, 0)),
        ("page-fault", Job(PageFault, 0)),
        ("slow", Job(Slow, 1000)),
        ("skip-invalidate", Job(SkipInvalidate, 0)),
        ("skip-flush", Job(SkipFlush, 0)),
        // The default is a bus address above any machine's RAM, so that the write is blocked.
        ("stray-dma", Job(StrayDma, 1 << 62)),
        ("unknown-error", Job(UnknownError, 0xdead)),
        ("bad-report", Job(BadReport, 0)),
        ("interrupt-storm", Job(InterruptStorm, 10_000)),
        ("link-error", Job(LinkError, 0)),
        ("all-ones", Chip(regs::INJECT_ALL_ONES)),
        ("fail-engine-reset", Chip(regs::INJECT_ENGINE_RESET_FAILS)),
        ("fail-device-reset", Chip(regs::INJECT_RESET_FAILS)),
        ("spurious-interrupt", Chip(regs::INJECT_SPURIOUS_INTERRUPT)),
        ("overheat", Overheat),
        ("fail-resume", Resume),
        ("ecc", Ecc(1)),
        ("no-memory", NoMemory),
        (
            "fail-ioctl",
            Call {
                errno: None,
                stall_ms: 0,
            },
        ),
    ]
};

impl Fault {
    /// Sets one of the fault's own parameters.
    fn set(&mut self, key: &str, number: u64) -> Result {
        match (self, key, number) {
            (Self::Job(_, value), "value", _) | (Self::Ecc(value), "value", 1 | 2) => {
                *value = number;
            }
            (Self::Call { errno, .. }, "errno", 1..=LAST_ERRNO) => {
                *errno = Some(Error::from_errno((number as i32).wrapping_neg()));
            }
            (Self::Call { stall_ms, .. }, "stall_ms", 1..) => *stall_ms = number.try_into()?,
            // Faults of the whole chip take no argument, so their `value=` is ignored.
            (Self::Chip(_), "value", _) => {}
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    /// The event that triggers the fault. `None` if it is immediate, or chosen by `call=`.
    fn event(self) -> Option<Event> {
        match self {
            Self::Job(..) => Some(Event::Job),
            Self::Resume => Some(Event::Resume),
            Self::Ecc(1) => Some(Event::MemoryError(regs::ERROR_CORRECTED)),
            Self::Ecc(_) => Some(Event::MemoryError(regs::ERROR_UNCORRECTABLE)),
            Self::NoMemory => Some(Event::Buffer),
            Self::Chip(_) | Self::Overheat | Self::Call { .. } => None,
        }
    }
}

/// One line of the form `NAME [KEY=VALUE]...`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    name: &'static str,
    pub(crate) fault: Fault,
    /// What it waits for. With `None`, it takes effect at once.
    pub(crate) event: Option<Event>,
    /// The first event to pick, counted from 1 for the next.
    nth: u64,
    /// How many events are still to be picked.
    count: u64,
    /// The process whose events are counted, or zero for all.
    pid: Pid,
}

fn look_up<T: Copy>(table: &[(&'static str, T)], name: &str) -> Result<(&'static str, T)> {
    let found = table.iter().find(|(known, _)| *known == name);
    found.copied().ok_or(EINVAL)
}

fn parse_number(text: &str) -> Result<u64> {
    let number = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    number.map_err(|_| EINVAL)
}

impl Rule {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut words = text.split_ascii_whitespace();
        let (name, mut fault) = look_up(FAULTS, words.next().ok_or(EINVAL)?)?;
        let (mut job, mut nth, mut call, mut count, mut pid) = (None, None, None, 1, 0);
        for word in words {
            let (key, text) = word.split_once('=').ok_or(EINVAL)?;
            let positive = || parse_number(text).ok().filter(|&it| it > 0).ok_or(EINVAL);
            match key {
                "job" => job = Some(positive()?),
                "nth" => nth = Some(positive()?),
                "count" => count = positive()?,
                "pid" => pid = positive()?.try_into()?,
                "call" => call = Some(look_up(CALLS, text)?.1),
                _ => fault.set(key, parse_number(text)?)?,
            }
        }
        let event = match (fault, job, nth, call) {
            (Fault::Call { errno, stall_ms }, None, _, Some(call))
                if errno.is_some() || stall_ms > 0 =>
            {
                Some(Event::Call(call))
            }
            (Fault::Resume, None, _, Some(call)) => Some(Event::Call(call)),
            (Fault::Call { .. }, ..) | (.., Some(_)) => return Err(EINVAL),
            (Fault::NoMemory | Fault::Resume | Fault::Job(..), None, ..) => fault.event(),
            (Fault::NoMemory, ..) | (_, _, Some(_), _) => return Err(EINVAL),
            // Only a job can tie the remaining faults to a process.
            _ if job.is_some() || pid != 0 => Some(Event::Job),
            _ => fault.event().or((count > 1).then_some(Event::Job)),
        };
        Ok(Self {
            name,
            fault,
            event,
            nth: job.or(nth).unwrap_or(1),
            count,
            pid,
        })
    }

    /// Counts an event of process `pid`, and calls `strike` if the fault is due. Returns what is
    /// left of the rule.
    pub(super) fn after(
        mut self,
        event: Event,
        pid: Pid,
        strike: impl FnOnce(Fault),
    ) -> Option<Self> {
        match self.fault.event() {
            _ if self.event != Some(event) || (self.pid != 0 && self.pid != pid) => {}
            _ if self.nth > 1 => self.nth = self.nth.saturating_sub(1),
            // `job=` or `call=` has only armed the rule. It now waits for its own event, from any
            // process.
            Some(own) if own != event => (self.event, self.pid) = (Some(own), 0),
            _ => {
                strike(self.fault);
                self.count = self.count.saturating_sub(1);
            }
        }
        (self.count > 0).then_some(self)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        match self.event {
            Some(Event::Job) => write!(f, " job={}", self.nth)?,
            None | Some(Event::MemoryError(_)) => {}
            Some(_) => write!(f, " nth={}", self.nth)?,
        }
        write!(f, " count={}", self.count)?;
        let is_counted = |(_, call): &&(&str, Call)| self.event == Some(Event::Call(*call));
        if let Some((name, _)) = CALLS.iter().find(is_counted) {
            write!(f, " call={name}")?;
        }
        let (value, errno, stall_ms) = match self.fault {
            Fault::Job(_, value) | Fault::Ecc(value) => (value, None, 0),
            Fault::Call { errno, stall_ms } => (0, errno, stall_ms),
            _ => (0, None, 0),
        };
        let errno = errno.map_or(0, |error| error.to_errno().unsigned_abs());
        let optional = [
            ("pid", self.pid.unsigned_abs().into()),
            ("value", value),
            ("errno", errno.into()),
            ("stall_ms", stall_ms.into()),
        ];
        let mut given = optional.iter().filter(|(_, number)| *number != 0);
        given.try_for_each(|(key, number)| write!(f, " {key}={number}"))
    }
}
