//! The image's source, the hosting of Ignition, hooks and the user's checks.

use std::time::Duration;

use super::command::{self, Renderings};
use super::secrets::Secrets;
use super::section::Section;
use super::values::{self, Parsed};
use super::{Command, Hook, Ignition, IgnitionHost, ImageOrigin, ImageSource, Moment, PHASES, Proxy, UserCheck};
use crate::base::error::Problem;
use crate::base::step::Step;
use crate::config::files::parse_duration;
use crate::config::files::yaml::Node;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

pub fn image_source(top: &mut Section) -> Option<ImageSource> {
    let name = top.get("os_image_rhcos", values::name);
    if name.is_none() && top.has("os_image_source") {
        top.require("os_image_rhcos", values::name, "the name that the uploaded image is to have");
    }
    top.map("os_image_source", |source| {
        let file = source.get("file", values::text).map(|file| ImageOrigin::File(source.path("file", &file)));
        let url = source.get("url", values::url).map(ImageOrigin::Url);
        let stream = source.get("stream", values::text);
        let stream =
            stream.map(|from| ImageOrigin::Stream((from != "installer").then(|| source.path("stream", &from))));
        if ["file", "url", "stream"].iter().filter(|key| source.has(key)).count() != 1 {
            source.refuse(
                "file",
                "exactly one of file, url and stream is needed",
                "for example, write {stream: installer}",
            );
        }
        let architectures = values::choice(&["x86_64", "aarch64", "ppc64le", "s390x"]);
        source.refuse_empty("sha256", "give the checksum, or remove this key");
        let sha256 = source.get("sha256", sha256);
        let architecture = source.or("architecture", architectures, "x86_64".to_owned());
        let disk_format =
            source.get("disk_format", values::choice(&["qcow2", "raw", "vmdk", "vhd", "vhdx", "vdi", "iso"]));
        let properties = source.or("properties", values::text_map, Default::default());
        Some(ImageSource {
            name: name?,
            origin: file.or(url).or(stream)?,
            sha256,
            architecture,
            disk_format,
            properties,
        })
    })?
}

fn sha256(node: &Node) -> Parsed<String> {
    let digits = node.text().unwrap_or_default().trim().trim_start_matches("sha256:").to_lowercase();
    let valid = digits.len() == 64 && digits.chars().all(|digit| digit.is_ascii_hexdigit());
    valid.then_some(digits).ok_or_else(|| values::wrong(node, "a SHA-256 checksum", "give its 64 hexadecimal digits"))
}

pub fn ignition(top: &mut Section) -> Ignition {
    let url = top.get("os_ignition_url", values::url);
    let default = if top.has("os_ignition_url") { "url" } else { "glance" };
    let host = top.or("os_ignition_host", values::choice(&["glance", "swift", "url"]), default.to_owned());
    if (host == "url") != top.has("os_ignition_url") {
        let fix = "set os_ignition_url alone, or os_ignition_host to glance or swift";
        top.refuse("os_ignition_host", "does not agree with os_ignition_url", fix);
    }
    let host = url.map_or(if host == "swift" { IgnitionHost::Swift } else { IgnitionHost::Glance }, IgnitionHost::Url);
    let proxy = top.map("os_ignition_proxy", |proxy| {
        if !proxy.has("http") && !proxy.has("https") {
            proxy.refuse("https", "is missing", "give the proxy's URL in http, https or both");
        }
        Proxy {
            http: proxy.get("http", values::url),
            https: proxy.get("https", values::url),
            no_proxy: proxy.words("no_proxy", values::name).unwrap_or_default(),
        }
    });
    Ignition { host, proxy }
}

pub fn hooks(top: &mut Section, renderings: &Renderings, secrets: &Secrets) -> Vec<Hook> {
    let hooks = top.maps("os_hooks", |hook| {
        if hook.has("before") == hook.has("after") {
            hook.refuse("before", "exactly one of before and after is needed", "write one hook for each");
        }
        let before = hook.get("before", hook_point).map(|point| (Moment::Before, point));
        let after = hook.get("after", hook_point).map(|point| (Moment::After, point));
        let (command, timeout) = command_and_timeout(hook, renderings, secrets)?;
        before.or(after).map(|(moment, point)| Hook { moment, point, command, timeout })
    });
    top.show_as_written("os_hooks");
    hooks
}

fn hook_point(node: &Node) -> Parsed<String> {
    let up = Step::UP.iter().map(|step| step.name().to_owned());
    let down = Step::DOWN.iter().map(|step| format!("down-{step}"));
    let points: Vec<String> = PHASES.iter().map(|&phase| phase.to_owned()).chain(up).chain(down).collect();
    values::choice(&points.iter().map(String::as_str).collect::<Vec<_>>())(node)
}

pub fn checks(top: &mut Section, renderings: &Renderings, secrets: &Secrets) -> Vec<UserCheck> {
    let checks = top.maps("os_checks", |check| {
        let name = check.require("name", values::name, "what `upi test` is to call this check");
        let (command, timeout) = command_and_timeout(check, renderings, secrets)?;
        Some(UserCheck { name: name?, command, timeout })
    });
    top.show_as_written("os_checks");
    checks
}

fn command_and_timeout(
    section: &mut Section,
    renderings: &Renderings,
    secrets: &Secrets,
) -> Option<(Command, Duration)> {
    let command = command::read(section, renderings, secrets);
    let timeout = section.or("timeout", timeout, DEFAULT_TIMEOUT);
    Some((command?, timeout))
}

fn timeout(node: &Node) -> Parsed<Duration> {
    match parse_duration(&values::text(node)?) {
        Ok(Duration::ZERO) => Err(values::wrong(node, "time enough for any command", "write it like 30s or 5m")),
        parsed => parsed.map_err(Problem::new),
    }
}
