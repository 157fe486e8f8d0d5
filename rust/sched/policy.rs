// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The decisions: what to stop, what to run, and when to look again.

use core::ops::DerefMut;

use crate::{
    engine::{Engine, Entry},
    levels::Rank,
    Action, ClientRecord, ContextId, ContextRecord, Priority, Scheduler, Stops,
};

/// From this length of job on, waiting for an interrupt before the next job starts wastes only
/// about 1 % of the engine's time. So the second slot can be kept free for urgent work.
const LONG_JOB: u64 = 10_000_000;

/// While another engine is idle, a guest waits behind a runner for at most the quantum divided by
/// this. The runner is not stopped at once, because most jobs end sooner than they could be moved.
const GRACE_DIVISOR: u64 = 16;

impl<T: 'static, C, X> Scheduler<C, X>
where
    C: DerefMut<Target = [ClientRecord]>,
    X: DerefMut<Target = [ContextRecord<T>]>,
{
    /// Says what to do next. Call it until it answers [`Action::Wait`].
    pub fn poll(&mut self, now: u64) -> Action {
        self.poll_steady(now).unwrap_or_else(|| self.poll_all(now))
    }

    /// The fast path, for the usual case in which no entry needs to be stopped: each engine serves
    /// one context, any waiting context has the same priority as those, and no quantum has run out.
    /// Returns `None` in any other case.
    #[inline]
    fn poll_steady(&mut self, now: u64) -> Option<Action> {
        let top = self.ledger.levels.top();
        let (mut renewed, mut has_room) = (u64::MAX, false);
        for engine in self.engines.get() {
            let Some(first) = &engine.first else {
                if top.is_some() {
                    return None;
                }
                continue;
            };
            if first.is_stopping() || top.is_some_and(|top| top != first.priority) {
                return None;
            }
            match &engine.second {
                Some(second) if second.is_stopping() || second.context != first.context => {
                    return None;
                }
                Some(_) => {}
                None => has_room = true,
            }
            renewed = renewed.min(engine.renewed);
        }
        let until = top.map(|_| renewed.saturating_add(self.ledger.quantum));
        if until.is_some_and(|until| now >= until) {
            return None;
        }
        let action = has_room.then(|| self.follow(now, top)).flatten();
        action.or(Some(Action::Wait { until }))
    }

    fn poll_all(&mut self, now: u64) -> Action {
        let idle = self.engines.get().iter().position(Engine::is_idle);
        let mut top = self.ledger.levels.top();
        if let Some(action) = idle.and_then(|idle| self.run(now, idle, self.ledger.head(top?)?)) {
            return action;
        }

        let mut until = None;
        for index in 0..self.engines.get().len() {
            if let Some(due) = self.review(now, index, idle.is_some(), &mut top) {
                until = Some(due.min(until.unwrap_or(due)));
            }
        }
        if let Some(top) = top {
            self.preempt(top);
        }
        // Fill the slots before telling the caller of any stops, so that an engine finds its next
        // entry in place when it stops.
        if let Some(action) = self.take_over(now, top).or_else(|| self.follow(now, top)) {
            return action;
        }
        for (engine, state) in self.engines.get_mut().iter_mut().enumerate() {
            let (first, second) = state.take_stops();
            if first || second {
                return Action::Stop {
                    engine,
                    first,
                    second,
                };
            }
        }
        Action::Wait { until }
    }

    fn run(&mut self, now: u64, engine: usize, context: u32) -> Option<Action> {
        let state = self.engines.get_mut().get_mut(engine)?;
        let follows = state.first.is_some_and(|first| first.context == context);
        state.push(now, self.ledger.open(context)?);
        Some(Action::Run {
            engine,
            context: ContextId(context),
            follows,
        })
    }

    fn rank(&self, entry: Entry) -> Rank {
        self.ledger.levels.rank(entry.priority)
    }

    /// Whether a context may wait in the slot behind another context's entry. If another engine
    /// falls idle, the first entry must be stopped to get that context running, so this is allowed
    /// only if stops are prompt or there is no other engine.
    fn takes_guests(&self) -> bool {
        self.stops == Stops::Prompt || self.engines.get().len() == 1
    }

    /// Whether the waiting contexts of at least `rank` outnumber the engines that are being freed.
    ///
    /// A slow stop can take any time, so such an engine is not counted. Every engine that should
    /// yield is then asked to, and the waiting context gets the first that does.
    fn is_short_of_engines(&self, rank: Rank) -> bool {
        let clearing = |engine: &&Engine| self.stops == Stops::Prompt && engine.is_clearing();
        let promised = self.engines.get().iter().filter(clearing).count();
        self.ledger.levels.waiting_from(rank) as usize > promised
    }

    /// Decides which of one engine's entries must be stopped, and returns when to look at the
    /// engine again. `top` is the priority of highest rank that waits, and is kept up to date.
    fn review(
        &mut self,
        now: u64,
        index: usize,
        any_idle: bool,
        top: &mut Option<Priority>,
    ) -> Option<u64> {
        let engine = self.engines.get().get(index)?;
        engine.first?;
        let guest = engine.guest();
        if top.is_none() && guest.is_none() {
            return None;
        }

        let quantum = self.ledger.quantum;
        if now >= engine.renewed.saturating_add(quantum) {
            let mut engine = *engine;
            self.end_quantum(now, &mut engine);
            *self.engines.get_mut().get_mut(index)? = engine;
            *top = self.ledger.levels.top();
        }

        let (levels, contexts) = (&self.ledger.levels, &self.ledger.contexts);
        let engine = self.engines.get_mut().get_mut(index)?;
        let mut due = engine.renewed.saturating_add(quantum);
        if let (Some(runner), Some(guest)) = (engine.runner(), guest) {
            if any_idle {
                due = due.min(engine.started.saturating_add(quantum / GRACE_DIVISOR));
            }
            let order = levels
                .rank(guest.priority)
                .cmp(&levels.rank(runner.priority));
            if now >= due || order.is_gt() {
                // The guest starts here, and the runner moves if an engine is idle.
                engine.stop_runner();
            } else if order.is_lt() && contexts.get(runner.context)?.ready >= 2 {
                engine.stop_second();
            }
        }
        if let (Some(first), Some(second), Some(top)) = (engine.first, engine.second, *top) {
            // Do not let the second entry start while a context of higher rank is waiting. But if
            // stops are prompt and the first entry is outranked too, leave it to `preempt`, which
            // disturbs no more engines than it must.
            let is_lesser = |entry: Entry| levels.rank(entry.priority) < levels.rank(top);
            if is_lesser(second) && (self.stops == Stops::Slow || !is_lesser(first)) {
                engine.stop_second();
            }
        }
        engine.runner().map(|_| due)
    }

    /// Charges the runner for its quantum, and then stops it or grants it another.
    #[cold]
    fn end_quantum(&mut self, now: u64, engine: &mut Engine) -> Option<()> {
        let mut runner = engine.runner()?;
        let guest = engine.guest();
        let elapsed = now.saturating_sub(engine.started);
        self.ledger
            .settle(&mut runner, elapsed, elapsed, guest.is_none());

        let yields = if let Some(guest) = guest {
            // A guest of lower rank must not take over, but could wait here for ever. Stop it too,
            // so that it goes back to the waiting contexts.
            if self.rank(guest) < self.rank(runner) {
                engine.stop_second();
            }
            true
        } else {
            let rival = self.ledger.levels.top();
            let rival = rival.and_then(|top| self.ledger.head(top));
            rival.is_some_and(|rival| self.outclaims(rival, runner, engine.second))
                && self.is_short_of_engines(self.rank(runner))
        };
        if !yields {
            let ahead = elapsed.saturating_add(self.ledger.quantum);
            self.ledger.charge(&mut runner, ahead);
            engine.renewed = now;
        }
        engine.first = Some(runner);
        if yields {
            engine.stop_runner();
        }
        Some(())
    }

    /// Whether `rival` has at least as good a claim as `runner`. `follower` is the next job of the
    /// runner's context. It has not run yet, so its advance charge is left out of the comparison. A
    /// tie goes to the rival, since two equal contexts could otherwise each run two quanta at a
    /// time.
    fn outclaims(&mut self, rival: u32, runner: Entry, follower: Option<Entry>) -> bool {
        let Some(mut follower) = follower else {
            return !self.ledger.precedes(runner.context, rival);
        };
        let paid = follower.paid;
        self.ledger.charge(&mut follower, 0);
        let stays = self.ledger.precedes(runner.context, rival);
        self.ledger.charge(&mut follower, paid);
        !stays
    }

    /// Stops all entries on the engines whose work has the lowest rank, one engine for each waiting
    /// context that outranks that work.
    fn preempt(&mut self, top: Priority) -> Option<()> {
        let urgent = self.ledger.levels.rank(top);
        loop {
            let engines = self.engines.get().iter().enumerate();
            let holders = engines.filter_map(|(index, engine)| {
                let next = engine.second.filter(|second| !second.is_stopping());
                let holder = engine.runner().or(next)?;
                // Among equal ranks, prefer an engine whose second slot is free. The urgent job can
                // be queued there at once, and starts without waiting for an interrupt.
                Some((self.rank(holder), engine.second.is_some(), index))
            });
            let (rank, _, index) = holders.min()?;
            if rank >= urgent || !self.is_short_of_engines(rank.next()) {
                return Some(());
            }
            let engine = self.engines.get_mut().get_mut(index)?;
            engine.entries_mut().for_each(Entry::want_stop);
        }
    }

    /// Queues the best waiting context behind an entry that is being stopped.
    fn take_over(&mut self, now: u64, top: Option<Priority>) -> Option<Action> {
        let top = top.filter(|_| self.takes_guests())?;
        let is_open = |engine: &Engine| engine.second.is_none() && engine.is_clearing();
        let index = self.engines.get().iter().position(is_open)?;
        self.run(now, index, self.ledger.head(top)?)
    }

    /// Fills the slot behind one running entry, if anything belongs there.
    fn follow(&mut self, now: u64, top: Option<Priority>) -> Option<Action> {
        let waiter = top.and_then(|top| Some((top, self.ledger.head(top)?)));
        let mut engines = self.engines.get().iter().enumerate();
        let (index, context) = engines.find_map(|(index, engine)| {
            let runner = engine.runner().filter(|_| engine.second.is_none())?;
            Some((index, self.successor(runner, waiter)?))
        })?;
        self.run(now, index, context)
    }

    /// The context to queue behind `runner`: its own, the one that is waiting, or none.
    fn successor(&self, runner: Entry, waiter: Option<(Priority, u32)>) -> Option<u32> {
        let context = self.ledger.contexts.get(runner.context)?;
        let levels = &self.ledger.levels;
        if let Some((priority, waiter)) = waiter {
            let rank = levels.rank(priority);
            let is_placeable = || self.takes_guests() && self.is_short_of_engines(rank);
            if self.ledger.precedes(waiter, runner.context) {
                return is_placeable().then_some(waiter);
            }
            if context.ready < 2 {
                let ends_soon = context.length < self.ledger.quantum;
                return (ends_soon && is_placeable()).then_some(waiter);
            }
        }
        // Keep the slot behind a long job free if any context has a higher priority. An urgent job
        // then starts sooner, and the long one loses little.
        let is_reserved = self.stops == Stops::Prompt
            && context.length >= LONG_JOB
            && levels.any_above(runner.priority);
        (context.ready >= 2 && !is_reserved).then_some(runner.context)
    }
}
