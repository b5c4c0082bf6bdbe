//! Reads the bootstrap server's console, so that a config that it cannot fetch is named at once.

use std::time::Duration;

use super::Run;
use crate::base::error::{Error, Problem};
use crate::openstack::server;

const FIRST_LOOK: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_secs(15);
const LINES: usize = 300;
/// A first try or two can fail while the network comes up.
const TRIES_THAT_COUNT: usize = 3;
/// Without its colon, the second would match the failure of one source among several that Ignition tries at once.
const FATAL: [&str; 4] =
    ["Ignition failed", "failed to fetch config:", "failed to acquire config", "Ignition has failed"];
/// How the first stage of every healthy boot on OpenStack fails.
const BEFORE_NETWORK: &str = "resource requires networking";
const ADVICE: &str = "The server must reach the config's URL and trust its CA, and its token must be unexpired. Mend that, then run \
    `upi down bootstrap`, `upi up bootstrap` and `upi up`";

#[derive(Debug, PartialEq, Eq)]
enum Verdict<'a> {
    Silent,
    Fetched,
    /// It may yet pass: Ignition tries again for ever.
    Struggling(&'a str),
    Failed(&'a str),
}

fn judge(console: &str) -> Verdict<'_> {
    let (mut verdict, mut failures) = (Verdict::Silent, 0);
    for line in console.lines().filter(|line| line.to_lowercase().contains("ignition")) {
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| line.contains(phrase));
        let said = line.split_once("]: ").map_or(line, |(_, said)| said).trim();
        if has(&["Ignition finished successfully", "user-provided config was applied"]) {
            (verdict, failures) = (Verdict::Fetched, 0);
        } else if has(&FATAL) && !has(&[BEFORE_NETWORK]) {
            // The first such line has the cause.
            if !matches!(verdict, Verdict::Failed(_)) {
                verdict = Verdict::Failed(said);
            }
        } else if has(&["GET error"]) && has(&["x509:", "does not look like a TLS handshake"]) {
            verdict = Verdict::Failed(said);
        } else if has(&["GET error"]) || (has(&["GET result"]) && !has(&["GET result: OK"])) {
            failures += 1;
            if failures >= TRIES_THAT_COUNT && !matches!(verdict, Verdict::Failed(_)) {
                verdict = Verdict::Struggling(said);
            }
        } else if has(&["GET result: OK"]) {
            (verdict, failures) = (Verdict::Silent, 0);
        }
    }
    verdict
}

impl Run {
    /// Returns only if the server will never boot.
    pub(super) async fn bootstrap_failure(&self, server_id: Option<&str>) -> Error {
        let (mut pause, mut warned) = (FIRST_LOOK, false);
        while let Some(id) = server_id {
            tokio::time::sleep(std::mem::replace(&mut pause, LOOK_EVERY)).await;
            let console = match server::console_log(&self.handle.cloud, id, LINES).await {
                Err(error) if matches!(error.status(), Some(403 | 501)) => break,
                console => console.unwrap_or_default(),
            };
            match judge(&console) {
                Verdict::Failed(line) => {
                    return Error::failed(format!("the bootstrap server cannot fetch its Ignition config: {line}"))
                        .hint(ADVICE);
                }
                Verdict::Struggling(line) if !std::mem::replace(&mut warned, true) => {
                    let message =
                        format!("the bootstrap server cannot fetch its Ignition config, and keeps trying: {line}");
                    self.handle.events.warn(
                        Problem::new(message)
                            .hint("Check the subnet's resolvers, its router, and any proxy that the URL needs"),
                    );
                }
                _ => {}
            }
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFUSED: &str = "[ 9.1] ignition[812]: GET error: dial tcp 192.0.2.1:9292: connect: connection refused\n";

    #[test]
    fn a_few_failed_tries_are_no_verdict_and_a_later_success_clears_many() {
        assert_eq!(judge(&REFUSED.repeat(2)), Verdict::Silent);
        assert_eq!(
            judge(&REFUSED.repeat(3)),
            Verdict::Struggling("GET error: dial tcp 192.0.2.1:9292: connect: connection refused")
        );
        assert_eq!(judge(&(REFUSED.repeat(9) + "ignition[812]: GET result: OK\n")), Verdict::Silent);
        assert_eq!(judge(&(REFUSED.repeat(9) + "ignition[812]: Ignition finished successfully\n")), Verdict::Fetched);
    }

    #[test]
    fn what_a_boot_outlives_is_no_verdict() {
        for said in [
            "failed to fetch config: resource requires networking",
            "failed to fetch config from config drive (config-2): exit status 32",
            "GET error: remote error: tls: internal error",
        ] {
            assert_eq!(judge(&format!("[ 2.4] ignition[640]: {said}\n")), Verdict::Silent, "{said}");
        }
    }

    #[test]
    fn an_untrusted_certificate_or_a_refusal_is_final() {
        let untrusted = "GET error: x509: certificate signed by unknown authority";
        assert_eq!(judge(&format!("[ 9.1] ignition[812]: {untrusted}\n{REFUSED}")), Verdict::Failed(untrusted));
        let refused =
            "ignition[812]: failed to fetch config: failed to fetch resource\nignition[812]: Ignition failed: x\n";
        assert_eq!(judge(refused), Verdict::Failed("failed to fetch config: failed to fetch resource"));
    }
}
