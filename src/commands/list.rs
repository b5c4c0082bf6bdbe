//! `upi list`.

use std::time::Duration;

use serde_json::json;

use super::{App, Exit};
use crate::base::error::Result;
use crate::flows::{ClusterSummary, list_clusters};
use crate::report;

pub async fn run(app: &App) -> Result<Exit> {
    let clusters = list_clusters(&app.cloud(None).await?).await?;
    if app.reporter.is_json() {
        app.reporter.document(&json!({"clusters": clusters}));
    } else if clusters.is_empty() {
        app.events.note("This project has no clusters");
    } else {
        app.reporter.print(&table(&clusters));
    }
    Ok(Exit::Done)
}

pub fn table(clusters: &[ClusterSummary]) -> String {
    let row = |cluster: &ClusterSummary| {
        let marks = [(cluster.disposable, "disposable"), (cluster.protected, "protected")];
        vec![
            cluster.infra_id.clone(),
            cluster.phase.to_owned(),
            cluster.age_seconds.map_or("-".to_owned(), |age| report::duration(Duration::from_secs(age))),
            cluster.servers.to_string(),
            if cluster.built_by_upi { "upi" } else { "other" }.to_owned(),
            marks.iter().filter(|(set, _)| *set).map(|(_, mark)| *mark).collect::<Vec<_>>().join(", "),
        ]
    };
    report::titled_table(&["INFRA ID", "PHASE", "AGE", "SERVERS", "BUILT BY", "MARKS"], clusters.iter().map(row))
}
