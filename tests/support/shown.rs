//! Snapshots of what `upi` prints, in `tests/snapshots/`. `INSTA_UPDATE=always` writes them anew.

use regex::Regex;

use super::env::{Env, Tier};

impl Env {
    /// Leaves out what differs from run to run: IDs, addresses of the cloud's choice, and a step's order of lines.
    pub fn assert_shown(&self, name: &str, text: &str) {
        assert_eq!(self.tier, Tier::Fake);
        let mut text = text.replace(&self.infra_id, "ID").replace(&self.home.path().display().to_string(), "HOME");
        text = text.replace(&self.project, "PROJECT");
        for (varying, word) in [
            ("(req-)?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", "UUID"),
            (r"(-\d)-[0-9a-f]{8}-", "$1-NET-"),
            (r"127\.0\.0\.1:\d+", "HOST"),
            (r"198\.18\.\d+\.\d+", "FLOATING"),
        ] {
            text = Regex::new(varying).unwrap().replace_all(&text, word).into_owned();
        }
        let mut lines: Vec<&str> = text.lines().collect();
        let is_task = |line: &str| ["  + ", "  ~ ", "  - "].iter().any(|sign| line.starts_with(sign));
        lines.chunk_by_mut(|a, b| is_task(a) && is_task(b)).for_each(<[&str]>::sort_unstable);
        insta::with_settings!({snapshot_path => "../snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, lines.join("\n"));
        });
    }
}
