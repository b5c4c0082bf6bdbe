//! Filters, fields and pages.

use std::ops::Bound::{Excluded, Unbounded};

use serde_json::{Value, json};

use super::{Kind, bad_request};
use crate::fake::http::{Answer, Json, Query, Reply, Request, contains, equals, only};
use crate::fake::{Caller, Cloud};

const NOT_FIELDS: [&str; 10] = [
    "fields",
    "limit",
    "marker",
    "page_reverse",
    "sort_key",
    "sort_dir",
    "tags",
    "tags-any",
    "not-tags",
    "not-tags-any",
];

fn matches(item: &Value, key: &str, wanted: &[&str]) -> bool {
    match key {
        // Different parts of an address must all match; values of one part are alternatives.
        "fixed_ips" => item[key].items().iter().any(|address| {
            ["ip_address", "subnet_id"].into_iter().all(|part| {
                let mut values = wanted.iter().filter_map(|it| it.strip_prefix(part)?.strip_prefix('=')).peekable();
                values.peek().is_none() || values.any(|value| address[part] == value)
            })
        }),
        "security_groups" => wanted.iter().any(|group| contains(&item[key], group)),
        _ => wanted.iter().any(|value| equals(&item[key], value)),
    }
}

impl Cloud {
    pub(super) fn list(&mut self, caller: &Caller, kind: Kind, request: &Request) -> Answer {
        if kind == Kind::SecurityGroup {
            self.default_group(&caller.project);
        }
        let (query, blank) = (&request.query, kind.blank(""));
        let mut filters: Vec<(&str, Vec<&str>)> = Vec::new();
        for (key, _) in query.0.iter().filter(|(key, _)| !NOT_FIELDS.contains(&key.as_str())) {
            let known = blank.get(key).is_some() && !self.lacks(kind, key);
            if !known && self.has("filter-validation") {
                return Err(bad_request(&format!("['{key}'] is invalid attribute for filtering")));
            }
            if known
                && !self.options.ignored_filters.contains(&key.as_str())
                && filters.iter().all(|(other, _)| other != key)
            {
                filters.push((key, query.all(key)));
            }
        }
        let marker = query.get("marker").unwrap_or_default();
        if !marker.is_empty() {
            self.find(caller, kind, marker)?;
        }
        let tagged = query.0.iter().any(|(key, _)| key.contains("tags"));
        let found = self.table(kind).range::<str, _>((Excluded(marker), Unbounded)).filter(|(_, item)| {
            filters.iter().all(|(key, wanted)| matches(item, key, wanted))
                && (!tagged || query.selects_tags(&item["tags"]))
                && self.visible(caller, kind, item)
        });
        let (page, next) = request.page(found, self.options.page_size, |(id, _)| id);
        let shown = page.into_iter().map(|(_, item)| self.show(kind, item, query)).collect();
        Ok(Reply::list(&kind.plural(), shown, &self.root(request.service), next))
    }

    pub(super) fn show(&self, kind: Kind, item: &Value, query: &Query) -> Value {
        let fields = query.all("fields");
        let wanted = |field| fields.is_empty() || fields.contains(&field);
        let mut shown = if fields.is_empty() { item.clone() } else { only(item, &fields) };
        if let Some(attributes) = shown.as_object_mut().filter(|_| self.is_old()) {
            attributes.retain(|key, _| !self.lacks(kind, key));
        }
        if kind == Kind::SecurityGroup && wanted("security_group_rules") {
            let rules = self.all(Kind::SecurityGroupRule).filter(|rule| rule["security_group_id"] == item["id"]);
            shown["security_group_rules"] =
                rules.map(|rule| self.show(Kind::SecurityGroupRule, rule, &Query::default())).collect();
        }
        if kind == Kind::Port
            && wanted("trunk_details")
            && let Some(trunk) = self.trunk_on(item["id"].text())
        {
            shown["trunk_details"] = json!({"trunk_id": trunk["id"], "sub_ports": trunk["sub_ports"]});
        }
        shown
    }
}
