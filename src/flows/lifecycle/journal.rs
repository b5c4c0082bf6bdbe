//! The replacement that is under way. It is a ConfigMap, so that any machine can finish it or turn it back.

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::spec::Build;
use crate::base::error::{Error, Result};
use crate::clients::kubernetes::{Kube, KubeError};

const FORMAT: u64 = 2;
pub(super) const MASTERS: &str = "master";
pub(super) const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Flow {
    Upgrade,
    Rollback,
    Replace,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Journal {
    format: u64,
    pub flow: Flow,
    /// Marks the servers that this pass makes. Turning back is a new pass.
    pub token: String,
    /// Set once the flow is being undone: to its failure, or empty if the operator asked.
    pub turned_back: Option<String>,
    pub moves: Vec<Move>,
    pub surges: Vec<Surge>,
    /// The pools of workers roll side by side, since the quota has room for the extra machines of all.
    pub side_by_side: bool,
    /// The machines that last passed their test. They may have traffic, so they are not held again.
    pub tested: Vec<String>,
}

/// One machine's way from one build to another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub name: String,
    pub pool: String,
    pub index: usize,
    /// The ID of the server that had the name when the flow began.
    pub original: Option<String>,
    pub from: Build,
    pub to: Build,
    /// Nothing is left of the machine that had the name, so any port of that name is the new one's.
    pub cleared: bool,
    /// Tested, and given traffic.
    pub done: bool,
}

/// An extra machine that keeps a pool at strength. It is recorded before anything of it is made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Surge {
    pub pool: String,
    /// The first that its pool did not use.
    pub index: usize,
    pub build: Build,
    pub state: SurgeState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SurgeState {
    Rising,
    Serving,
    Leaving,
}

impl Flow {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Move {
    pub fn is_master(&self) -> bool {
        self.pool == MASTERS
    }
}

fn new_token() -> String {
    format!("{:016x}", fastrand::u64(..))
}

impl Journal {
    pub fn new(flow: Flow, moves: Vec<Move>) -> Self {
        let (turned_back, surges, side_by_side, tested) = Default::default();
        Self { format: FORMAT, flow, token: new_token(), turned_back, moves, surges, side_by_side, tested }
    }

    /// The command line that finishes it.
    pub fn command(&self) -> String {
        let node = self.moves.first().filter(|_| self.flow == Flow::Replace).map(|only| format!(" {}", only.name));
        let with_masters = self.flow == Flow::Upgrade && self.moves.iter().any(Move::is_master);
        format!(
            "upi {}{}",
            self.flow.name(),
            node.as_deref().or(with_masters.then_some(" --control-plane")).unwrap_or_default()
        )
    }

    /// The phase that the cluster is in, and that hooks name.
    pub fn phase(&self) -> &'static str {
        if self.turned_back.is_some() { "rollback" } else { self.flow.name() }
    }

    pub fn names(&self, machine: &str) -> bool {
        self.moves.iter().any(|it| it.name == machine)
    }

    pub fn in_the_way(&self) -> Error {
        let undo = if self.flow == Flow::Rollback { "upi upgrade" } else { "upi rollback" };
        Error::refused(format!("`{}` has not ended", self.command()))
            .hint(format!("if it is not running anywhere, run it again to finish it, or `{undo}` to undo it"))
    }

    /// A pass that returns every touched machine to what it was.
    pub fn turn_back(&mut self, why: String, intact: impl Fn(&Move) -> bool) {
        for it in &mut self.moves {
            (it.cleared, it.done) = (false, intact(it));
            std::mem::swap(&mut it.from, &mut it.to);
        }
        for surge in self.surges.iter_mut().filter(|surge| surge.state == SurgeState::Rising) {
            surge.state = SurgeState::Leaving;
        }
        self.tested.clear();
        (self.token, self.turned_back) = (new_token(), Some(why));
    }

    fn parse(text: &str) -> Result<Journal, String> {
        let mut value: Value = serde_json::from_str(text).map_err(|error| format!("is damaged ({error})"))?;
        match value.get("format").and_then(Value::as_u64) {
            Some(newer) if newer > FORMAT => {
                return Err(format!("has format {newer}, and this upi reads up to {FORMAT}"));
            }
            // It had at most one extra machine, and its pools took turns.
            Some(1) => {
                value["surges"] = Value::from_iter(value.get("surge").filter(|it| !it.is_null()).cloned());
                (value["side_by_side"], value["format"]) = (false.into(), FORMAT.into());
            }
            _ => {}
        }
        serde_json::from_value(value).map_err(|error| format!("is damaged ({error})"))
    }
}

/// Where one cluster's journal is kept.
pub struct JournalStore {
    kube: Kube,
    name: String,
}

impl JournalStore {
    pub fn new(kube: &Kube, infra_id: &str) -> Self {
        Self { kube: kube.clone(), name: format!("upi-replacement-{}", infra_id.to_lowercase()) }
    }

    fn path(&self) -> String {
        format!("{CONFIG_MAPS}/{}", self.name)
    }

    pub async fn read(&self) -> Result<Option<Journal>> {
        let path = self.path();
        self.open(self.kube.insist(|| self.kube.get(&path)).await?)
    }

    /// Refuses while a replacement is unfinished: its machines are not the inventory's to make or prune.
    /// One attempt, so that an API that is down is soon known to be.
    pub async fn refuse_unfinished(&self) -> Result<()> {
        self.open(self.kube.get(&self.path()).await?)?.map_or(Ok(()), |journal| Err(journal.in_the_way()))
    }

    /// One attempt with a short deadline.
    pub async fn glance(&self) -> Result<Option<Journal>> {
        self.open(self.kube.briefly(self.kube.get(&self.path())).await?)
    }

    fn open(&self, map: Option<Value>) -> Result<Option<Journal>> {
        let Some(map) = map else { return Ok(None) };
        let text = map.pointer("/data/journal").and_then(Value::as_str).unwrap_or_default();
        Journal::parse(text).map(Some).map_err(|fault| {
            Error::refused(format!("the ConfigMap kube-system/{} {fault}", self.name))
                .hint("finish the replacement with the upi that began it, or delete the ConfigMap to abandon it")
        })
    }

    /// Replaces `before` with `after`, and fails if another run has written anything else meanwhile.
    pub async fn write(&self, before: Option<&Journal>, after: &Journal) -> Result<()> {
        let data = json!({"journal": json!(after).to_string()});
        let attempt = || async {
            let map = self.kube.get(&self.path()).await?;
            let version = map.as_ref().and_then(|map| map.pointer("/metadata/resourceVersion")).cloned();
            match (self.open(map), version) {
                // An attempt whose reply was lost.
                (Ok(Some(kept)), _) if kept == *after => return Ok(true),
                (Ok(kept), _) if kept.as_ref() != before => return Ok(false),
                (Err(_), _) => return Ok(false),
                (_, Some(version)) => {
                    let patch = json!({"metadata": {"resourceVersion": version}, "data": data});
                    self.kube.patch(&self.path(), &patch).await?;
                }
                (_, None) => {
                    let map =
                        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name}, "data": data});
                    self.kube.send(Method::POST, CONFIG_MAPS, Some(&map)).await?;
                }
            }
            Ok::<_, KubeError>(true)
        };
        if self.kube.insist(attempt).await? {
            return Ok(());
        }
        Err(Error::failed("another run of upi is replacing this cluster's machines")
            .hint("let it finish; see `upi status`"))
    }

    pub async fn clear(&self) -> Result<()> {
        self.kube.delete(&self.path()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_reads_as_it_was_released_and_a_newer_one_is_refused() {
        let build = r#"{"spec":{"flavor":"f","image":"i","zone":null,"volume":null},"upgrade":1,"previous":null}"#;
        let text = format!(
            r#"{{"format":1,"flow":"replace","token":"5f","turned_back":null,"tested":[],
            "moves":[{{"name":"x-worker-0","pool":"worker","index":0,"original":"id","from":{build},"to":{build},"cleared":true,"done":false}}],
            "surge":{{"pool":"worker","index":2,"build":{build},"state":"rising"}}}}"#
        );
        let journal = Journal::parse(&text).unwrap();
        assert_eq!(journal.command(), "upi replace x-worker-0");
        assert_eq!(Vec::from_iter(journal.surges.iter().map(|it| (it.index, it.state))), [(2, SurgeState::Rising)]);
        assert_eq!(Journal::parse(&json!(journal).to_string()).unwrap(), journal);
        let (without_surge, _) = text.split_once(r#""surge":"#).unwrap();
        assert_eq!(Journal::parse(&format!(r#"{without_surge}"surge":null}}"#)).unwrap().surges, []);
        assert!(Journal::parse(r#"{"format":3}"#).unwrap_err().contains("format 3"));
        assert!(Journal::parse("").unwrap_err().contains("damaged"));
    }
}
