// SPDX-License-Identifier: MIT

//! Graphs of actions. An executable graph runs its nodes one after another, in the stream that it is
//! launched in.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use crate::action::Action;
use crate::context::Context;
use crate::handle::{Handle, Table};
use crate::stream::{Points, Stream};
use crate::{lock, require, Error, Result};

pub static GRAPHS: Table<Graph> = Table::new(Error::InvalidValue);
pub static NODES: Table<Node> = Table::new(Error::InvalidValue);
pub static EXECUTABLES: Table<Executable> = Table::new(Error::InvalidValue);

pub struct Node {
    pub action: Mutex<Action>,
    /// The nodes that it waits for.
    after: Mutex<Vec<Handle>>,
}

/// Owns its nodes. They are in the order of their handles, which is that of their making.
#[derive(Default)]
pub struct Graph(Mutex<Vec<Handle>>);

/// A copy of each node's action, in an order that satisfies the edges.
pub struct Executable {
    actions: Mutex<Vec<Action>>,
    /// Where the action of each node is.
    places: HashMap<Handle, usize>,
    /// The end of its latest launch. The next one waits for that, in whichever stream.
    latest: Mutex<Points>,
}

impl Graph {
    pub fn nodes(&self) -> Vec<Handle> {
        lock(&self.0).clone()
    }

    fn check_owns(&self, nodes: &[Handle]) -> Result {
        let own = lock(&self.0);
        require(
            nodes.iter().all(|node| own.binary_search(node).is_ok()),
            Error::InvalidValue,
        )
    }

    pub fn add(&self, action: Action, after: &[Handle]) -> Result<Handle> {
        self.check_owns(after)?;
        let mut own = lock(&self.0);
        let node = NODES.add(Node {
            action: action.into(),
            after: after.to_vec().into(),
        });
        own.push(node);
        Ok(node)
    }

    pub fn connect(&self, from: Handle, to: Handle) -> Result {
        self.check_owns(&[from, to])?;
        lock(&NODES.get(to)?.after).push(from);
        Ok(())
    }

    /// Each edge, as the earlier node and the later.
    pub fn edges(&self) -> Result<Vec<(Handle, Handle)>> {
        let mut edges = Vec::new();
        for node in self.nodes() {
            edges.extend(
                lock(&NODES.get(node)?.after)
                    .iter()
                    .map(|&from| (from, node)),
            );
        }
        Ok(edges)
    }

    /// Whether every node is one of `ends`, or comes before one of them.
    pub fn leads_to(&self, ends: &[Handle]) -> Result<bool> {
        let (mut seen, mut left) = (HashSet::new(), ends.to_vec());
        while let Some(node) = left.pop() {
            if seen.insert(node) {
                left.extend(lock(&NODES.get(node)?.after).iter());
            }
        }
        Ok(seen.len() == lock(&self.0).len())
    }

    /// Fails if the edges make a cycle.
    pub fn instantiate(&self) -> Result<Executable> {
        let (nodes, mut successors, mut awaited) = (self.nodes(), HashMap::new(), HashMap::new());
        for (from, to) in self.edges()? {
            successors.entry(from).or_insert_with(Vec::new).push(to);
            *awaited.entry(to).or_insert(0) += 1;
        }
        let mut order: Vec<_> = nodes
            .iter()
            .copied()
            .filter(|it| !awaited.contains_key(it))
            .collect();
        let mut actions = Vec::new();
        while let Some(&node) = order.get(actions.len()) {
            actions.push(lock(&NODES.get(node)?.action).clone());
            for next in successors.remove(&node).unwrap_or_default() {
                if *awaited
                    .entry(next)
                    .and_modify(|count| *count -= 1)
                    .or_default()
                    == 0
                {
                    order.push(next);
                }
            }
        }
        require(actions.len() == nodes.len(), Error::InvalidValue)?;
        Ok(Executable {
            actions: actions.into(),
            places: order.into_iter().zip(0..).collect(),
            latest: Mutex::default(),
        })
    }

    pub fn duplicate(&self) -> Result<Self> {
        let (copy, mut twins) = (Self::default(), HashMap::new());
        for node in self.nodes() {
            twins.insert(node, copy.add(lock(&NODES.get(node)?.action).clone(), &[])?);
        }
        for (from, to) in self.edges()? {
            copy.connect(twins[&from], twins[&to])?;
        }
        Ok(copy)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        lock(&self.0)
            .iter()
            .for_each(|&node| _ = NODES.remove(node));
    }
}

/// Replaces an action with one of the same type.
pub fn replace(place: &mut Action, action: Action) -> Result {
    require(place.node_type() == action.node_type(), Error::InvalidValue)?;
    *place = action;
    Ok(())
}

impl Executable {
    pub fn action(&self) -> Action {
        Action::Graph(lock(&self.actions).clone())
    }

    /// # Safety
    ///
    /// As for [`Action::start`].
    pub unsafe fn launch(&self, stream: &Arc<Stream>) -> Result {
        let action = self.action();
        if stream.capturing.add(&action)? {
            return Ok(());
        }
        let mut latest = lock(&self.latest);
        stream.wait_for(latest.clone());
        // SAFETY: The caller vouches for it.
        let started = unsafe { action.start(stream) };
        *latest = stream.frontier();
        started
    }

    /// Replaces the action that was copied from `node`.
    pub fn set(&self, node: Handle, action: Action) -> Result {
        let place = *self.places.get(&node).ok_or(Error::InvalidValue)?;
        replace(&mut lock(&self.actions)[place], action)
    }

    /// Takes the actions of `graph`, which must have nodes of the same types in the same order.
    pub fn update(&self, graph: &Graph) -> Result {
        let new = std::mem::take(&mut *lock(&graph.instantiate()?.actions));
        let mut old = lock(&self.actions);
        let is_alike = old
            .iter()
            .map(Action::node_type)
            .eq(new.iter().map(Action::node_type));
        require(is_alike, Error::GraphExecUpdateFailure)?;
        *old = new;
        Ok(())
    }
}

/// Destroys the graphs that would keep `context` alive.
pub fn forget_context(context: &Context) {
    let is_used = |node| {
        NODES
            .get(node)
            .is_ok_and(|node| lock(&node.action).uses(context))
    };
    GRAPHS.remove_all(|graph| graph.nodes().into_iter().any(is_used));
    EXECUTABLES.remove_all(|it| it.action().uses(context) || lock(&it.latest).uses(context));
}
