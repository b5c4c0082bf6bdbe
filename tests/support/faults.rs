//! Which request meets which fault. The settings are those of `lab faults`, with more filters and actions.
//!
//! More filters: `"write": true`, and `body`, a regular expression. So write N is
//! `{"write": true, "skip": N - 1, "times": 1}`.

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::front::Logged;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// `status` (503), with `retry_after`, `headers` and `reply` if given. The service never sees the request.
    Refuse,
    /// The same, after the service has acted.
    ReplaceReply,
    DropRequest,
    DropReply,
    DelayRequest,
    DelayReply,
    /// No answer, ever. The service never sees the request.
    Hang,
    /// No answer, ever, after the service has acted.
    HangReply,
    /// The client gets `status`, or without one a cut connection. The service acts after `seconds`, or without
    /// them on `Env::land_late_requests`.
    LandLate,
    /// SIGKILL for each running `upi`. The service never sees the request.
    KillBefore,
    /// The same, after the service has acted.
    KillAfter,
    /// The same, and the request lands as with `land-late`.
    KillAndLandLate,
    /// The requests that are held land just before this one.
    LandHeld,
    /// Keystone revokes the request's token just before it arrives.
    RevokeToken,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    pub latency_ms: u64,
    /// Service types to leave out of the catalog.
    pub hide: Vec<String>,
    seed: u64,
    rules: Vec<Rule>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub action: Action,
    pub status: Option<u16>,
    pub retry_after: Option<Value>,
    pub headers: Option<Value>,
    /// The reply's body: text as it is, anything else as JSON.
    pub reply: Option<Value>,
    pub seconds: Option<f64>,
    service: Option<Pattern>,
    method: Option<Pattern>,
    path: Option<Pattern>,
    agent: Option<Pattern>,
    body: Option<Pattern>,
    write: Option<bool>,
    #[serde(default)]
    skip: usize,
    times: Option<usize>,
    chance: Option<f64>,
    #[serde(skip)]
    seen: usize,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Regex::new(&text).map(Self)
    }
}

impl Rule {
    fn matches(&self, request: &Logged) -> bool {
        let fits = |pattern: &Option<Pattern>, text: &str| pattern.as_ref().is_none_or(|it| it.0.is_match(text));
        fits(&self.service, request.service.name())
            && fits(&self.method, &request.method)
            && fits(&self.path, &request.path)
            && fits(&self.agent, request.header("user-agent"))
            && (self.body.is_none() || fits(&self.body, &request.body.to_string()))
            && self.write.is_none_or(|write| write == request.is_write())
    }
}

impl Faults {
    /// A refusal that always applies is part of what the cloud is like.
    pub fn lasting_rule_for(&self, request: &Logged) -> Option<Rule> {
        let lasts = |rule: &&Rule| rule.times.is_none() && rule.chance.is_none() && rule.skip == 0;
        self.rules.iter().filter(lasts).find(|rule| rule.action == Action::Refuse && rule.matches(request)).cloned()
    }

    pub fn rule_for(&mut self, request: &Logged) -> Option<Rule> {
        for rule in self.rules.iter_mut().filter(|rule| rule.matches(request)) {
            rule.seen += 1;
            let mut random = fastrand::Rng::with_seed(self.seed);
            let lucky = random.f64() < rule.chance.unwrap_or(1.0);
            self.seed = random.get_seed();
            if rule.seen > rule.skip && rule.times.is_none_or(|times| rule.seen - rule.skip <= times) && lucky {
                return Some(rule.clone());
            }
        }
        None
    }
}
