//! Finds a cloud's keys: `secure.yaml` over `clouds.yaml` over a profile, or the `OS_*` variables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::profiles::{self, Network};
use super::values::{Entry, Values};
use crate::base::error::{Error, Problem, Result};
use crate::config::files::yaml::{self, Node, Value};

/// Variables that fill a gap in a named cloud, as they do for the `openstack` command.
const GAP_FILLERS: [&str; 5] = ["password", "application_credential_secret", "cacert", "cert", "key"];

pub struct Environment {
    variables: BTreeMap<String, String>,
    /// Where the files are looked for, in order.
    folders: Vec<PathBuf>,
}

struct File {
    name: String,
    root: Node,
}

impl File {
    fn clouds(&self, section: &str) -> &[(String, Node)] {
        self.root.get(section).map(Node::entries).unwrap_or_default()
    }

    fn cloud(&self, section: &str, name: &str) -> Option<(&str, &Node)> {
        Some((&self.name, self.root.get(section)?.get(name)?))
    }
}

impl Environment {
    pub fn of_process() -> Self {
        let variables: BTreeMap<String, String> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(_, value)| !value.is_empty())
            .collect();
        let under = |variable: &str, path: &str| variables.get(variable).map(|base| PathBuf::from(base).join(path));
        let folders = [
            Some(PathBuf::new()),
            under("XDG_CONFIG_HOME", "openstack"),
            under("HOME", ".config/openstack"),
            Some("/etc/xdg/openstack".into()),
            Some("/etc/openstack".into()),
        ];
        Self { folders: folders.into_iter().flatten().collect(), variables }
    }

    pub async fn find(
        &self,
        flag: Option<&str>,
        from_metadata: Option<&str>,
        network: Network<'_>,
    ) -> Result<Option<Values>> {
        let chosen = flag.or(self.variable("OS_CLOUD"));
        let own_name = self.variable("OS_CLOUD_NAME").unwrap_or("envvars");
        let from_variables = || self.variable("OS_AUTH_URL").map(|_| self.variables_as_cloud(own_name));
        if chosen.or(from_metadata).is_none_or(|name| name == own_name)
            && let Some(values) = from_variables()
        {
            return Ok(Some(values));
        }

        let clouds = self.file("clouds", self.variable("OS_CLIENT_CONFIG_FILE"))?;
        let secure = self.file("secure", self.variable("OS_CLIENT_SECURE_FILE"))?;
        let files: Vec<File> = clouds.into_iter().chain(secure).collect();
        let mut names: Vec<&str> =
            files.iter().flat_map(|file| file.clouds("clouds")).map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let name = match (chosen.or(from_metadata), names.as_slice()) {
            (Some(name), _) if names.contains(&name) => name,
            // metadata.json names the cloud as the machine that ran the installer knew it.
            (Some(_), _) if chosen.is_none() && (files.is_empty() || self.variable("OS_AUTH_URL").is_some()) => {
                return Ok(from_variables());
            }
            (Some(name), _) => return Err(self.unknown_cloud(name, chosen.is_none(), &files, &names)),
            (None, [only]) => only,
            (None, _) => return Ok(None),
        };
        self.named_cloud(name, &files, network).await.map(Some)
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    fn entry(&self, name: &str) -> Option<Entry> {
        let value = Value::Scalar { text: self.variable(name)?.to_owned(), quoted: true };
        Some(Entry { node: Node::new(0, value), origin: name.to_owned() })
    }

    fn variables_as_cloud(&self, name: &str) -> Values {
        let mut values = Values::new(name);
        // Backwards, so that OS_PROJECT_NAME wins over a stale OS_TENANT_NAME.
        for variable in self.variables.keys().rev() {
            if let (Some(key), Some(entry)) = (variable.strip_prefix("OS_"), self.entry(variable)) {
                values.set(&key.to_lowercase(), entry);
            }
        }
        values
    }

    /// The first that exists. Files of one kind are never merged.
    fn file(&self, stem: &str, named: Option<&str>) -> Result<Option<File>> {
        let usual = self
            .folders
            .iter()
            .flat_map(|folder| ["yaml", "yml", "json"].map(|end| folder.join(stem).with_extension(end)));
        let Some(path) = named.map(PathBuf::from).into_iter().chain(usual).find(|path| path.exists()) else {
            return Ok(None);
        };
        Ok(Some(File { name: path.display().to_string(), root: yaml::load(&path)? }))
    }

    async fn named_cloud(&self, name: &str, files: &[File], network: Network<'_>) -> Result<Values> {
        let layers: Vec<(&str, &Node)> = files.iter().filter_map(|file| file.cloud("clouds", name)).collect();
        let mut values = Values::new(name);
        let profile =
            layers.iter().rev().find_map(|(file, cloud)| Some((file, cloud.get("profile").or(cloud.get("cloud"))?)));
        let mut lost_profile = None;
        if let Some((file, node)) = profile {
            let profile = node.text().unwrap_or_default();
            match self.file("clouds-public", None)?.as_ref().and_then(|public| public.cloud("public-clouds", profile)) {
                Some((file, cloud)) => values.overlay(file, cloud),
                None if Box::pin(profiles::apply(profile, self.own_keys(&layers), &mut values, network)).await? => {}
                None => {
                    let place = format!("{file}:{}", node.line);
                    let message = format!("{place}: neither upi nor a clouds-public.yaml has the profile `{profile}`");
                    let hint = "add it there under `public-clouds`, or write the vendor's auth_url into this cloud";
                    lost_profile = Some(Problem::new(message).hint(hint));
                }
            }
        }
        let own_region = layers.iter().any(|(_, cloud)| cloud.get("region_name").is_some())
            && layers.iter().all(|(_, cloud)| cloud.get("regions").is_none());
        for (file, cloud) in layers {
            values.overlay(file, cloud);
        }
        self.choose_region(&mut values, own_region);
        if values.has("auth_url") { &mut values.warnings } else { &mut values.problems }.extend(lost_profile);
        self.fill_gaps(&mut values);
        let missing = |variable: &str| {
            let path = self.variable(variable).filter(|path| files.iter().all(|file| file.name != *path))?;
            Some(Problem::new(format!("{variable} names {path}, which does not exist")).hint("correct it, or unset it"))
        };
        // Another clouds.yaml may well have a cloud of the same name, in another project.
        values.problems.extend(missing("OS_CLIENT_CONFIG_FILE"));
        values.warnings.extend(missing("OS_CLIENT_SECURE_FILE"));
        Ok(values)
    }

    /// Without those of its profile.
    fn own_keys(&self, layers: &[(&str, &Node)]) -> Values {
        let mut values = Values::default();
        layers.iter().for_each(|(file, cloud)| values.overlay(file, cloud));
        self.fill_gaps(&mut values);
        values
    }

    fn fill_gaps(&self, values: &mut Values) {
        for key in GAP_FILLERS {
            if let Some(entry) = self.entry(&format!("OS_{}", key.to_uppercase())).filter(|_| !values.has(key)) {
                values.set(key, entry);
            }
        }
    }

    /// Leaves one region in `region_name`. A cloud's `own_region` need not be in its profile's list.
    fn choose_region(&self, values: &mut Values, own_region: bool) {
        let listed = values.entry("regions").or(values.entry("region_name")).cloned();
        let listed = listed.filter(|entry| !entry.node.items().is_empty());
        let name_of = |region: &Node| region.get("name").unwrap_or(region).text().map(str::to_owned);
        let single = values.entry("region_name").filter(|entry| entry.node.text().is_some()).cloned();
        let Some(list) = listed else {
            return self.entry("OS_REGION_NAME").into_iter().for_each(|entry| values.set("region_name", entry));
        };
        let wanted = self.entry("OS_REGION_NAME").or(single);
        let wanted_name = wanted.as_ref().and_then(|entry| entry.node.text()).map(str::to_owned);
        let regions = list.node.items();
        let region = regions.iter().find(|region| wanted_name.is_none() || name_of(region) == wanted_name);
        if let Some(own) = region.and_then(|region| region.get("values")) {
            values.overlay(list.origin.rsplit_once(':').map_or("", |(file, _)| file), own);
        }
        let first = region.map(|region| region.get("name").unwrap_or(region).clone());
        if let Some(entry) = wanted.or(first.map(|node| Entry { node, origin: list.origin.clone() })) {
            values.set("region_name", entry);
        }
        if region.is_none() && !own_region {
            let choices = regions.iter().filter_map(name_of).collect::<Vec<_>>().join(", ");
            let fault = format!("`{}` is not among the cloud's regions", wanted_name.unwrap_or_default());
            values.reject("region_name", &fault, &format!("choose from {choices}"));
        }
    }

    fn unknown_cloud(&self, name: &str, from_metadata: bool, files: &[File], names: &[&str]) -> Error {
        let who = if from_metadata { ", which metadata.json names" } else { "" };
        let Some(file) = files.first() else {
            let folders = self.folders.iter().skip(1).map(|folder| folder.display().to_string());
            let places = folders.collect::<Vec<_>>().join(", ");
            let message = match self.variable("OS_CLIENT_CONFIG_FILE") {
                Some(path) => format!("OS_CLIENT_CONFIG_FILE names {path}, which does not exist"),
                None => format!("there is no clouds.yaml to find the cloud `{name}` in"),
            };
            return Error::refused(message).hint(format!(
                "put clouds.yaml in the working directory or one of {places}, or set OS_CLIENT_CONFIG_FILE"
            ));
        };
        Error::refused(format!("{} has no cloud `{name}`{who}", file.name)).hint(match names {
            [] => "clouds go under a top-level `clouds:` key".to_owned(),
            names => format!("choose one with --cloud or OS_CLOUD: {}", names.join(", ")),
        })
    }
}
