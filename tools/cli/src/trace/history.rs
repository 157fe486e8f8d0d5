// SPDX-License-Identifier: MIT

//! What became of each job and each engine. Times are in nanoseconds from the first event.
//!
//! A recording can start and end in the middle of anything, so any event may be missing.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::event::Event;
use crate::units::bytes;

/// Client 0 is the driver.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextId {
    pub client: u64,
    pub handle: u32,
}

/// Sequence number 0 is all the work of a user queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub context: ContextId,
    pub seqno: u64,
}

pub struct Client {
    pub pid: u32,
    pub name: String,
}

#[derive(Default)]
pub struct Job<'a> {
    pub submitted: Option<u64>,
    pub ready: Option<u64>,
    pub ended: Option<u64>,
    pub priority: Option<&'a str>,
    pub needs: Vec<JobId>,
}

/// One stay of a job in a slot.
pub struct Entry<'a> {
    pub job: JobId,
    queued: u64,
    /// When it ran.
    pub time: Range<u64>,
    pub outcome: &'a str,
}

#[derive(Default)]
pub struct Engine<'a> {
    pub kind: &'a str,
    pub entries: Vec<Entry<'a>>,
    in_slots: Vec<(JobId, u64)>,
}

/// Where a thing happened.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    Engine(&'a str, u32),
    Device(&'a str),
    Context(ContextId),
}

#[derive(Default)]
pub struct History<'a> {
    pub length: u64,
    pub clients: HashMap<u64, Client>,
    pub jobs: BTreeMap<JobId, Job<'a>>,
    pub engines: BTreeMap<(&'a str, u32), Engine<'a>>,
    /// What takes no time: faults, resets and the like.
    pub incidents: Vec<(Place<'a>, u64, String)>,
    /// The context that each timeline of fences belongs to.
    fences: HashMap<u64, ContextId>,
}

impl<'a> Engine<'a> {
    /// The chip says how long an entry ran, and the driver when it heard of the end. So an entry is
    /// placed as late as it can have been.
    fn retire(&mut self, job: JobId, now: u64, used: u64, outcome: &'a str) {
        let known = self.in_slots.first().is_some_and(|first| first.0 == job);
        let queued = if known { self.in_slots.remove(0).1 } else { 0 };
        let mut start = now.saturating_sub(used).max(queued);
        if outcome == "skipped" && used == 0 {
            return;
        }
        self.entries.push(Entry {
            job,
            queued,
            time: start..now,
            outcome,
        });
        for earlier in self.entries.iter_mut().rev().skip(1) {
            let overlap = earlier.time.end.saturating_sub(start);
            if overlap == 0 {
                break;
            }
            let moved = earlier.time.start.saturating_sub(overlap);
            earlier.time = moved.max(earlier.queued).min(start)..start;
            start = earlier.time.start;
        }
    }

    /// Adds the entry that was still running at `now`.
    fn finish(&mut self, now: u64) {
        if let Some(&(job, _)) = self.in_slots.first() {
            let since = self.entries.last().map_or(0, |entry| entry.time.end);
            self.retire(job, now, now - since, "unfinished");
        }
    }
}

impl<'a> History<'a> {
    pub fn of(events: impl Iterator<Item = Event<'a>>) -> Self {
        let (mut history, mut first) = (Self::default(), None);
        for event in events {
            let time = event.time.saturating_sub(*first.get_or_insert(event.time));
            history.length = history.length.max(time);
            history.add(&event);
        }
        let length = history.length;
        (history.engines.values_mut()).for_each(|engine| engine.finish(length));
        history
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.engines.is_empty() && self.incidents.is_empty()
    }

    /// `None` if the event lacks a field.
    fn add(&mut self, event: &Event<'a>) -> Option<()> {
        let (now, device) = (self.length, event.device);
        let (place, text) = match event.name {
            "evict" => {
                let (size, to) = (bytes(event.number("size")?), event.text("to")?);
                (Place::Device(device), format!("{size} evicted to {to}"))
            }
            "reset" => match event.text("engine")?.parse() {
                Ok(engine) => (Place::Engine(device, engine), "engine reset".into()),
                Err(_) => (Place::Device(device), "chip reset".into()),
            },
            _ => return self.add_to_job(event),
        };
        self.incidents.push((place, now, text));
        Some(())
    }

    fn add_to_job(&mut self, event: &Event<'a>) -> Option<()> {
        let now = self.length;
        let context = ContextId {
            client: event.number("client")?,
            handle: event.number("context")?,
        };
        let seqno = event.number("seqno")?;
        let id = JobId { context, seqno };
        if let Some((pid, name)) = event.number("pid").zip(event.process()) {
            self.clients.insert(context.client, Client { pid, name });
        }
        let mut nobodys = Job::default();
        let job = match context.client {
            0 => &mut nobodys,
            _ => self.jobs.entry(id).or_default(),
        };
        let engine = event.number("engine").map(|index| (event.device, index));
        let mut note = |text| self.incidents.push((Place::Context(context), now, text));

        match event.name {
            "submit" => {
                (job.submitted, job.priority) = (Some(now), event.text("priority"));
                self.fences.insert(event.number("fence")?, context);
            }
            "wait_job" | "wait_fence" => {
                let (timeline, seqno) = event.text("on")?.split_once(':')?;
                let context = match event.name {
                    "wait_job" => ContextId {
                        handle: timeline.parse().ok()?,
                        ..context
                    },
                    _ => *self
                        .fences
                        .get(&timeline.parse().ok().filter(|&it| it != 0)?)?,
                };
                let seqno = seqno.parse().ok()?;
                job.needs.push(JobId { context, seqno });
            }
            "ready" => job.ready = Some(now),
            "run" | "resume" => {
                let engine = self.engines.entry(engine?).or_default();
                engine.kind = event.text("kind")?;
                engine.in_slots.push((id, now));
            }
            "retire" => {
                let (used, outcome) = (event.number("used_ns")?, event.text("outcome")?);
                (self.engines.entry(engine?).or_default()).retire(id, now, used, outcome);
            }
            "fault" => note(format!("page fault at {}", event.text("address")?)),
            "signal" => {
                job.ended = Some(now);
                let errno = event
                    .number::<i32>("error")?
                    .checked_neg()
                    .filter(|&it| it != 0)?;
                let error = std::io::Error::from_raw_os_error(errno);
                note(format!("job {seqno} failed: {error}"));
            }
            _ => {}
        }
        Some(())
    }
}
