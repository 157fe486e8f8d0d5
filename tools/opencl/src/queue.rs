// SPDX-License-Identifier: MIT

//! Command queues: turns a queue's order into events to wait for.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Mutex;

use libvnpu::Vm;
use opencl_sys::*;

use crate::command::{self, Command};
use crate::context::{Context, Member};
use crate::event::{Event, News};
use crate::lane::Lanes;
use crate::object::{Kind, Ref};
use crate::printing::Logs;
use crate::stamps::Stamps;
use crate::work::Work;
use crate::{lock, require, Result};

/// The properties that a queue can have.
pub const PROPERTIES: cl_command_queue_properties =
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;

/// An out-of-order queue's lanes for each kind of engine, unless the chip has more engines.
const LANES: usize = 4;

pub struct Queue {
    pub context: Ref<Context>,
    /// Its device's place among the context's members.
    pub place: usize,
    pub properties: cl_command_queue_properties,
    /// The properties as the program listed them.
    pub listed: Vec<cl_queue_properties>,
    pub lanes: Lanes,
    pub logs: Logs,
    stamps: Option<libvnpu::Stamps>,
    /// Locked before any event.
    order: Mutex<Order>,
}

impl Kind for Queue {
    const INVALID: cl_int = CL_INVALID_COMMAND_QUEUE;
}

#[derive(Default)]
struct Order {
    /// The commands that have not ended, by their numbers.
    pending: BTreeMap<u64, Ref<Event>>,
    /// The latest number. They start at 1.
    latest: u64,
    /// The latest command that waits for all before it.
    join: u64,
    /// The latest command that all after it wait for.
    barrier: u64,
    failures: Failures,
}

/// What has failed since the last `clFinish`. Without this, whether a failure reaches a later
/// command would depend on how soon it was noticed.
#[derive(Default)]
struct Failures {
    any: bool,
    barrier: bool,
    on_device: bool,
}

impl Queue {
    pub fn new(
        context: Ref<Context>,
        place: usize,
        properties: cl_command_queue_properties,
        listed: Vec<cl_queue_properties>,
    ) -> Result<Self> {
        let member = &context.members[place];
        let profiles = properties & CL_QUEUE_PROFILING_ENABLE != 0;
        let stamps = profiles.then(|| member.vm.stamps()).transpose();
        let stamps = stamps.map_err(context.because(CL_OUT_OF_RESOURCES))?;
        let width = match properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE {
            0 => 1,
            _ => LANES.max(member.device.properties.compute_engines as usize),
        };
        Ok(Self {
            context,
            place,
            properties,
            listed,
            lanes: Lanes::new(width),
            logs: Logs::default(),
            stamps,
            order: Mutex::default(),
        })
    }

    pub fn member(&self) -> &Member {
        &self.context.members[self.place]
    }

    pub fn vm(&self) -> &Vm {
        &self.member().vm
    }

    /// A place for a command's times, if the queue profiles.
    pub fn stamps(&self) -> libvnpu::Result<Option<Stamps>> {
        self.stamps.as_ref().map(Stamps::new).transpose()
    }

    /// Whether the queue's order would hold up a command now.
    pub fn is_barred(&self) -> bool {
        let order = lock(&self.order);
        order.pending.contains_key(&order.barrier)
    }

    /// Adds a command, and takes it as far as it can go.
    pub fn enqueue(
        queue: &Ref<Self>,
        kind: cl_command_type,
        mut waits: Vec<Ref<Event>>,
        work: Work,
    ) -> Ref<Event> {
        let event = Event::new(queue.context.clone(), Some(queue.clone()), kind);
        let is_in_order = queue.properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0;
        let joins = waits.is_empty() && matches!(kind, CL_COMMAND_MARKER | CL_COMMAND_BARRIER);

        let mut order = lock(&queue.order);
        order.latest += 1;
        let number = order.latest;
        if joins && !is_in_order {
            waits.extend(
                order
                    .pending
                    .range(order.join..)
                    .map(|(_, event)| event.clone()),
            );
            order.join = number;
        } else {
            waits.extend(order.pending.get(&order.barrier).cloned());
        }
        if is_in_order || kind == CL_COMMAND_BARRIER {
            order.barrier = number;
        }
        order.pending.insert(number, event.clone());
        let is_doomed = order.failures.barrier || joins && order.failures.any;
        drop(order);

        let command = Command::new(event.clone(), queue.clone(), number, waits, work);
        let mut ready = VecDeque::new();
        match is_doomed {
            true => command.end(
                Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
                &mut ready,
            ),
            false => ready.push_back(command),
        }
        command::advance_all(ready);
        event
    }

    /// Forgets a command, in one step with `end`, which gives its event the final `status`.
    pub fn retire(&self, number: u64, status: cl_int, end: impl FnOnce() -> News) -> News {
        let mut order = lock(&self.order);
        order.pending.remove(&number);
        if status < CL_COMPLETE {
            order.failures.any = true;
            order.failures.barrier |= number == order.barrier;
            order.failures.on_device |= status == CL_OUT_OF_RESOURCES;
        }
        end()
    }

    /// Waits for every command so far, and says whether one has failed on the device.
    pub fn finish(&self) -> Result {
        let pending: Vec<_> = lock(&self.order).pending.values().cloned().collect();
        // The last first, so that this mostly sleeps once.
        pending.iter().rev().for_each(|event| _ = event.wait());
        let failures = take(&mut lock(&self.order).failures);
        require(!failures.on_device, CL_OUT_OF_RESOURCES)
    }
}
