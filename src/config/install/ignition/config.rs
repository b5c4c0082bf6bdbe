//! One Ignition config, kept as plain JSON so that keys of later specs survive.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::merge;
use crate::base::error::{Error, Result};
use crate::config::files::{self, json, yaml};

/// A real `bootstrap.ign` is about 0.3 MiB.
pub const MAX_MIB: u64 = 32;
const REGENERATE: &str = "`openshift-install create ignition-configs` writes this file";
const SECTIONS: [&str; 5] = ["ignition", "kernelArguments", "passwd", "storage", "systemd"];

pub struct Config {
    document: Value,
    /// The minor number of its spec, 3.x.0.
    spec: u32,
    /// The file's own bytes, for as long as nothing has changed and Ignition could read them.
    original: Option<Vec<u8>>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let read = files::read_bytes(path, MAX_MIB).and_then(|bytes| Self::parse(path.display().to_string(), bytes));
        read.map_err(|error| error.hint(REGENERATE))
    }

    pub fn parse(name: String, bytes: Vec<u8>) -> Result<Self> {
        let document = json::parse(&name, &files::decode(&name, &bytes)?)?;
        let readable = serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok();
        Ok(Self { original: readable.then_some(bytes), ..Self::new(&name, document)? })
    }

    fn new(name: &str, document: Value) -> Result<Self> {
        let Some(version) = document.pointer("/ignition/version").and_then(Value::as_str) else {
            return Err(Error::refused(format!("{name}: ignition.version is missing, so this is no Ignition config")));
        };
        let minor = version.strip_prefix("3.").and_then(|rest| rest.strip_suffix(".0")?.parse().ok());
        let Some(spec) = minor else {
            let message = format!("{name}: ignition.version is {version:?}, and upi takes 3.0.0 and later");
            return Err(Error::refused(message).hint("OpenShift has used spec 3 since 4.6"));
        };
        if let Some(cause) = merge::shape_fault(&document) {
            return Err(Error::refused(format!("{name}: {cause}")));
        }
        Ok(Self { document, spec, original: None })
    }

    /// JSON, or the same keys in YAML.
    fn load_snippet(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let is_yaml = path.extension().is_some_and(|ending| ["yaml", "yml", "bu"].iter().any(|yaml| ending == *yaml));
        let document = if is_yaml { yaml::load(path)?.to_json() } else { json::load(path)? };
        if document.get("variant").is_some() {
            let message = format!("{name}: this is a Butane file, and upi takes Ignition");
            return Err(Error::refused(message).hint("convert it with `butane --raw`"));
        }
        let snippet =
            Self::new(&name, document).map_err(|error| error.hint("see the examples in upi's ignition/ folder"))?;
        let mut keys = snippet.document.as_object().into_iter().flat_map(|map| map.keys());
        if let Some(key) = keys.find(|key| !SECTIONS.contains(&key.as_str())) {
            let message = format!("{name}: Ignition has no section {key:?}, and would skip it");
            return Err(Error::refused(message).hint(format!("the sections are {}", SECTIONS.join(", "))));
        }
        if snippet.document.pointer("/ignition/config/replace/source").is_some_and(|source| !source.is_null()) {
            let message = format!("{name}: ignition.config.replace would discard the cluster's own config");
            return Err(Error::refused(message).hint("use ignition.config.merge"));
        }
        if snippet.document.get("kernelArguments").is_some() && snippet.spec < 3 {
            let message = format!("{name}: kernelArguments needs spec 3.3.0, so Ignition would skip it");
            return Err(Error::refused(message).hint("raise ignition.version"));
        }
        Ok(snippet)
    }

    pub fn merge_snippets(&mut self, paths: &[PathBuf]) -> Result<()> {
        let merged = paths.iter().map(|path| {
            let snippet = Self::load_snippet(path)?;
            // Each spec only adds to the one before, so the later of the two can express both.
            self.spec = self.spec.max(snippet.spec);
            self.merge(snippet.document);
            self.merge(json!({"ignition": {"version": format!("3.{}.0", self.spec)}}));
            Ok(())
        });
        Error::all(merged.filter_map(Result::err))
    }

    pub fn merge(&mut self, child: Value) {
        merge::merge(&mut self.document, child);
        self.original = None;
    }

    pub fn list(&self, pointer: &str) -> &[Value] {
        self.document.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub fn file(&self, path: &str) -> Option<&Value> {
        self.list("/storage/files").iter().find(|file| file.get("path").is_some_and(|it| it == path))
    }

    /// Leaves exactly one entry for `path`, whatever was there.
    pub fn set_file(&mut self, path: &str, content: &[u8]) {
        if let Some(files) = self.document.pointer_mut("/storage/files").and_then(Value::as_array_mut) {
            files.retain(|file| file.get("path").is_none_or(|it| it != path));
        }
        let file = json!({"path": path, "mode": 0o644, "overwrite": true, "contents": {"source": data_url(content)}});
        self.merge(json!({"storage": {"files": [file]}}));
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.original.clone().unwrap_or_else(|| self.document.to_string().into_bytes())
    }
}

pub fn data_url(content: &[u8]) -> String {
    format!("data:text/plain;charset=utf-8;base64,{}", BASE64_STANDARD.encode(content))
}

/// The content of a file entry that carries it inline. A packed one is read to just past [`MAX_MIB`].
pub fn inline_content(file: &Value) -> Option<Vec<u8>> {
    let url = data_url::DataUrl::process(file.pointer("/contents/source")?.as_str()?).ok()?;
    let (bytes, _) = url.decode_to_vec().ok()?;
    if file.pointer("/contents/compression").is_some_and(|method| method == "gzip") {
        let mut plain = Vec::new();
        flate2::read::MultiGzDecoder::new(bytes.as_slice()).take((MAX_MIB << 20) + 1).read_to_end(&mut plain).ok()?;
        return Some(plain);
    }
    Some(bytes)
}
