// SPDX-License-Identifier: MIT

//! One run, from boot to verdict.
//!
//! A thread for each socket turns what arrives into events. The main thread takes them in order,
//! keeps the deadlines, and alone starts processes and talks to QEMU's monitor.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use serde_json::{json, Value};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::device::{self, Device};
use super::kernel_log::KernelLog;
use super::kit::Kit;
use super::pulse::{self, Pulse};
use super::running::Running;
use super::streams::{self, say, RawMode};
use super::{qemu, uml, Args, GUEST_FAILED, TIMED_OUT};
use crate::folders::Folders;
use crate::settings::Chips;
use crate::signals::with_hangup;
use crate::wire::{Frame, Kind, Sender, LOG_END};
use crate::Machine;

/// For the boot, and for what follows the command. Far above what a busy host needs.
const PATIENCE: Duration = Duration::from_secs(600);
/// For a command to end after a signal.
const GRACE: Duration = Duration::from_secs(30);
/// For a guest whose command is to be stopped to show that it still works.
const SIGN_OF_LIFE: Duration = Duration::from_secs(30);
/// Signals this close together count as one: timeout(1), for one, sends each twice.
const ECHO: Duration = Duration::from_millis(500);

/// Something that the main thread must hear of.
pub(super) enum Event {
    /// A frame from init.
    Guest(Frame),
    /// A request from `vnpu vm-control`.
    Control(Frame),
    /// A line of the kernel's log.
    Console(String),
    /// A reply or an event from QEMU.
    Monitor(Value),
    /// QEMU has connected to the device with this index.
    Connected(u8, io::Result<UnixStream>),
    Signal(i32),
    /// The command's output cannot be written.
    OutputFailed(io::Error),
    /// The machine closed the console or the command's port.
    Closed,
}

/// Why a run ends early, where that decides the exit status.
#[derive(Debug)]
enum Stop {
    Deadline,
    Signal(i32),
    Closed,
}

impl std::fmt::Display for Stop {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Deadline => "the guest does not answer",
            Self::Signal(_) => "interrupted",
            Self::Closed => "the guest stopped before the run was complete",
        })
    }
}

impl std::error::Error for Stop {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Booting,
    Running,
    /// The launcher has given up on the command, and waits only for its files.
    Stopping,
    Exited(u8),
    Finished(u8),
}

struct Session<'a> {
    args: &'a Args,
    kit: Kit,
    directory: PathBuf,
    chips: Chips,
    // Before `slots`, so that it is killed first and does not see its devices die.
    machine: Running,
    slots: Vec<Option<Device>>,
    sender: Sender,
    post: mpsc::Sender<Event>,
    events: Receiver<Event>,
    /// How many of the console and the command's port are still open.
    open: u8,
    phase: Phase,
    deadline: Option<Instant>,
    /// The latest signal that asked the run to end, and when it came.
    interrupt: Option<(i32, Instant)>,
    /// Once the guest has saved the command's files, whether it could save them all.
    saved: Option<bool>,
    /// From the start of the command on, if the machine has a monitor.
    pulse: Option<Pulse>,
    log: KernelLog,
    log_ended: bool,
    /// Whether the kernel's log goes to the user.
    showing_log: bool,
    raw_mode: Option<RawMode>,
    /// A control request that is not yet answered.
    request: Option<Frame>,
}

/// Runs a guest to its end, and returns the status to exit with.
pub(super) fn run(args: &Args) -> Result<u8> {
    let mut session = Session::start(args)?;
    let outcome = session.serve();
    session.raw_mode = None;
    let status = outcome.or_else(|stop| session.explain(stop))?;
    if let Some(line) = session.log.fault() {
        bail!("the guest's kernel reported: {line}");
    }
    ensure!(
        session.saved != Some(false),
        "some of the command's files are lost"
    );
    Ok(status)
}

impl<'a> Session<'a> {
    fn start(args: &'a Args) -> Result<Self> {
        let kit = Kit::find(args.machine, args.kernel)?;
        let directory = std::env::current_dir().context("cannot find the working directory")?;
        let (post, events) = mpsc::channel();
        let mut signals = Signals::new(with_hangup([SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGWINCH]))?;
        forward(
            &post,
            move || signals.forever().next().map(Event::Signal),
            None,
        );

        let chips = args.chips();
        let devices = (0..chips.pci_count())
            .map(|index| Device::listen(&kit, &chips, index, post.clone()))
            .collect::<Result<Vec<_>>>()?;
        let folders = Folders::choose(&directory, &args.write, args.private_tmp)?;
        let machine = match args.machine {
            Machine::Qemu => qemu::start(args, &kit, &folders, &devices)?,
            Machine::Uml => uml::start(args, &kit, &folders)?,
        };

        let sender = Sender::new(machine.command.try_clone()?);
        streams::carry(machine.command.try_clone()?, sender.clone(), post.clone())?;
        crate::opencl::start_on_host(machine.compiler.try_clone()?)?;
        let control = machine.control.try_clone()?;
        forward(
            &post,
            move || Frame::read(&control).ok().map(Event::Control),
            None,
        );
        let mut console = lines(machine.console.try_clone()?);
        forward(
            &post,
            move || console.next().map(Event::Console),
            Some(Event::Closed),
        );
        if let Some(monitor) = &machine.monitor {
            let mut messages =
                lines(monitor.try_clone()?).filter_map(|line| serde_json::from_str(&line).ok());
            forward(&post, move || messages.next().map(Event::Monitor), None);
        }

        Ok(Self {
            args,
            kit,
            directory,
            chips,
            machine,
            slots: devices.into_iter().map(Some).collect(),
            sender,
            post,
            events,
            open: 2,
            phase: Phase::Booting,
            deadline: Some(Instant::now() + PATIENCE),
            interrupt: None,
            saved: None,
            pulse: None,
            log: KernelLog::new(args.strict),
            log_ended: false,
            showing_log: args.verbose,
            raw_mode: None,
            request: None,
        })
    }

    /// Serves the guest to its end, and returns the command's status.
    fn serve(&mut self) -> Result<u8> {
        if self.machine.monitor.is_some() {
            self.execute("qmp_capabilities", json!({}))?;
        }
        loop {
            self.step()?;
            while let Some(request) = self.request.take() {
                self.answer(&request)?;
            }
            if let (Phase::Finished(status), true) = (self.phase, self.log_ended) {
                return Ok(status);
            }
        }
    }

    /// Shows why the run ended early, and gives the exit status.
    fn explain(&mut self, stop: anyhow::Error) -> Result<u8> {
        let phase = self.phase;
        if phase == Phase::Running {
            self.phase = Phase::Stopping;
        }
        Ok(match stop.downcast_ref() {
            Some(&Stop::Signal(signal)) => {
                self.save_files();
                128 + signal as u8
            }
            Some(Stop::Deadline) => {
                self.show_blocked_tasks();
                self.save_files();
                let limit = self
                    .args
                    .timeout
                    .filter(|_| phase == Phase::Running)
                    .ok_or(stop)?;
                say(format_args!(
                    "vnpu: the command timed out after {} s",
                    limit.as_secs_f64()
                ));
                TIMED_OUT
            }
            _ => {
                // The lines that explain it may still be on their way.
                self.listen(Duration::from_secs(1));
                self.show_log();
                self.machine.process.messages()?.into_iter().for_each(say);
                self.save_files();
                say(format_args!("vnpu: {stop:#}"));
                GUEST_FAILED
            }
        })
    }

    /// Has the guest kill the command and save its files, if it has not saved them yet.
    fn save_files(&mut self) {
        if self.phase == Phase::Booting || self.saved.is_some() {
            return;
        }
        self.deadline = Some(Instant::now() + SIGN_OF_LIFE);
        let mut wait = || {
            ensure!(self.open > 0, "the guest has stopped");
            self.sender.send(Kind::Stop, &[])?;
            while self.saved.is_none() {
                self.step()?;
            }
            Ok(())
        };
        if let Err(error) = wait() {
            say(format_args!(
                "vnpu: the command's files may not all be on the host: {error:#}"
            ));
        }
    }

    /// Handles one event, if one comes soon. Returns a message of the monitor, for a caller that
    /// awaits one.
    fn step(&mut self) -> Result<Option<Value>> {
        let now = Instant::now();
        let left = match self
            .deadline
            .map(|deadline| deadline.checked_duration_since(now))
        {
            None => Duration::MAX,
            Some(Some(left)) => left,
            Some(None) => bail!(match (self.phase, self.interrupt) {
                (Phase::Running, Some((signal, _))) => Stop::Signal(signal),
                _ => Stop::Deadline,
            }),
        };
        if self
            .pulse
            .as_mut()
            .is_some_and(|pulse| pulse.take_turn(now))
        {
            self.post(json!({ "execute": "query-status", "id": "pulse" }));
        }
        // A job that started in the background may have come to the foreground.
        if self.phase == Phase::Running && self.raw_mode.is_none() {
            self.raw_mode = RawMode::enter()?;
        }
        match self.events.recv_timeout(left.min(pulse::PERIOD)) {
            Ok(event) => self.handle(event),
            Err(_) => Ok(None),
        }
    }

    fn handle(&mut self, event: Event) -> Result<Option<Value>> {
        match event {
            Event::Guest(frame) => self.hear(&frame)?,
            Event::Control(frame) => self.request = Some(frame),
            Event::Console(line) => self.note(&line),
            Event::Monitor(message) if message["event"] == "SUSPEND" => {
                // Nobody else is there to press a key.
                self.post(json!({ "execute": "system_wakeup" }));
            }
            Event::Monitor(message) if message["id"] == "pulse" => {
                if let Some(pulse) = &mut self.pulse {
                    pulse.hear(Instant::now());
                }
            }
            Event::Monitor(message) => return Ok(Some(message)),
            Event::Connected(index, connection) => {
                if let Some(device) = &mut self.slots[usize::from(index)] {
                    device.start(connection.context("cannot accept QEMU's connection")?)?;
                }
            }
            Event::Signal(SIGCHLD) => self.devices().try_for_each(Device::watch)?,
            // The port may not be set up yet. The size follows when the command starts.
            Event::Signal(SIGWINCH) if self.phase == Phase::Booting => {}
            Event::Signal(SIGWINCH) => streams::send_window(&self.sender)?,
            Event::Signal(signal) => self.interrupt(signal)?,
            Event::OutputFailed(error) if error.kind() == ErrorKind::BrokenPipe => {
                bail!(Stop::Signal(SIGPIPE));
            }
            Event::OutputFailed(error) => bail!("cannot write the command's output: {error}"),
            Event::Closed => {
                self.open -= 1;
                ensure!(self.open > 0, Stop::Closed);
            }
        }
        Ok(None)
    }

    /// Passes the first signal on to the command. Any later one ends the run.
    fn interrupt(&mut self, signal: i32) -> Result<()> {
        let now = Instant::now();
        match self.interrupt.replace((signal, now)) {
            Some((_, earlier)) if now - earlier < ECHO => {}
            None if self.phase == Phase::Running => {
                self.sender.send(Kind::Signal, &[signal as u8])?;
                self.deadline = self.deadline.into_iter().chain([now + GRACE]).min();
            }
            _ => bail!(Stop::Signal(signal)),
        }
        Ok(())
    }

    fn hear(&mut self, frame: &Frame) -> Result<()> {
        match (self.phase, frame.kind, &frame.data[..]) {
            (Phase::Booting, Kind::Hello, _) => {
                streams::send_command(&self.sender, self.args, &self.kit, &self.directory)?;
            }
            (Phase::Booting, Kind::Started, _) => {
                self.phase = Phase::Running;
                self.deadline = self.args.timeout.map(|limit| Instant::now() + limit);
                self.pulse = self
                    .machine
                    .monitor
                    .as_ref()
                    .map(|_| Pulse::new(Instant::now()));
                streams::send_window(&self.sender)?;
            }
            (Phase::Running, Kind::Exited, &[status]) => {
                self.phase = Phase::Exited(status);
                self.deadline = Some(Instant::now() + PATIENCE);
                self.raw_mode = None;
                self.devices().try_for_each(Device::check)?;
            }
            (_, Kind::Stopping, _) => self.deadline = Some(Instant::now() + PATIENCE),
            (Phase::Stopping, Kind::Exited | Kind::Finished, _) => {}
            (Phase::Stopping | Phase::Exited(_), Kind::Saved, failures) => {
                self.saved = Some(failures.is_empty());
                for line in frame.text().lines().take(20) {
                    say(format_args!("vnpu: {line}"));
                }
            }
            (Phase::Exited(status), Kind::Finished, _) => self.phase = Phase::Finished(status),
            (_, Kind::Failed, _) => bail!("{}", frame.text()),
            (_, kind, _) => bail!("unexpected {kind:?} from the guest"),
        }
        Ok(())
    }

    /// Takes a console line. From the first fault on, the user sees them all.
    fn note(&mut self, line: &str) {
        if line.ends_with(LOG_END) {
            self.log_ended = true;
            return;
        }
        let pulse = self.pulse.as_ref();
        self.log
            .set_paused(pulse.is_some_and(|pulse| pulse.was_paused(Instant::now())));
        let line = self.log.take(line);
        if self.showing_log {
            self.show(line);
        } else if self.log.fault().is_some() {
            self.show_log();
        }
    }

    /// Shows the latest lines of the kernel's log, and all later ones.
    fn show_log(&mut self) {
        if !std::mem::replace(&mut self.showing_log, true) {
            for line in self.log.drain().collect::<Vec<_>>() {
                self.show(&line);
            }
        }
    }

    fn show(&self, line: &str) {
        let end = if self.raw_mode.is_some() { "\r" } else { "" };
        say(format_args!("{line}{end}"));
    }

    /// Handles events until there is a pause, or for a few pauses' time.
    fn listen(&mut self, pause: Duration) {
        let end = Instant::now() + 10 * pause;
        while self.open > 0 && Instant::now() < end {
            match self.events.recv_timeout(pause) {
                // The run is ending already, for a reason that the user is being told.
                Ok(event) => _ = self.handle(event),
                Err(_) => return,
            }
        }
    }

    /// Has the kernel print the stacks of tasks in uninterruptible sleep, which explain most hangs.
    fn show_blocked_tasks(&mut self) {
        self.show_log();
        // Some of those lines are warnings.
        self.log.relent();
        if self.machine.monitor.is_none() {
            // If this cannot be sent, the guest is past telling.
            _ = self.sender.send(Kind::ShowBlocked, &[]);
            return self.listen(Duration::from_millis(500));
        }
        // On a serial console a break and a key are a SysRq: 7 for the log level, w for the tasks.
        for key in [b"7", b"w"] {
            self.post(json!({ "execute": "chardev-send-break", "arguments": { "id": "console" } }));
            self.listen(Duration::from_millis(200));
            _ = self.machine.console.write_all(key);
            self.listen(Duration::from_millis(500));
        }
    }

    /// Writes to the monitor. If QEMU is gone, the events will say so.
    fn post(&mut self, message: Value) {
        if let Some(monitor) = &mut self.machine.monitor {
            _ = monitor.write_all(format!("{message}\n").as_bytes());
        }
    }

    /// Serves the guest until the monitor sends a message that is `wanted`.
    fn await_message(&mut self, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        loop {
            if let Some(message) = self.step()?.filter(&wanted) {
                return Ok(message);
            }
        }
    }

    /// Runs a monitor command.
    fn execute(&mut self, command: &str, arguments: Value) -> Result<()> {
        self.post(json!({ "execute": command, "arguments": arguments, "id": command }));
        let reply = self.await_message(|message| message["id"] == command)?;
        match reply["error"]["desc"].as_str() {
            Some(reason) => bail!("QEMU refused {command}: {reason}"),
            None => Ok(()),
        }
    }

    /// Carries out a control request. A request that makes no sense fails alone, not the run.
    fn answer(&mut self, request: &Frame) -> Result<()> {
        let index = request.data.first().copied().unwrap_or_default();
        let refusal = match (request.kind, self.slots.get(usize::from(index))) {
            (Kind::Replace, _) => self.replace(request.text().parse()?).map(|()| None)?,
            (_, None) => Some(format!("there is no PCI device {index}")),
            (Kind::Plug, Some(None)) => self.plug(index).map(|()| None)?,
            (Kind::Plug, Some(_)) => Some(format!("device {index} is plugged in; unplug it first")),
            (_, Some(None)) => Some(format!("device {index} is unplugged")),
            (Kind::Unplug, Some(_)) => self.unplug(index).map(|()| None)?,
            (Kind::Kill, Some(_)) => self.kill(index).map(|()| None)?,
            (kind, _) => bail!("unexpected {kind:?} from the guest"),
        };
        let sender = Sender::new(self.machine.control.try_clone()?);
        Ok(match refusal {
            Some(reason) => sender.send(Kind::Failed, reason.as_bytes()),
            None => sender.send(Kind::Done, &[]),
        }?)
    }

    fn plug(&mut self, index: u8) -> Result<()> {
        let device = Device::listen(&self.kit, &self.chips, index, self.post.clone())?;
        let description = device.description.clone();
        self.slots[usize::from(index)] = Some(device);
        self.execute("device_add", description)
    }

    fn unplug(&mut self, index: u8) -> Result<()> {
        let id = device::id(index);
        self.post(json!({ "execute": "device_del", "arguments": { "id": id }, "id": id }));
        // The event may come before the reply.
        let outcome = self.await_message(|message| {
            let deleted = message["event"] == "DEVICE_DELETED" && message["data"]["device"] == id;
            deleted || (message["id"] == id && message["error"].is_object())
        })?;
        if let Some(reason) = outcome["error"]["desc"].as_str() {
            bail!("QEMU refused to unplug device {index}: {reason}");
        }
        let device = self.slots[usize::from(index)].take();
        device.map_or(Ok(()), |mut device| device.check())
    }

    fn replace(&mut self, chips: Chips) -> Result<()> {
        self.chips.settings = chips.settings;
        // No unplug may follow a plug that the guest is still handling: each ACPI event makes it act
        // on every pending request, and a second ejection would hit the next device in that slot.
        for index in 0..self.chips.pci_count() {
            if self.slots[usize::from(index)].is_some() {
                self.unplug(index)?;
            }
        }
        (0..self.chips.pci_count()).try_for_each(|index| self.plug(index))
    }

    fn kill(&mut self, index: u8) -> Result<()> {
        let device = self.slots[usize::from(index)].as_mut();
        device.map_or(Ok(()), |device| device.check().and_then(|()| device.kill()))
    }

    fn devices(&mut self) -> impl Iterator<Item = &mut Device> {
        self.slots.iter_mut().flatten()
    }
}

/// Posts what `next` gives, from a thread of its own, and then `last`.
fn forward(
    post: &mpsc::Sender<Event>,
    next: impl FnMut() -> Option<Event> + Send + 'static,
    last: Option<Event>,
) {
    let post = post.clone();
    thread::spawn(move || {
        std::iter::from_fn(next)
            .chain(last)
            .try_for_each(|event| post.send(event))
    });
}

fn lines(stream: impl Read) -> impl Iterator<Item = String> {
    let lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).trim_end().to_owned())
}
