// SPDX-License-Identifier: MIT

//! Follows a command list as it is submitted.
//!
//! A program submits work after all that the work depends on. So the ledger can take each command's
//! writes as done at once. Only a launch has to wait, since its rehearsal needs the real values.

use std::cell::OnceCell;
use std::sync::{Mutex, OnceLock};

use vnpu_check::journal::Record;
use vnpu_check::{rehearse, Ending, Job, Ledger, View};

use super::reader::{Reader, Stage};
use crate::command::{self, Command, Convert, Launch, Place, Type};
use crate::module::Origin;
use crate::{device::lock, names, Error, Event, Pitched, Queue, Result};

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
            // Commands ahead of the launch in its own job are run an extra time, which they allow.
            let before = &self.commands[..index];
            let matters = |it: &Command| !matches!(it, Command::Timestamp(_) | Command::Barrier(_));
            let waited = events.iter().try_for_each(|event| event.wait());
            let waited = waited.and_then(|()| match before.iter().any(matters) {
                true => queue.run(before),
                false => queue.finish(),
            });
            // After a failure the launch will not run, and the submit or a wait will say so.
            if waited.is_ok() {
                self.rehearse(launch, launched, queue, ledger, &mut lock(stage))?;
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

        let name = launched.origin.kernel.plain_name();
        let reason = match (failure.get(), outcome.ending) {
            (Some(error), _) => format!("its memory could not be read: {error}"),
            (None, Ending::Complete) => return Ok(()),
            (None, Ending::Stuck(block)) => {
                format!("block {block:?} waits for something that the launch itself never does")
            }
            (None, Ending::Deadlock) => {
                let reason = format!("cannot launch `{name}`: its blocks wait for each other");
                return Err(Error::Invalid(reason));
            }
        };
        ledger.define_all();
        let sentence = format!("a launch of `{name}` was not checked to its end, because {reason}");
        super::write(Record::Unchecked(sentence));
        Ok(())
    }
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
        (Command::WaitValue(_), _) => {}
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
