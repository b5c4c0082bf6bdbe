//! Actions and their order, whatever they act on.

use std::collections::BTreeSet;

use crate::base::events::{Task, TaskId, Verb};
use crate::base::step::Step;

pub struct Action<O> {
    /// Its `needs` are positions in the plan, and it gets its `id` when it is shown.
    pub task: Task,
    /// It cannot be undone, and so needs consent.
    pub destructive: bool,
    /// It only serves the others, and is abandoned when one of them fails.
    pub beside: bool,
    /// For work that reports for itself: what that will do, which is shown in place of `task`.
    pub parts: Option<Outline>,
    pub op: O,
}

pub struct Plan<O> {
    pub actions: Vec<Action<O>>,
}

/// A plan as it is shown, in which no action has parts.
pub type Outline = Plan<()>;

impl<O> Default for Plan<O> {
    fn default() -> Self {
        Self { actions: Vec::new() }
    }
}

impl<O> Action<O> {
    pub fn new(task: Task, op: O) -> Self {
        Self { task, destructive: false, beside: false, parts: None, op }
    }

    /// Work of `step` that does `parts`. Without any it is bookkeeping, which no plan shows.
    pub fn of_parts(step: Step, parts: Outline, op: O) -> Self {
        Self { parts: Some(parts), ..Self::new(Task::new(step, Verb::Run, "cluster", step.name()), op) }
    }

    pub fn after(mut self, needs: impl IntoIterator<Item = usize>) -> Self {
        self.task.needs.extend(needs);
        self
    }

    pub fn is_shown(&self) -> bool {
        self.parts.as_ref().is_none_or(|parts| !parts.actions.is_empty())
    }
}

impl Outline {
    /// Each task with whether it is destructive.
    pub fn of(tasks: impl IntoIterator<Item = (Task, bool)>) -> Self {
        let action = |(task, destructive)| Action { destructive, ..Action::new(task, ()) };
        Self { actions: tasks.into_iter().map(action).collect() }
    }

    pub fn tasks(&self, first_id: TaskId) -> Vec<Task> {
        let task = |(action, id): (&Action<()>, TaskId)| Task {
            id,
            needs: action.task.needs.iter().map(|need| first_id + need).collect(),
            ..action.task.clone()
        };
        self.actions.iter().zip(first_id..).map(task).collect()
    }
}

impl<O> Plan<O> {
    /// Returns its position.
    pub fn add(&mut self, action: Action<O>) -> usize {
        self.actions.push(action);
        self.actions.len() - 1
    }

    /// Adds `actions` one after the other, behind `needs`. Returns the position of the last.
    pub fn add_row(&mut self, actions: Vec<Action<O>>, needs: impl IntoIterator<Item = usize>) -> Option<usize> {
        let add = |needs: Vec<usize>, action: Action<O>| vec![self.add(action.after(needs))];
        actions.into_iter().fold(needs.into_iter().collect(), add).pop()
    }

    /// The positions of what is shown of `step`.
    pub fn work_of(&self, step: Step) -> Vec<usize> {
        let belongs = |at: &usize| self.actions[*at].task.step == step && self.actions[*at].is_shown();
        (0..self.actions.len()).filter(belongs).collect()
    }

    /// Puts `action` ahead of `members`. Edges only ever follow the order of planning, so this closes no cycle.
    pub fn add_before(&mut self, members: &[usize], action: Action<O>) {
        let needs = members.iter().flat_map(|&at| &self.actions[at].task.needs).copied();
        let needs: BTreeSet<usize> = needs.filter(|need| members.first().is_some_and(|first| need < first)).collect();
        let position = self.add(action.after(needs));
        members.iter().for_each(|&at| self.actions[at].task.needs.push(position));
    }

    /// Puts `action` behind `members`, and ahead of those of the first `planned` actions that follow them.
    pub fn add_after(&mut self, members: &[usize], planned: usize, action: Action<O>) {
        let position = self.add(action.after(members.iter().copied()));
        let later = members.last().map_or(0, |last| last + 1);
        for follower in &mut self.actions[later..planned] {
            if members.is_empty() || follower.task.needs.iter().any(|need| members.contains(need)) {
                follower.task.needs.push(position);
            }
        }
    }

    pub fn outline(&self) -> Outline {
        let (mut outline, mut starts) = (Outline::default(), Vec::new());
        for action in &self.actions {
            let start = outline.actions.len();
            starts.push(start);
            let parts = match &action.parts {
                Some(parts) => {
                    parts.tasks(start).into_iter().zip(parts.actions.iter().map(|it| it.destructive)).collect()
                }
                None => vec![(Task { needs: Vec::new(), ..action.task.clone() }, action.destructive)],
            };
            outline.actions.extend(Outline::of(parts).actions);
        }
        starts.push(outline.actions.len());
        let needed: BTreeSet<usize> = outline.actions.iter().flat_map(|it| &it.task.needs).copied().collect();
        for (position, action) in self.actions.iter().enumerate() {
            // What an action waits for: the last parts of those that it needs, or what those in turn wait for.
            let (mut waiting, mut needs) = (action.task.needs.clone(), BTreeSet::new());
            while let Some(need) = waiting.pop() {
                needs.extend((starts[need]..starts[need + 1]).filter(|at| !needed.contains(at)));
                waiting.extend(self.actions[need].task.needs.iter().filter(|_| !self.actions[need].is_shown()));
            }
            let parts = &mut outline.actions[starts[position]..starts[position + 1]];
            parts.iter_mut().filter(|part| part.task.needs.is_empty()).for_each(|part| part.task.needs.extend(&needs));
        }
        outline
    }
}
