// SPDX-License-Identifier: GPL-2.0 OR MIT

//! With `hw_sched=1`: which queue of a run list an engine runs. The policy is the driver's own.
//!
//! It lasts from one run list to the next, so that a queue's credit does too.

use core::mem::MaybeUninit;
use vnpu_hw::queue::{Setup, MAX_QUEUES};
use vnpu_sched::{
    Action, ClientId, ClientRecord, ContextId, ContextRecord, Outcome, Priority, Scheduler, Stops,
};

/// A queue that the policy knows.
#[derive(Clone, Copy)]
struct Member {
    serial: u64,
    /// The driver's number for its client, and the policy's.
    client: (u64, ClientId),
    context: ContextId,
}

type Policy<'a> = Scheduler<&'a mut [ClientRecord], &'a mut [ContextRecord<usize>]>;

pub(super) struct Chooser<'a> {
    policy: Policy<'a>,
    /// By the number of the record.
    members: &'a mut [Option<Member>],
    /// The policy has taken back the queue in its first slot, and that in its second.
    stopped: [bool; 2],
}

/// The bytes that [`carve`] needs.
const fn room<T>() -> usize {
    MAX_QUEUES * size_of::<T>() + align_of::<T>()
}

/// Takes a default `T` for each queue from `storage`, and returns the rest. They are never dropped.
///
/// # Safety
///
/// What is taken may never be read as bytes again, since a `T` may have padding.
unsafe fn carve<T: Default>(storage: &mut [u8]) -> Option<(&mut [T], &mut [u8])> {
    let (bytes, rest) = storage.split_at_mut_checked(room::<T>())?;
    // SAFETY: Any bytes are a valid `MaybeUninit`. The caller rules out the other way round.
    let (_, cells, _) = unsafe { bytes.align_to_mut::<MaybeUninit<T>>() };
    let cells = cells.get_mut(..MAX_QUEUES)?;
    cells.fill_with(|| MaybeUninit::new(T::default()));
    // SAFETY: Every cell has just been initialised, and has the layout of a `T`.
    let cells = unsafe { &mut *(core::ptr::from_mut(cells) as *mut [T]) };
    Some((cells, rest))
}

impl<'a> Chooser<'a> {
    pub(super) const STORAGE_SIZE: usize =
        room::<ClientRecord>() + room::<ContextRecord<usize>>() + room::<Option<Member>>();

    /// # Safety
    ///
    /// `storage` may never be read again.
    pub(super) unsafe fn new(storage: &'a mut [u8]) -> Option<Self> {
        // SAFETY: By the function's contract.
        let (clients, contexts, members) = unsafe {
            let (clients, rest) = carve(storage)?;
            let (contexts, rest) = carve(rest)?;
            (clients, contexts, carve(rest)?.0)
        };
        Some(Self {
            policy: Policy::new(1, Stops::Prompt, clients, contexts),
            members,
            stopped: [false; 2],
        })
    }

    /// Forgets all that was chosen, at the start of a run list.
    pub(super) fn restart(&mut self, now: u64, quantum: u64) {
        while self.policy.retire(now, 0, 0, Outcome::Again).is_some() {}
        self.stopped = [false; 2];
        self.policy.set_quantum(quantum);
    }

    /// Says which queue record `index` is in this run list, if any.
    pub(super) fn enrol(&mut self, now: u64, index: usize, setup: Option<&Setup>) -> Option<()> {
        if let Some(old) = *self.members.get(index)? {
            if setup.is_some_and(|setup| setup.serial == old.serial) {
                return Some(());
            }
            self.members[index] = None;
            self.policy.set_ready(now, old.context, 0);
            self.policy.remove_context(old.context).ok()?;
            // This is refused while the client has other queues.
            let _ = self.policy.remove_client(old.client.1);
        }
        let setup = setup?;
        let mut clients = self.members.iter().flatten().map(|member| member.client);
        let client = match clients.find(|client| client.0 == setup.client) {
            Some(client) => client,
            None => (setup.client, self.policy.add_client().ok()?),
        };
        let priority = Priority::ALL.get(setup.priority as usize).copied();
        let context = (self.policy).add_context(client.1, priority.unwrap_or_default(), index);
        *self.members.get_mut(index)? = Some(Member {
            serial: setup.serial,
            client,
            context: context.ok()?,
        });
        Some(())
    }

    pub(super) fn set_ready(&mut self, now: u64, index: usize, ready: bool) {
        if let Some(Some(member)) = self.members.get(index) {
            self.policy.set_ready(now, member.context, ready.into());
        }
    }

    /// Notes that the chosen queue has left the engine, after `used` of its time.
    pub(super) fn retire(&mut self, now: u64, used: u64) {
        self.policy.retire(now, 0, used, Outcome::Again);
        self.stopped = [self.stopped[1], false];
    }

    /// Whether the chosen queue must leave the engine.
    pub(super) fn must_yield(&mut self, now: u64) -> bool {
        loop {
            match self.policy.poll(now) {
                Action::Run { .. } => {}
                Action::Stop { first, second, .. } => {
                    self.stopped = [self.stopped[0] | first, self.stopped[1] | second];
                }
                Action::Wait { .. } => return self.stopped[0],
            }
        }
    }

    /// The queue to run next, when none is on the engine.
    pub(super) fn choose(&mut self, now: u64) -> Option<usize> {
        while self.must_yield(now) {
            self.retire(now, 0);
        }
        self.policy.data(self.policy.slots(0)[0]?).copied()
    }
}
