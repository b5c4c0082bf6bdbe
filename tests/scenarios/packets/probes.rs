//! Packets that must arrive at one host, or at none.

use std::fmt;
use std::net::IpAddr;

use super::cluster::ovn;
use crate::support::prelude::*;

pub const OUTSIDE: &str = "outside";

/// A protocol and a port, which is 0 where the protocol has none.
pub type Flow = (&'static str, u16);
pub const PING: Flow = ("icmp", 0);

#[derive(Clone)]
pub struct Probe {
    pub sender: String,
    /// Which of its addresses `outside` sends from.
    pub source: Option<IpAddr>,
    pub address: IpAddr,
    pub flow: Flow,
    pub must_reach: Option<String>,
}

pub struct Fault {
    pub probe: Probe,
    pub reached: Vec<String>,
}

impl fmt::Debug for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Probe { sender, source, address, flow: (protocol, port), must_reach } = &self.probe;
        let from = source.map_or(sender.clone(), |source| source.to_string());
        write!(out, "{protocol}/{port} from {from} to {address}: wanted {must_reach:?}, reached {:?}", self.reached)
    }
}

impl Env {
    /// Sends them all, and returns those that went otherwise.
    pub fn faults_of(&self, probes: &[Probe]) -> Vec<Fault> {
        // Silence proves nothing unless something gets through beside it.
        assert!(probes.iter().any(|probe| probe.must_reach.is_some()));
        let asked = probes.iter().map(|it| {
            json!({
                "sender": it.sender, "source": it.source, "address": it.address, "protocol": it.flow.0,
                "port": it.flow.1, "awaited": it.must_reach.is_some(),
            })
        });
        let answers: Vec<Value> = ovn(&["probe", &self.infra_id], &Value::from_iter(asked).to_string());
        assert_eq!(answers.len(), probes.len());
        let judge = |(probe, answer): (&Probe, &Value)| {
            let reached: Vec<String> = answer["reached"].items().iter().map(|host| host.text().into()).collect();
            let is_right = reached == probe.must_reach.as_slice() && answer["passed"] == probe.must_reach.is_some();
            (!is_right).then(|| Fault { probe: probe.clone(), reached })
        };
        probes.iter().zip(&answers).filter_map(judge).collect()
    }

    #[track_caller]
    pub fn assert_delivered(&self, what: &str, probes: &[Probe]) {
        let faults = self.faults_of(probes);
        let first = &faults[..faults.len().min(30)];
        assert!(faults.is_empty(), "{what}: {} of {} probes went wrong: {first:#?}", faults.len(), probes.len());
        let passed = probes.iter().filter(|probe| probe.must_reach.is_some()).count();
        println!("{what}: {passed} passed, {} stopped", probes.len() - passed);
    }
}
