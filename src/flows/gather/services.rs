//! Reads the records that the bootstrap machine's services keep, as `openshift-install analyze` does.

use serde::Deserialize;

/// In the order in which they run. Older releases lack the first.
const SERVICES: [(&str, bool); 3] = [("node-image-pull", false), ("release-image", true), ("bootkube", true)];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    phase: String,
    result: String,
    stage: String,
    error_message: String,
}

/// What became of the first service that has not succeeded. `record` gives the text of a service's file.
pub fn first_failure<'a>(record: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    SERVICES.into_iter().find_map(|(service, is_always_there)| {
        let fate = match record(service).map(serde_json::from_str::<Vec<Entry>>) {
            None if !is_always_there => return None,
            None => fate(&[])?,
            Some(Ok(entries)) => fate(&entries)?,
            Some(Err(_)) => "left a record that cannot be read".to_owned(),
        };
        Some(format!("on the bootstrap machine, {service}.service {fate}"))
    })
}

fn fate(entries: &[Entry]) -> Option<String> {
    let Some(last) = entries.last() else { return Some("has not started".to_owned()) };
    if last.result == "success" && ["service end", "post-command end"].contains(&last.phase.as_str()) {
        return None;
    }
    let at =
        |entry: &Entry| if entry.stage.is_empty() { String::new() } else { format!(" at the stage {}", entry.stage) };
    // systemd starts it again after each failure, so the last entry is seldom the one that tells.
    let Some(failed) = entries.iter().rposition(|entry| entry.result == "failure") else {
        return Some(format!("is still running{}", at(last)));
    };
    let stage = entries[..=failed].iter().rev().take(2).rfind(|it| it.phase == "stage end" && it.result == "failure");
    let said = entries[failed].error_message.lines().collect::<Vec<_>>().join("; ");
    Some(format!("failed{}: {said}", at(stage.unwrap_or(&entries[failed]))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DONE: &str = r#"[{"phase": "service start"}, {"phase": "service end", "result": "success"}]"#;
    const RUNNING: &str = r#"[{"phase": "service start"}, {"phase": "stage start", "stage": "cb-bootstrap"}]"#;
    const FAILING: &str = r#"[{"phase": "service start"},
        {"phase": "stage end", "stage": "etcd", "result": "failure"},
        {"phase": "service end", "result": "failure", "errorMessage": "no\nquorum"}, {"phase": "service start"}]"#;
    const MENDED: &str =
        r#"[{"phase": "service end", "result": "failure"}, {"phase": "service end", "result": "success"}]"#;

    #[test]
    fn the_first_service_that_has_not_succeeded_is_named() {
        for (records, expected) in [
            ([None, None, None], Some("release-image.service has not started")),
            ([Some(FAILING), None, None], Some("node-image-pull.service failed at the stage etcd: no; quorum")),
            ([None, Some(MENDED), Some(RUNNING)], Some("bootkube.service is still running at the stage cb-bootstrap")),
            ([Some(DONE), Some("[{"), Some(FAILING)], Some("release-image.service left a record that cannot be read")),
            ([Some(DONE), Some(DONE), Some(DONE)], None),
        ] {
            let found = first_failure(|name| records[SERVICES.iter().position(|(it, _)| *it == name).unwrap()]);
            assert_eq!(found, expected.map(|it| format!("on the bootstrap machine, {it}")));
        }
    }
}
