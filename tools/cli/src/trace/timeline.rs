// SPDX-License-Identifier: MIT

//! A history as tracks: one for each engine, with what it ran, and one for each context, with what
//! its oldest job was doing.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::history::{ContextId, Entry, History, Job, JobId, Place};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Running,
    /// It waits for another job or a fence.
    Blocked,
    /// It waits for an engine.
    Waiting,
    Preempted,
    Faulted,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocked => "blocked",
            Self::Waiting => "waiting",
            Self::Preempted => "preempted",
            Self::Faulted => "page fault",
        }
    }
}

pub struct Span {
    pub time: Range<u64>,
    pub state: State,
    pub job: JobId,
    pub label: String,
}

#[derive(Default)]
pub struct Track {
    /// The device or the client.
    pub group: String,
    pub name: String,
    /// In order. None overlaps another.
    pub spans: Vec<Span>,
    pub marks: Vec<(u64, String)>,
}

/// From the last span of a job to the first of one that needs it, each as a track and a time.
pub struct Arrow {
    pub from: (usize, Range<u64>),
    pub to: (usize, Range<u64>),
}

pub struct Timeline {
    pub tracks: Vec<Track>,
    pub arrows: Vec<Arrow>,
}

fn job_name(job: JobId) -> String {
    match job.seqno {
        0 => "ring".into(),
        seqno => format!("job {seqno}"),
    }
}

fn client_name<'a>(history: &'a History<'_>, context: ContextId) -> &'a str {
    let client = history.clients.get(&context.client);
    client.map_or("unknown", |client| &client.name)
}

fn new_track(history: &History<'_>, place: Place<'_>) -> Track {
    let aside = |word: Option<&str>| word.map(|it| format!(" ({it})")).unwrap_or_default();
    let (group, name) = match place {
        Place::Device(device) => (format!("device {device}"), "events".into()),
        Place::Engine(device, index) => {
            let engine = history.engines.get(&(device, index));
            let kind = engine.map(|it| it.kind).filter(|it| !it.is_empty());
            (
                format!("device {device}"),
                format!("engine {index}{}", aside(kind)),
            )
        }
        Place::Context(context) => {
            let (id, name) = (context.client, client_name(history, context));
            let pid = history.clients.get(&id).map_or(0, |client| client.pid);
            let own = JobId { context, seqno: 0 }..=JobId {
                context,
                seqno: u64::MAX,
            };
            let priority = history.jobs.range(own).find_map(|(_, job)| job.priority);
            let group = format!("{name} (pid {pid}, client {id})");
            (
                group,
                format!("context {}{}", context.handle, aside(priority)),
            )
        }
    };
    Track {
        group,
        name,
        ..Track::default()
    }
}

/// Adds a job to its context's track. It shows from when the jobs before it have gone.
fn add_job(track: &mut Track, id: JobId, job: &Job<'_>, entries: &[&Entry<'_>], length: u64) {
    let mut at = track.spans.last().map_or(0, |span| span.time.end);
    let first = entries.first().map(|entry| entry.time.start);
    at = at.max(job.submitted.or(first).or(job.ended).unwrap_or(length));
    let mut until = |end: u64, state: Option<State>| {
        if let Some(state) = state.filter(|&it| end > at || it == State::Running) {
            let label = match state {
                State::Running => job_name(id),
                _ => state.name().into(),
            };
            track.spans.push(Span {
                time: at..end.max(at),
                state,
                job: id,
                label,
            });
        }
        at = at.max(end);
    };

    let end = job.ended.unwrap_or(length);
    let start = first.unwrap_or(end);
    until(job.ready.unwrap_or(end).min(start), Some(State::Blocked));
    let mut between = Some(State::Waiting);
    for entry in entries {
        until(entry.time.start, between);
        until(entry.time.end, Some(State::Running));
        between = match entry.outcome {
            "stopped" => Some(State::Preempted),
            "faulted" => Some(State::Faulted),
            _ => None,
        };
    }
    if between.is_some() {
        until(end, between);
    }
}

impl Timeline {
    pub fn of<'a>(history: &History<'a>) -> Self {
        let mut tracks = BTreeMap::new();
        let mut entries_of = HashMap::<JobId, Vec<&Entry<'_>>>::new();
        for (&(device, index), engine) in &history.engines {
            let place = Place::Engine(device, index);
            let mut track = new_track(history, place);
            for entry in &engine.entries {
                entries_of.entry(entry.job).or_default().push(entry);
                let context = entry.job.context;
                let label = match (context.client, engine.kind) {
                    (0, "paging") => "moves".into(),
                    (0, _) => "user queues".into(),
                    _ => format!("{}, {}", client_name(history, context), job_name(entry.job)),
                };
                track.spans.push(Span {
                    time: entry.time.clone(),
                    state: State::Running,
                    job: entry.job,
                    label,
                });
            }
            tracks.insert(place, track);
        }
        (entries_of.values_mut()).for_each(|entries| entries.sort_by_key(|it| it.time.start));
        let entries_of = |job: &JobId| entries_of.get(job).map_or(&[][..], Vec::as_slice);

        for (id, job) in &history.jobs {
            let place = Place::Context(id.context);
            let track = tracks
                .entry(place)
                .or_insert_with(|| new_track(history, place));
            add_job(track, *id, job, entries_of(id), history.length);
        }
        for &(place, time, ref text) in &history.incidents {
            let track = tracks
                .entry(place)
                .or_insert_with(|| new_track(history, place));
            track.marks.push((time, text.clone()));
        }

        // Each device's tracks go together, before all the clients'.
        let mut tracks = Vec::from_iter(tracks);
        tracks.sort_by_key(|&(place, _)| match place {
            Place::Engine(device, _) | Place::Device(device) => (false, device),
            Place::Context(_) => (true, ""),
        });
        let rows: BTreeMap<_, _> = tracks.iter().map(|it| it.0).zip(0..).collect();
        let end = |job: &JobId, entry: Option<&&Entry<'_>>| {
            let row = *rows.get(&Place::Context(job.context))?;
            Some((row, entry?.time.clone()))
        };
        let needs = history.jobs.iter();
        let needs = needs.flat_map(|(id, job)| job.needs.iter().map(move |other| (other, id)));
        let arrows = needs.filter_map(|(from, to)| {
            Some(Arrow {
                from: end(from, entries_of(from).last())?,
                to: end(to, entries_of(to).first())?,
            })
        });
        Self {
            arrows: arrows.collect(),
            tracks: tracks.into_iter().map(|(_, track)| track).collect(),
        }
    }
}
