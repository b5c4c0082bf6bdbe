//! `os_jump_host` and `--jump-host`: `[USER@]HOST[:PORT]`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::values::{self, Parsed};
use crate::config::files::yaml::Node;

const FORM: &str = "write it like core@bastion.example.com:22, with an IPv6 address in brackets; for several hops, \
                    name an entry of ~/.ssh/config that has ProxyJump";

/// What is left out is for the user's SSH configuration to say. No part can be taken for an option or by a shell.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JumpHost {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

impl JumpHost {
    pub(super) fn read(node: &Node) -> Parsed<Self> {
        values::text(node)?.parse().map_err(|fix| values::wrong(node, "[USER@]HOST[:PORT]", fix))
    }
}

impl FromStr for JumpHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().trim_start_matches("ssh://");
        let (user, place) = text.rsplit_once('@').map_or((None, text), |(user, place)| (Some(user), place));
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
            _ => (place, None),
        };
        let port = port.map(|port| port.parse().ok().filter(|port| *port != 0).ok_or(FORM)).transpose()?;
        let address = host.trim_matches(['[', ']']).parse::<Ipv6Addr>().ok();
        let is_word = |word: &str, others: &str| {
            (1..=values::MAX_NAME).contains(&word.len())
                && !word.starts_with('-')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        if !(address.is_some() || is_word(host, "-._")) || user.is_some_and(|user| !is_word(user, "-._@")) {
            return Err(FORM);
        }
        Ok(Self { user: user.map(str::to_owned), host: address.map_or(host.to_owned(), |it| it.to_string()), port })
    }
}

impl fmt::Display for JumpHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        match self.host.contains(':') {
            true => write!(f, "{user}[{}]{port}", self.host),
            false => write!(f, "{user}{}{port}", self.host),
        }
    }
}

impl Serialize for JumpHost {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_ssh_reads_it_and_nothing_in_it_can_become_an_option_or_a_command() {
        let read = |text: &str| text.parse::<JumpHost>().map(|it| it.to_string()).ok();
        for same in ["bastion", "core@bastion:2222", "me@corp.example@10.0.0.4", "[2001:db8::1]:22"] {
            assert_eq!(read(same).as_deref(), Some(same));
        }
        assert_eq!(read(" ssh://core@2001:db8::1 ").as_deref(), Some("core@[2001:db8::1]"));
        for bad in ["", "@a", "a:", "a:0", "a:ssh", "-oProxyCommand=x", "-l@a", "a b", "a;b", "$(x)@a", "a,b", "u:pw@a"]
        {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
