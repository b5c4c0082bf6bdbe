//! Whether an applied object has done its work, and if not, what its pods say.

use serde_json::Value;

use super::objects::guards::GUARD;
use super::objects::{CONFIG, INSTANCE, NAME};
use super::schema::{NEWER_SCHEMA, NO_WAY_BACK};
use super::survey::Observed;
use super::{Nova, Standing};
use crate::base::error::{Error, Result};
use crate::base::redact::Redactor;
use crate::clients::kubernetes::{Conditions, Object, text};

/// After so many, a container is taken to be broken rather than early.
const RESTARTS: i64 = 4;

pub fn has_failed(live: &Object) -> bool {
    live.is("Job") && Conditions::of(Some(&live.value)).is_true("Failed")
}

fn number(object: &Value, pointer: &str) -> i64 {
    object.pointer(pointer).and_then(Value::as_i64).unwrap_or_default()
}

fn items<'a>(object: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// What the object's own status says is still to come. A DaemonSet may do without `excused` pods.
pub fn obstacle(live: &Object, excused: i64) -> Option<String> {
    let status = |field: &str| number(&live.value, &format!("/status/{field}"));
    let (wanted, current, ready, total) = match live.kind.name {
        "Job" if has_failed(live) => return Some("it failed".into()),
        "Job" => return (!Conditions::of(Some(&live.value)).is_true("Complete")).then(|| "it is running".into()),
        // A guard is ready only while its host has guests.
        "Deployment" if live.label(NAME) == Some(GUARD) => (1, status("updatedReplicas"), 1, 1),
        "Deployment" => (
            number(&live.value, "/spec/replicas"),
            status("updatedReplicas"),
            status("availableReplicas"),
            status("replicas"),
        ),
        "DaemonSet" => {
            let wanted = status("desiredNumberScheduled") - excused;
            let rolls = text(&live.value, "/spec/updateStrategy/type") != Some("OnDelete");
            (wanted, if rolls { status("updatedNumberScheduled") } else { wanted }, status("numberAvailable"), wanted)
        }
        _ => return None,
    };
    if status("observedGeneration") < number(&live.value, "/metadata/generation") {
        Some("its controller has yet to see the change".into())
    } else if current < wanted {
        Some(format!("{current} of {wanted} pods are up to date"))
    } else if ready < wanted {
        Some(format!("{ready} of {wanted} pods are ready"))
    } else {
        (total > current).then(|| "an old pod serves until the new one is ready".into())
    }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(pod, "/status/initContainerStatuses").chain(items(pod, "/status/containerStatuses"))
}

fn ending(container: &Value) -> Option<&Value> {
    container.pointer("/state/terminated").or(container.pointer("/lastState/terminated"))
}

/// The last thing that a Job's successful pod reported.
pub fn result(pods: &[Value]) -> Option<&str> {
    let succeeded = pods.iter().filter(|pod| text(pod, "/status/phase") == Some("Succeeded"));
    succeeded.flat_map(containers).find_map(|container| text(ending(container)?, "/message")).map(str::trim)
}

/// Why a pod does not run, in its own or the kubelet's words.
fn complaint(pod: &Value) -> Option<String> {
    let of_container = |container: &Value| {
        if let Some(end) = ending(container).filter(|end| number(end, "/exitCode") != 0 && container["ready"] != true) {
            let lines: Vec<&str> =
                text(end, "/message").unwrap_or_default().lines().filter(|line| line.len() > 1).collect();
            let last = lines.rchunks(3).next().unwrap_or_default().join(" / ");
            return Some(format!("ended with status {}: {last}", number(end, "/exitCode")));
        }
        text(container, "/state/waiting/message").map(str::to_owned)
    };
    let conditions = Conditions::of(Some(pod));
    let unscheduled = conditions.why("PodScheduled").filter(|_| conditions.is_false("PodScheduled")).map(str::to_owned);
    Some(format!("pod {}: {}", text(pod, "/metadata/name")?, containers(pod).find_map(of_container).or(unscheduled)?))
}

/// Pods of an earlier revision or run have nothing to say about this one.
fn is_current(pod: &Value, live: &Object) -> bool {
    let Some(template) = live.value.pointer("/spec/template") else { return false };
    let version =
        |pod: &Value| (pod["metadata"]["annotations"][CONFIG].clone(), pod["spec"]["containers"][0]["image"].clone());
    let owned =
        || items(pod, "/metadata/ownerReferences").any(|owner| owner.get("uid") == live.value.pointer("/metadata/uid"));
    version(pod) == version(template) && (!live.is("Job") || owned())
}

impl Nova {
    pub(super) async fn pods(&self, selector: &str) -> Result<Vec<Value>> {
        let path = format!("/api/v1/namespaces/{}/pods?labelSelector={selector}", self.settings.namespace);
        Ok(self.kube.list(&path).await?.items)
    }

    pub(super) async fn pods_of(&self, live: &Object) -> Result<Vec<Value>> {
        let pods = self.pods(&format!("{INSTANCE}={}", live.name())).await?;
        Ok(pods.into_iter().filter(|pod| is_current(pod, live)).collect())
    }

    /// How the object stands now.
    pub(super) async fn standing(&self, object: &Object, survey: &Observed) -> Result<Standing> {
        let Some(value) = self.kube.get(&object.path()).await? else {
            return Ok(Standing::Broken(Error::failed(format!("{} does not exist", object.title()))));
        };
        let live = Object { value, ..*object };
        let Some(obstacle) = obstacle(&live, survey.excused(&self.settings, &live)) else { return Ok(Standing::Ready) };
        let pods = self.pods_of(&live).await?;
        let why = pods.iter().find_map(complaint).map(|complaint| Redactor::strict(&survey.secrets).scrub(&complaint));
        let why = why.or(Conditions::of(Some(&live.value)).why("ReplicaFailure").map(str::to_owned));
        let message = why.map_or(obstacle.clone(), |why| format!("{obstacle}; {why}"));
        let all = || pods.iter().flat_map(containers);
        let crashing = |container: &Value| {
            number(container, "/restartCount") >= RESTARTS
                && text(container, "/state/waiting/reason") == Some("CrashLoopBackOff")
        };
        if !has_failed(&live) && !all().any(crashing) {
            return Ok(Standing::Waiting(message));
        }
        let newer = all().filter_map(ending).any(|end| number(end, "/exitCode") == NEWER_SCHEMA);
        Ok(Standing::Broken(if newer && live.name() == "nova-schema" {
            Error::failed(format!("a newer Nova than this image has migrated the databases: {message}"))
                .hint(NO_WAY_BACK)
        } else {
            let hint = format!(
                "`oc -n {} logs {}/{}` has more",
                self.settings.namespace,
                live.kind.name.to_lowercase(),
                live.name()
            );
            Error::failed(format!("{}: {message}", live.title())).hint(hint)
        }))
    }
}
