//! What a rolling replacement does next. Pure: the journal and one look go in, one step for each pool comes out.

use std::collections::BTreeSet;

use super::journal::{Flow, Journal, MASTERS, Move, Surge, SurgeState};
use super::spec::Build;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The most extra machines that a pool gets.
    pub surge: usize,
    /// How far a pool's Ready nodes may fall below the inventory's count.
    pub max_unavailable: usize,
}

/// How one pool stands.
#[derive(Debug, Default)]
pub struct Strength {
    /// The inventory's count.
    pub wanted: usize,
    /// Its machines, other than the extra ones, that have a running server and a Ready, tested node.
    pub serving: BTreeSet<String>,
    /// Its machines that an earlier run had begun to drain, or has made anew.
    pub begun: BTreeSet<String>,
    /// The indexes of the extra machines that serve.
    pub surges_serving: BTreeSet<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Record an extra machine of each of these builds.
    PlanSurges(Vec<Build>),
    RaiseSurges,
    /// By index.
    DismissSurges(Vec<usize>),
    /// The machines to replace side by side.
    Renew(Vec<String>),
    /// Taking any node now would leave too few.
    Wait(String),
}

impl Limits {
    /// etcd takes one change of its members at a time, and none that leaves it short.
    pub fn for_pool(self, pool: &str) -> Self {
        if pool == MASTERS { Self { surge: 1, max_unavailable: 0 } } else { self }
    }
}

/// The pools whose turn it is. The masters have theirs alone. None means that all is done.
pub fn current_pools(journal: &Journal) -> Vec<String> {
    let moving = journal.moves.iter().filter(|it| !it.done).map(|it| &it.pool);
    let mut pools = journal.surges.iter().map(|surge| &surge.pool).chain(moving);
    let Some(first) = pools.next() else { return Vec::new() };
    let others = pools.filter(|pool| journal.side_by_side && first != MASTERS && *pool != MASTERS);
    BTreeSet::from_iter(others.chain([first]).cloned()).into_iter().collect()
}

pub fn decide(journal: &Journal, name: &str, pool: &Strength, limits: Limits) -> Next {
    let moves = || journal.moves.iter().filter(|it| it.pool == name);
    let mut left: Vec<&Move> = moves().filter(|it| !it.done).collect();
    let costly = |it: &Move| pool.serving.contains(&it.name);
    left.sort_by_key(|it| (costly(it), !pool.begun.contains(&it.name)));
    let surges = |test: &dyn Fn(&Surge) -> bool| -> Vec<usize> {
        journal.surges.iter().filter(|it| it.pool == name && test(it)).map(|it| it.index).collect()
    };
    let Some(&first) = left.first() else { return Next::DismissSurges(surges(&|_| true)) };

    let upgrading = journal.flow == Flow::Upgrade && journal.turned_back.is_none();
    // A canary that sickens is a failed upgrade. Any other extra machine is simply made again.
    let is_sick = |it: &Surge| it.state == SurgeState::Serving && !pool.surges_serving.contains(&it.index);
    let leaving = surges(&|it| it.state == SurgeState::Leaving || (is_sick(it) && !upgrading));
    if !leaving.is_empty() {
        return Next::DismissSurges(leaving);
    }
    if !surges(&|it| it.state == SurgeState::Rising).is_empty() {
        return Next::RaiseSurges;
    }
    let (surge, planned) = (pool.surges_serving.len(), surges(&|_| true).len());
    let proven = surge > 0 || moves().any(|it| it.done);
    let useful = match proven {
        true if costly(first) => left.len(),
        true => 0,
        false => usize::from(costly(first) || upgrading),
    };
    let builds = left.iter().take(useful.min(limits.surge)).skip(planned).map(|it| it.to.clone());
    let builds: Vec<Build> = builds.collect();
    if !builds.is_empty() {
        return Next::PlanSurges(builds);
    }

    let floor = pool.wanted.saturating_sub(limits.max_unavailable);
    let spare = (pool.serving.len() + surge).saturating_sub(floor);
    let free = left.iter().filter(|it| !costly(it)).count();
    let width = if proven { limits.max_unavailable.saturating_add(surge).max(1) } else { 1 };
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

    fn plan(count: usize) -> Next {
        Next::PlanSurges(vec![build(); count])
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
            Next::PlanSurges(builds) => {
                for build in builds.iter().cloned() {
                    let index = journal.surges.iter().map(|it| it.index + 1).max().unwrap_or(100);
                    journal.surges.push(Surge { pool: "worker".into(), index, build, state: SurgeState::Rising });
                }
            }
            Next::RaiseSurges => {
                journal.surges.iter_mut().for_each(|it| it.state = SurgeState::Serving);
                pool.surges_serving.extend(journal.surges.iter().map(|it| it.index));
            }
            Next::DismissSurges(indexes) => {
                journal.surges.retain(|it| !indexes.contains(&it.index));
                pool.surges_serving.retain(|index| !indexes.contains(index));
            }
            Next::Renew(names) => {
                for it in journal.moves.iter_mut().filter(|it| names.contains(&it.name)) {
                    it.done = true;
                    away += usize::from(!pool.serving.insert(it.name.clone()));
                }
            }
            Next::Wait(_) => {}
        }
        before + pool.surges_serving.len() - away
    }

    fn steps(mut journal: Journal, mut pool: Strength, limits: Limits) -> Vec<Next> {
        let mut steps = Vec::new();
        while !current_pools(&journal).is_empty() && !matches!(steps.last(), Some(Next::Wait(_))) {
            let next = decide(&journal, "worker", &pool, limits);
            take(&next, &mut journal, &mut pool);
            steps.push(next);
        }
        steps
    }

    const USUAL: Limits = Limits { surge: 1, max_unavailable: 0 };

    #[test]
    fn a_canary_goes_first_and_leaves_last() {
        let (journal, pool) = start(Flow::Upgrade, 2);
        assert_eq!(
            steps(journal, pool, USUAL),
            [plan(1), Next::RaiseSurges, renew(&["0"]), renew(&["1"]), Next::DismissSurges(vec![100])]
        );
    }

    #[test]
    fn after_one_canary_as_many_go_at_once_as_there_are_extra_nodes() {
        let (journal, pool) = start(Flow::Upgrade, 5);
        let (raise, dismiss) = (|| Next::RaiseSurges, Next::DismissSurges(vec![100, 101, 102]));
        assert_eq!(
            steps(journal, pool, Limits { surge: 3, ..USUAL }),
            [plan(1), raise(), plan(2), raise(), renew(&["0", "1", "2"]), renew(&["3", "4"]), dismiss]
        );
    }

    #[test]
    fn pools_of_workers_may_roll_side_by_side_but_never_beside_the_masters() {
        let (mut journal, _) = start(Flow::Upgrade, 3);
        (journal.moves[0].pool, journal.moves[2].pool) = (MASTERS.into(), "infra".into());
        journal.side_by_side = true;
        assert_eq!(current_pools(&journal), [MASTERS]);
        journal.moves[0].done = true;
        assert_eq!(current_pools(&journal), ["infra", "worker"]);
        journal.side_by_side = false;
        assert_eq!(current_pools(&journal), ["worker"]);
    }

    #[test]
    fn without_a_surge_one_node_proves_the_build_before_several_follow() {
        let (journal, pool) = start(Flow::Upgrade, 4);
        let steps = steps(journal, pool, Limits { surge: 0, max_unavailable: 3 });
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
            count in 1..9usize, max_unavailable in 0..10usize, surge in 0..6usize, turn_at in 0..14usize,
        ) {
            let limits = Limits { surge: surge.max(usize::from(max_unavailable == 0)), max_unavailable };
            let (mut journal, mut pool) = start(Flow::Upgrade, count);
            for round in 0..40 {
                if round == turn_at {
                    journal.turn_back("failed".into(), |it| !it.done);
                }
                let next = decide(&journal, "worker", &pool, limits);
                prop_assert!(take(&next, &mut journal, &mut pool) >= count.saturating_sub(max_unavailable));
                prop_assert!(journal.surges.len() <= limits.surge);
            }
            prop_assert!(journal.surges.is_empty() && journal.moves.iter().all(|it| it.done));
        }
    }
}
