//! What a rolling replacement does next. Pure: the journal and one look go in, one step comes out.

use std::collections::BTreeSet;

use super::journal::{Flow, Journal, Move, SurgeState};
use super::spec::Build;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub surge: bool,
    /// How far a pool's Ready nodes may fall below the inventory's count.
    pub max_unavailable: usize,
}

/// How one pool stands.
#[derive(Debug, Default)]
pub struct Strength {
    /// The inventory's count.
    pub wanted: usize,
    /// Its machines, other than the surge, that have a running server and a Ready, tested node.
    pub serving: BTreeSet<String>,
    /// Its machines that an earlier run had begun to drain, or has made anew.
    pub begun: BTreeSet<String>,
    pub surge_serving: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Record a surge machine of this build.
    PlanSurge(Box<Build>),
    RaiseSurge,
    DismissSurge,
    /// The machines to replace side by side.
    Renew(Vec<String>),
    /// Taking any node now would leave too few.
    Wait(String),
}

/// Pools take their turns, so this is the only one to look at. `None` means that all is done.
pub fn current_pool(journal: &Journal) -> Option<&str> {
    let surge = journal.surge.as_ref().map(|surge| surge.pool.as_str());
    surge.or(journal.moves.iter().find(|it| !it.done).map(|it| it.pool.as_str()))
}

pub fn decide(journal: &Journal, pool: &Strength, limits: Limits) -> Next {
    let name = current_pool(journal).unwrap_or_default();
    let moves = || journal.moves.iter().filter(|it| it.pool == name);
    let mut left: Vec<&Move> = moves().filter(|it| !it.done).collect();
    let costly = |it: &Move| pool.serving.contains(&it.name);
    left.sort_by_key(|it| (costly(it), !pool.begun.contains(&it.name)));
    let Some(&first) = left.first() else { return Next::DismissSurge };

    let upgrading = journal.flow == Flow::Upgrade && journal.turned_back.is_none();
    let proven = moves().any(|it| it.done);
    match journal.surge.as_ref().map(|surge| surge.state) {
        Some(SurgeState::Rising) => return Next::RaiseSurge,
        Some(SurgeState::Leaving) => return Next::DismissSurge,
        // A canary that sickens is a failed upgrade. Any other surge machine is simply made again.
        Some(SurgeState::Serving) if !pool.surge_serving && !upgrading => return Next::DismissSurge,
        None if limits.surge && (costly(first) || (upgrading && !proven)) => {
            return Next::PlanSurge(Box::new(first.to.clone()));
        }
        _ => {}
    }

    let surge = usize::from(pool.surge_serving);
    let floor = pool.wanted.saturating_sub(limits.max_unavailable);
    let spare = (pool.serving.len() + surge).saturating_sub(floor);
    let free = left.iter().filter(|it| !costly(it)).count();
    let width = if proven || pool.surge_serving { limits.max_unavailable.saturating_add(surge).max(1) } else { 1 };
    // Those that an interrupted run had taken out go on together, since none can pass its test without the others.
    let out = left.iter().filter(|it| !costly(it) && pool.begun.contains(&it.name)).count();
    match (free + spare).min(width).max(out) {
        0 => Next::Wait(format!(
            "the pool {name} has {} Ready nodes and must keep {floor}, so none can be taken",
            pool.serving.len() + surge
        )),
        count => Next::Renew(left.iter().take(count).map(|it| it.name.clone()).collect()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::flows::lifecycle::journal::Surge;
    use crate::flows::lifecycle::spec::Spec;

    fn build() -> Build {
        Build {
            spec: Spec { flavor: "f".into(), image: "i".into(), zone: None, volume: None },
            upgrade: 0,
            previous: None,
        }
    }

    fn renew(names: &[&str]) -> Next {
        Next::Renew(names.iter().map(ToString::to_string).collect())
    }

    fn start(flow: Flow, count: usize) -> (Journal, Strength) {
        let to_move = |index: usize| {
            let (name, pool, from, to) = (index.to_string(), "worker".into(), build(), build());
            Move { name, pool, index, original: None, from, to, cleared: false, done: false }
        };
        let serving = (0..count).map(|index| index.to_string()).collect();
        let strength = Strength { wanted: count, serving, ..Strength::default() };
        (Journal::new(flow, (0..count).map(to_move).collect()), strength)
    }

    /// Carries out one step, and returns the fewest Ready nodes during it.
    fn take(next: &Next, journal: &mut Journal, pool: &mut Strength) -> usize {
        let mut away = 0;
        let before = pool.serving.len();
        match next {
            Next::PlanSurge(build) => {
                journal.surge = Some(Surge {
                    pool: "worker".into(),
                    index: 9,
                    build: (**build).clone(),
                    state: SurgeState::Rising,
                });
            }
            Next::RaiseSurge => {
                (journal.surge.as_mut().unwrap().state, pool.surge_serving) = (SurgeState::Serving, true)
            }
            Next::DismissSurge => (journal.surge, pool.surge_serving) = (None, false),
            Next::Renew(names) => {
                for it in journal.moves.iter_mut().filter(|it| names.contains(&it.name)) {
                    it.done = true;
                    away += usize::from(!pool.serving.insert(it.name.clone()));
                }
            }
            Next::Wait(_) => {}
        }
        before + usize::from(pool.surge_serving) - away
    }

    fn steps(mut journal: Journal, mut pool: Strength, limits: Limits) -> Vec<Next> {
        let mut steps = Vec::new();
        while current_pool(&journal).is_some() && !matches!(steps.last(), Some(Next::Wait(_))) {
            let next = decide(&journal, &pool, limits);
            take(&next, &mut journal, &mut pool);
            steps.push(next);
        }
        steps
    }

    const USUAL: Limits = Limits { surge: true, max_unavailable: 0 };

    #[test]
    fn a_canary_goes_first_and_leaves_last() {
        let (journal, pool) = start(Flow::Upgrade, 2);
        assert_eq!(
            steps(journal, pool, USUAL),
            [Next::PlanSurge(Box::new(build())), Next::RaiseSurge, renew(&["0"]), renew(&["1"]), Next::DismissSurge]
        );
    }

    #[test]
    fn without_a_surge_one_node_proves_the_build_before_several_follow() {
        let (journal, pool) = start(Flow::Upgrade, 4);
        let steps = steps(journal, pool, Limits { surge: false, max_unavailable: 3 });
        assert_eq!(steps, [renew(&["0"]), renew(&["1", "2", "3"])]);
    }

    #[test]
    fn a_lost_node_is_renewed_without_a_surge() {
        let (journal, mut pool) = start(Flow::Replace, 1);
        pool.serving.clear();
        assert_eq!(steps(journal, pool, USUAL), [renew(&["0"])]);
    }

    #[test]
    fn no_node_is_taken_while_one_that_is_not_moving_is_down() {
        let (mut journal, mut pool) = start(Flow::Rollback, 2);
        journal.moves.pop();
        pool.serving.remove("1");
        assert!(matches!(steps(journal, pool, USUAL).last(), Some(Next::Wait(why)) if why.contains("must keep 2")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_flow_ends_and_keeps_the_floor_wherever_it_is_turned_back(
            count in 1..9usize, max_unavailable in 0..10usize, surge: bool, turn_at in 0..14usize,
        ) {
            let limits = Limits { surge: surge || max_unavailable == 0, max_unavailable };
            let (mut journal, mut pool) = start(Flow::Upgrade, count);
            for round in 0..40 {
                if round == turn_at {
                    journal.turn_back("failed".into(), |it| !it.done);
                }
                let next = decide(&journal, &pool, limits);
                prop_assert!(take(&next, &mut journal, &mut pool) >= count.saturating_sub(max_unavailable));
            }
            prop_assert!(journal.surge.is_none() && journal.moves.iter().all(|it| it.done));
        }
    }
}
