//! Every write of `up` and `down` meets every mishap, and the end state must be the undisturbed one.
//!
//! A write is named by its request and its turn among requests like it, since concurrent writes have no fixed order.

use std::sync::LazyLock;

use regex::Regex;

use crate::support::end_state::{BUILD, each_case};
use crate::support::front::Logged;
use crate::support::prelude::*;
use crate::support::snapshot::assert_same;

scenarios! {
    fake: [a_sample_of_crash_points],
    lab: [a_sample_of_kills],
    slow: [
        every_write_of_an_install, every_write_of_down, down_after_every_write_of_an_install,
        each_further_write_of_a_rich_build, each_further_write_on_an_old_cloud,
        down_after_each_further_write_of_a_rich_build, each_write_to_octavia,
    ]
}

const DOWN: &str = "down --yes --delete-volumes";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    KillBefore,
    KillAfter,
    LoseReply,
    /// The connection breaks, and the service acts only once the run has ended.
    LandAfterTheRun,
    /// The run is killed, and the service acts just before the next run repeats the request.
    LandInTheNextRun,
}

use Mishap::*;

const MISHAPS: [Mishap; 5] = [KillBefore, KillAfter, LoseReply, LandAfterTheRun, LandInTheNextRun];
/// The other two let `up` finish.
const KILLS: [Mishap; 3] = [KillBefore, KillAfter, LandInTheNextRun];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject {
    /// Through to a finished install.
    Install,
    /// Allocated floating IPs, root volumes, Kuryr's trunks, a second pool and the config in Swift.
    RichBuild,
    /// Train, with only the four basic services.
    OldCloud,
    Build,
    /// An install behind Octavia's balancers.
    Balanced,
    /// The rich build, with what a cluster makes for itself.
    Down,
}

impl Subject {
    fn prepare(self, tier: Tier) -> Env {
        let env = match self {
            Self::Install | Self::Build | Self::Balanced => Env::small(tier),
            Self::OldCloud => Env::with(tier, Setup::small_on(Options::old_and_minimal())),
            Self::RichBuild | Self::Down => Env::with(tier, Setup { kind: "4.14-kuryr", ..Setup::small() }),
        };
        env.set(json!({"os_cp_nodes_number": 1}));
        if matches!(self, Self::RichBuild | Self::Down) {
            env.set(json!({"os_api_fip": "auto", "os_bootstrap_fip": "auto", "os_root_volume": {"size": 100}}));
        }
        if self == Self::Balanced {
            env.set(json!({"os_load_balancer": "Octavia"}));
        }
        match self {
            Self::Install | Self::Balanced => env.guests_with(GuestSettings { masters: 1, ..GuestSettings::default() }),
            Self::RichBuild => {
                env.set(json!({"os_ignition_host": "swift", "os_compute_nodes_number": 0}));
                env.set(json!({"os_compute_pools": [{"name": "infra", "count": 1}]}));
            }
            Self::Down => {
                env.upi(BUILD).ok();
                env.leftovers();
            }
            Self::OldCloud | Self::Build => {}
        }
        env
    }

    fn command(self) -> &'static str {
        match self {
            Self::Install | Self::Balanced => "up",
            Self::RichBuild | Self::OldCloud | Self::Build => BUILD,
            Self::Down => DOWN,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Write {
    service: &'static str,
    method: String,
    /// A regular expression.
    path: String,
    /// How many like it come first.
    turn: usize,
}

impl Write {
    fn all(env: &Env, requests: &[Logged]) -> Vec<Self> {
        static VARYING: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[0-9a-f-]{32,36}|[0-9a-f]{12}-[0-9]{10}").unwrap());
        let mut writes: Vec<Self> = Vec::new();
        for request in requests.iter().filter(|request| request.is_write()) {
            let path = VARYING.replace_all(&request.path, "\0").replace(&env.infra_id, "\0");
            let path = format!("^{}$", regex::escape(&path).replace('\0', "[0-9a-z-]+"));
            let mut write = Self { service: request.service.name(), method: request.method.clone(), path, turn: 0 };
            while writes.contains(&write) {
                write.turn += 1;
            }
            writes.push(write);
        }
        writes
    }

    fn rule(&self, skip: usize, action: &str) -> Value {
        let Self { service, method, path, .. } = self;
        json!({"rules": [{"service": service, "method": method, "path": path, "skip": skip, "times": 1, "action": action}]})
    }
}

/// An undisturbed run, and the command that follows a disturbed one.
struct Sweep {
    tier: Tier,
    subject: Subject,
    finish: &'static str,
    writes: Vec<Write>,
    expected: Vec<String>,
}

impl Sweep {
    fn new(tier: Tier, subject: Subject, finish: &'static str) -> Self {
        let env = subject.prepare(tier);
        let writes = Write::all(&env, &env.upi(subject.command()).ok().requests);
        env.upi(finish).ok();
        if finish == DOWN {
            env.assert_nothing_left();
        }
        Self { tier, subject, finish, writes, expected: env.end_state() }
    }

    fn resuming(tier: Tier, subject: Subject) -> Self {
        Self::new(tier, subject, subject.command())
    }

    /// Leaves out the writes that the sweeps of an install cover, except for the servers'.
    fn beyond_an_install(mut self) -> Self {
        let env = Subject::Build.prepare(self.tier);
        let covered = Write::all(&env, &env.upi(BUILD).ok().requests);
        self.writes.retain(|write| !covered.contains(write) || write.path.ends_with("/servers$"));
        self
    }

    fn cases(&self, mishaps: &[Mishap]) -> Vec<(Mishap, &Write)> {
        self.writes.iter().flat_map(|write| mishaps.iter().map(move |mishap| (*mishap, write))).collect()
    }

    fn check_all(&self, mishaps: &[Mishap]) {
        let (cases, Self { subject, finish, writes, .. }) = (self.cases(mishaps), self);
        println!("{subject:?}, then `{finish}`: {} writes, {} cases", writes.len(), cases.len());
        each_case(&cases, |(mishap, write)| self.check(*mishap, write));
    }

    fn sample(&self, mishaps: &[Mishap], count: usize) -> Vec<(Mishap, &Write)> {
        let mut cases = self.cases(mishaps);
        cases.sort_by_key(|(_, write)| (write.service, &write.path, &write.method, write.turn));
        fastrand::Rng::with_seed(4).shuffle(&mut cases);
        cases.truncate(count);
        cases
    }

    fn check(&self, mishap: Mishap, write: &Write) {
        let env = self.subject.prepare(self.tier);
        let (action, code) = match mishap {
            KillBefore => ("kill-before", -9),
            KillAfter => ("kill-after", -9),
            LoseReply => ("drop-reply", 0),
            LandAfterTheRun => ("land-late", 0),
            LandInTheNextRun => ("kill-and-land-late", -9),
        };
        env.faults(write.rule(write.turn, action));
        let run = env.upi(self.subject.command()).exits(code);
        assert!(run.requests.iter().any(|request| request.fault.is_some()), "the write never came: {run}");
        env.settle();
        env.forget();
        match mishap {
            // One run is enough for this.
            LoseReply => {}
            KillBefore | KillAfter | LandAfterTheRun => {
                env.land_late_requests();
                env.upi(self.finish).ok();
            }
            LandInTheNextRun => {
                let first_write = json!({"rules": [{"write": true, "times": 1, "action": "land-held"}]});
                env.faults(if self.finish == self.subject.command() {
                    write.rule(0, "land-held")
                } else {
                    first_write
                });
                // If that run had no such request to make, it lands afterwards, and only a further run can see it.
                if env.upi(self.finish).ok().requests.iter().all(|request| request.fault.is_none()) {
                    env.land_late_requests();
                    env.upi(self.finish).ok();
                }
            }
        }
        assert_same(&env.end_state(), &self.expected);
        if self.subject == Subject::Install && self.finish != DOWN {
            env.assert_blameless();
        }
    }
}

fn every_write_of_an_install(tier: Tier) {
    Sweep::resuming(tier, Subject::Install).check_all(&MISHAPS);
}

fn each_further_write_of_a_rich_build(tier: Tier) {
    Sweep::resuming(tier, Subject::RichBuild).beyond_an_install().check_all(&MISHAPS);
}

fn each_further_write_on_an_old_cloud(tier: Tier) {
    Sweep::resuming(tier, Subject::OldCloud).beyond_an_install().check_all(&MISHAPS);
}

fn each_write_to_octavia(tier: Tier) {
    for (finish, mishaps) in [("up", &MISHAPS[..]), (DOWN, &[KillAfter])] {
        let mut sweep = Sweep::new(tier, Subject::Balanced, finish);
        sweep.writes.retain(|write| write.service == LoadBalancer.name());
        sweep.check_all(mishaps);
    }
}

fn every_write_of_down(tier: Tier) {
    Sweep::resuming(tier, Subject::Down).check_all(&MISHAPS);
}

fn down_after_every_write_of_an_install(tier: Tier) {
    Sweep::new(tier, Subject::Install, DOWN).check_all(&KILLS);
}

fn down_after_each_further_write_of_a_rich_build(tier: Tier) {
    Sweep::new(tier, Subject::RichBuild, DOWN).beyond_an_install().check_all(&KILLS);
}

fn a_sample_of_crash_points(tier: Tier) {
    for (subject, finish, mishaps) in
        [(Subject::Install, "up", &MISHAPS[..]), (Subject::RichBuild, DOWN, &KILLS), (Subject::Down, DOWN, &MISHAPS)]
    {
        let sweep = Sweep::new(tier, subject, finish);
        each_case(&sweep.sample(mishaps, 3), |(mishap, write)| sweep.check(*mishap, write));
    }
}

fn a_sample_of_kills(tier: Tier) {
    for (subject, finish) in [(Subject::Build, BUILD), (Subject::Build, DOWN), (Subject::Down, DOWN)] {
        let sweep = Sweep::new(tier, subject, finish);
        each_case(&sweep.sample(&KILLS, 2), |(mishap, write)| sweep.check(*mishap, write));
    }
}
