// SPDX-License-Identifier: MIT

//! Follows a command list as it is submitted.
//!
//! A program submits work after all that the work depends on. So the ledger can take each command's
//! writes as done at once. Only a launch has to wait, since its rehearsal needs the real values.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use vnpu_check::journal::Record;
use vnpu_check::{rehearse, Ending, Job, Ledger, View};

use super::reader::{Reader, Stage};
use crate::command::{self, Command, Convert, Launch, Place, Type};
use crate::module::Origin;
use crate::{device::lock, names, Error, Event, Pitched, Queue, Result};

/// Set once the process has submitted work that may wait for something that the program has yet to
/// do. From then on a submit waits for earlier work only as long as [`PATIENCE`].
static MAY_WAIT_FOR_PROGRAM: AtomicBool = AtomicBool::new(false);
const PATIENCE: Duration = Duration::from_secs(5);

/// What the checker knows of a list.
#[derive(Debug)]
pub(crate) struct Script {
    commands: Vec<Command>,
    /// Unless the launch was not recorded by a module.
    pub launched: OnceLock<Launched>,
    views: Mutex<Vec<View>>,
}

/// What a launch's descriptor does not tell.
#[derive(Debug)]
pub(crate) struct Launched {
    pub origin: Origin,
    pub bank: Vec<u8>,
    pub dynamic_shared_bytes: u32,
}

impl Script {
    /// The script of these encoded commands, if the checker is on.
    pub fn of(bytes: &[u8]) -> Option<Box<Self>> {
        super::is_on().then(|| {
            let commands = command::decode_all(bytes).map_while(|(_, command)| command.ok());
            Box::new(Self {
                commands: commands.collect(),
                launched: OnceLock::new(),
                views: Mutex::default(),
            })
        })
    }

    pub fn restrict(&self, views: &[View]) {
        lock(&self.views).extend(views);
    }

    /// Does the checker's part before the list goes to `queue`, to run after `events`. It fails
    /// only for a launch that would never end.
    pub fn follow(
        &self,
        queue: &Queue,
        events: &[&Event],
        stage: &Mutex<Option<Stage>>,
    ) -> Result<()> {
        let Some(ledger) = &queue.vm().space.ledger else {
            return Ok(());
        };
        for (index, command) in self.commands.iter().enumerate() {
            let (Command::Launch(launch), Some(launched)) = (command, self.launched.get()) else {
                note_writes(command, ledger);
                continue;
            };
            match await_turn(queue, events, &self.commands[..index]) {
                Ok(true) => self.rehearse(launch, launched, queue, ledger, &mut lock(stage))?,
                Ok(false) => give_up(launched, ledger, "the work before it waits for the program"),
                // The launch will not run, and the submit or a wait will say why.
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn rehearse(
        &self,
        launch: &Launch,
        launched: &Launched,
        queue: &Queue,
        ledger: &Ledger,
        stage: &mut Option<Stage>,
    ) -> Result<()> {
        let job = Job {
            bundle: launched.origin.module.bundle(),
            kernel: &launched.origin.kernel,
            launch: *launch,
            bank: &launched.bank,
            dynamic_shared_bytes: launched.dynamic_shared_bytes,
            views: &lock(&self.views).clone(),
            checks: super::checks(),
        };
        super::write(Record::Launched);
        let failure = OnceCell::new();
        let mut reader = Reader::new(queue.vm(), ledger, stage, &failure);
        let outcome = rehearse(&job, ledger, &mut reader, &mut |finding| {
            if failure.get().is_none() {
                super::write(Record::Found(finding));
            }
        });

        match (failure.get(), outcome.ending) {
            (Some(error), _) => give_up(launched, ledger, &format!("of an error: {error}")),
            (None, Ending::Complete) => {}
            (None, Ending::Stuck(block, place)) => {
                MAY_WAIT_FOR_PROGRAM.store(true, Relaxed);
                let line = place.and_then(|place| job.bundle.source_line(place));
                let at = line.map(|line| format!(" at {line}")).unwrap_or_default();
                let reason = format!("block {block:?} did not leave a loop{at}");
                give_up(launched, ledger, &reason);
            }
            (None, Ending::Deadlock) => {
                let name = launched.origin.kernel.plain_name();
                let reason = format!("cannot launch `{name}`: it would never end");
                return Err(Error::Invalid(reason));
            }
        }
        Ok(())
    }
}

/// Waits until the memory is as a launch will find it, which comes after `events`, the work of
/// `queue`, and the commands `before` it in its own job. Returns false if that may never be.
fn await_turn(queue: &Queue, events: &[&Event], before: &[Command]) -> Result<bool> {
    let wait = |event: &Event| match MAY_WAIT_FOR_PROGRAM.load(Relaxed) {
        true => event.wait_for(PATIENCE),
        false => event.wait().map(|()| true),
    };
    for event in events {
        if !wait(event)? {
            return Ok(false);
        }
    }
    let matters = |it: &Command| !matches!(it, Command::Timestamp(_) | Command::Barrier(_));
    wait(&match before.iter().any(matters) {
        // They run again with the launch, which such short commands allow.
        true => queue.submit(&queue.vm().record(before)?)?,
        false => queue.latest(),
    })
}

fn give_up(launched: &Launched, ledger: &Ledger, reason: &str) {
    ledger.define_all();
    let name = launched.origin.kernel.plain_name();
    let sentence = format!("a launch of `{name}` was not checked to its end, because {reason}");
    super::write(Record::Unchecked(sentence));
}

/// The two boxes and their size, if `convert` is a copy that [`Pitched`] made.
fn as_pitched(convert: &Convert) -> Option<([Pitched; 2], [usize; 3])> {
    let [dst, src] = [convert.dst, convert.src].map(|tensor| match tensor.strides {
        [_, _, _, slice @ (0..), row @ (0..), 1]
            if (tensor.ty, tensor.place) == (Type::U8, Place::Memory) =>
        {
            Some(Pitched {
                address: tensor.address,
                pitches: [row as usize, slice as usize],
            })
        }
        _ => None,
    });
    match convert.shape.map(|count| count as usize) {
        [1, 1, 1, slices, rows, width] => Some(([dst?, src?], [width, rows, slices])),
        _ => None,
    }
}

/// Tells the ledger what `command` initialises.
fn note_writes(command: &Command, ledger: &Ledger) {
    let pitched = match command {
        Command::Convert(convert) => as_pitched(convert),
        _ => None,
    };
    match (command, pitched) {
        (_, Some(([to, from], region))) => {
            for (at, source) in to.rows(region).zip(from.rows(region)) {
                let address = |side: Pitched, row: usize| side.address.wrapping_add(row as u64);
                ledger.copy(address(to, at), address(from, source), region[0] as u64);
            }
        }
        (Command::CopyBytes(copy), _) => ledger.copy(copy.dst, copy.src, copy.size),
        (Command::Fill(fill), _) => ledger.define(fill.dst, fill.size),
        (Command::WriteValue(write), _) => ledger.define(write.address, 8),
        (Command::WaitValue(_), _) => MAY_WAIT_FOR_PROGRAM.store(true, Relaxed),
        (Command::Launch(_), _) => {
            ledger.define_all();
            let sentence = "a launch that no module recorded was not checked";
            super::write(Record::Unchecked(sentence.into()));
        }
        _ => {
            let mut addresses = Vec::new();
            names::collect(command, &mut addresses);
            addresses
                .into_iter()
                .for_each(|it| ledger.define_around(it));
        }
    }
}
