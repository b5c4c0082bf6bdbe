//! Keystone: logins, tokens, application credentials and access rules. Each project has one user of its name.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::http::{Answer, Json, Reply, Request, Service, merged, only};
use super::{Caller, Cloud, PASSWORD, REGION, Table, new_hex_id};

/// Each implies those before it.
const ROLES: [&str; 3] = ["reader", "member", "admin"];
const RECEIPT: &str = "openstack-auth-receipt";

#[derive(Default)]
pub struct Keystone {
    accounts: BTreeMap<String, Account>,
    tokens: HashMap<String, Token>,
    /// The accounts that an identity provider's access tokens stand for.
    access_tokens: HashMap<String, String>,
    credentials: Table,
    access_rules: Table,
}

struct Account {
    project: String,
    user: String,
    password: String,
    /// With one, the user's multi-factor rule demands it beside the password.
    passcode: Option<String>,
    /// The projects in which the user has the role `admin`.
    admin_in: BTreeSet<String>,
}

#[derive(Clone)]
struct Token {
    account: String,
    scoped: bool,
    /// Its project, if that is not the account's own.
    elsewhere: Option<String>,
    method: String,
    credential: Option<String>,
    expires: Timestamp,
}

fn error(code: u16, message: &str) -> Box<Reply> {
    let title = http::StatusCode::from_u16(code).ok().and_then(|status| status.canonical_reason());
    Reply::wrap(code, "error", json!({"code": code, "message": message, "title": title})).into()
}

fn unauthorized() -> Box<Reply> {
    error(401, "The request you have made requires authentication.")
}

fn receipt_for(account: &str) -> String {
    format!("receipt-of-{account}")
}

fn forbidden(action: &str) -> Box<Reply> {
    error(403, &format!("You are not authorized to perform the requested action: identity:{action}."))
}

fn role(name: &&str) -> Value {
    json!({"id": format!("{name}-role"), "name": name})
}

fn expiry(credential: &Value) -> Option<Timestamp> {
    format!("{}Z", credential["expires_at"].as_str()?.trim_end_matches('Z')).parse().ok()
}

/// Whether `reference` names `name` within the one domain, or gives its `id`.
fn refers_to(reference: &Value, name: &str, id: &str) -> bool {
    let domain = &reference["domain"];
    reference["id"] == id || reference["name"] == name && (domain["id"] == "default" || domain["name"] == "Default")
}

fn permits(rule: &Value, request: &Request) -> bool {
    let pattern = regex::escape(rule["path"].text()).replace(r"\*\*", ".+").replace(r"\*", "[^/]+");
    rule["service"] == request.service.name()
        && rule["method"] == request.method
        && regex::Regex::new(&format!("^{pattern}$")).is_ok_and(|path| path.is_match(request.path()))
}

impl Cloud {
    /// Adds a project and a plain member of it, both called `name`. The one called `admin` is the administrator.
    pub fn add_project(&mut self, name: &str) {
        let project = new_hex_id();
        let admin_in = (name == "admin").then(|| project.clone()).into_iter().collect();
        let account = Account { project, user: new_hex_id(), password: PASSWORD.into(), passcode: None, admin_in };
        self.keystone.accounts.insert(name.into(), account);
    }

    /// Sets the one-time code that the user has to give from now on.
    pub fn demand_passcode(&mut self, name: &str, passcode: &str) {
        self.keystone.accounts.get_mut(name).unwrap().passcode = Some(passcode.into());
    }

    /// From now on, single sign-on takes this access token and no other.
    pub fn accept_access_token(&mut self, name: &str, token: &str) {
        self.keystone.access_tokens = [(format!("Bearer {token}"), name.into())].into();
    }

    /// Makes every token issued so far invalid.
    pub fn expire_tokens(&mut self) {
        self.keystone.tokens.clear();
    }

    pub fn revoke_token(&mut self, token: &str) {
        self.keystone.tokens.remove(token);
    }

    pub(super) fn caller(&self, account: &str) -> Caller {
        let Account { project, user, admin_in, .. } = &self.keystone.accounts[account];
        Caller { project: project.clone(), user: user.clone(), admin: admin_in.contains(project) }
    }

    fn roles_of(&self, token: &Token) -> &'static [&'static str] {
        let by_login = if token.elsewhere.is_some() || self.caller(&token.account).admin { 3 } else { 2 };
        &ROLES[..self.credential_of(token).map_or(by_login, |credential| credential["roles"].items().len())]
    }

    fn live_token(&self, id: &str) -> Option<&Token> {
        let token = self.keystone.tokens.get(id).filter(|token| token.expires > Timestamp::now())?;
        token.credential.as_ref().is_none_or(|id| self.keystone.credentials.contains_key(id)).then_some(token)
    }

    fn credential_of(&self, token: &Token) -> Option<&Value> {
        self.keystone.credentials.get(token.credential.as_ref()?)
    }

    fn rules_of(&self, token: &Token) -> &[Value] {
        self.credential_of(token).map(|credential| credential["access_rules"].items()).unwrap_or_default()
    }

    pub(super) fn authenticate(&self, request: &Request) -> Answer<Caller> {
        let token = self.live_token(request.header("x-auth-token")).ok_or_else(unauthorized)?;
        let rules = self.rules_of(token);
        let allowed = rules.is_empty() || self.options.access_rules && rules.iter().any(|rule| permits(rule, request));
        if !allowed || !token.scoped && request.service != Service::Identity {
            return Err(unauthorized());
        }
        let roles = self.roles_of(token);
        let needs_member =
            request.method != "GET" || request.service == Service::ObjectStore || request.path().ends_with("/file");
        let confined = self.options.readers_are_confined && !roles.contains(&"member");
        if needs_member && request.service != Service::Identity && confined {
            return Err(Reply::page(403, "Access was denied to this resource."));
        }
        Ok(Caller { admin: roles.contains(&"admin"), ..self.caller(&token.account) })
    }

    pub(super) fn keystone(&mut self, request: &Request) -> Answer {
        let (method, parts) = (request.method.as_str(), request.parts());
        match (method, parts.as_slice()) {
            ("POST", ["v3", "auth", "tokens"]) => return self.log_in(request),
            ("POST", ["v3", "OS-FEDERATION", "identity_providers", _, "protocols", _, "auth"]) => {
                let account = self.keystone.access_tokens.get(request.header("authorization"));
                let account = account.ok_or_else(|| Reply::page(401, "Unauthorized"))?.clone();
                return Ok(self.issue(Token { account, ..self.new_token("openid") }));
            }
            _ => {}
        }
        let caller = self.authenticate(request)?;
        match (method, parts.as_slice()) {
            (_, ["v3", "auth", "tokens"]) => self.subject_token(&caller, request),
            ("GET", ["v3", "auth", "catalog"]) => Ok(Reply::wrap(200, "catalog", self.catalog(&caller.project))),
            ("GET", ["v3", "auth", "projects"]) => {
                let account = self.keystone.accounts.values().find(|account| account.user == caller.user).unwrap();
                let projects: BTreeSet<_> = account.admin_in.iter().chain([&account.project]).collect();
                Ok(Reply::wrap(200, "projects", Value::from_iter(projects.iter().map(|id| json!({"id": id})))))
            }
            ("GET", ["v3", "auth", list @ ("domains" | "system")]) => Ok(Reply::wrap(200, list, json!([]))),
            ("GET", ["v3", "roles"]) if caller.admin => {
                let found = ROLES.iter().map(role).filter(|it| request.query.selects(it, &["name"]));
                Ok(Reply::wrap(200, "roles", Value::from_iter(found)))
            }
            ("PUT", ["v3", "projects", project, "users", user, "roles", "admin-role"]) if caller.admin => {
                let account = self.keystone.accounts.values_mut().find(|account| account.user == *user);
                account.ok_or_else(|| error(404, "Could not find user."))?.admin_in.insert(project.to_string());
                Ok(Reply::empty(204))
            }
            (_, ["v3", "users", user, ..]) if *user != caller.user && !caller.admin => Err(forbidden("get_user")),
            ("PATCH", ["v3", "users", user]) if caller.admin => {
                let account = self.keystone.accounts.values_mut().find(|account| account.user == *user);
                account.ok_or_else(|| error(404, "Could not find user."))?.password =
                    request.json["user"]["password"].text().into();
                Ok(Reply::wrap(200, "user", json!({"id": user})))
            }
            (_, ["v3", "users", user, "application_credentials", rest @ ..]) => self.credentials(user, rest, request),
            (_, ["v3", "users", user, "access_rules", rest @ ..]) => self.access_rules(user, rest, request),
            _ => Err(Reply::page(404, "The requested URL was not found on the server.")),
        }
    }

    fn new_token(&self, method: &str) -> Token {
        let expires = Timestamp::now() + self.options.token_lifetime;
        Token {
            account: String::new(),
            scoped: false,
            elsewhere: None,
            method: method.into(),
            credential: None,
            expires,
        }
    }

    fn log_in(&mut self, request: &Request) -> Answer {
        let (auth, receipt) = (&request.json["auth"], request.header(RECEIPT));
        let method = auth["identity"]["methods"][0].text();
        let proof = &auth["identity"][method];
        let mut token = self.new_token(method);
        let expires = token.expires;
        let account = |user: &Value| self.keystone.accounts.iter().find(|(name, it)| refers_to(user, name, &it.user));
        match method {
            "password" => {
                let found = account(&proof["user"]).filter(|(_, it)| proof["user"]["password"] == it.password);
                token.account = found.ok_or_else(unauthorized)?.0.clone();
            }
            "totp" => {
                let found = account(&proof["user"]).filter(|(name, _)| receipt == receipt_for(name));
                token.account = found.ok_or_else(unauthorized)?.0.clone();
            }
            "token" => {
                let parent =
                    self.live_token(proof["id"].text()).ok_or_else(|| error(404, "Failed to validate token"))?;
                token = Token { method: token.method, scoped: false, ..parent.clone() };
            }
            "application_credential" => {
                if !auth["scope"].is_null() {
                    return Err(error(401, "Application credentials cannot request a scope."));
                }
                let user = account(&proof["user"]).map(|(_, it)| it.user.as_str());
                let named = |it: &&Value| {
                    it["id"] == proof["id"] || it["name"] == proof["name"] && it["user_id"].as_str() == user
                };
                let found = self.keystone.credentials.values().find(named);
                let found = found.ok_or_else(|| error(404, "Could not find Application Credential."))?;
                token.expires = expiry(found).map_or(expires, |end| end.min(expires));
                if found["secret"] != proof["secret"] || token.expires < Timestamp::now() {
                    return Err(unauthorized());
                }
                token.account = account(&json!({"id": found["user_id"]})).ok_or_else(unauthorized)?.0.clone();
                (token.credential, token.scoped) = (Some(found["id"].text().into()), true);
            }
            _ => return Err(error(400, "Invalid input for field identity/methods.")),
        }
        if let Some(passcode) = self.keystone.accounts[&token.account].passcode.as_ref().filter(|_| method != "token") {
            let Some(given) = auth["identity"].pointer("/totp/user/passcode") else {
                let body = json!({"receipt": {"methods": [method]}, "required_auth_methods": [["password", "totp"]]});
                return Err(Reply::json(401, body).header(RECEIPT, &receipt_for(&token.account)).into());
            };
            if given != passcode {
                return Err(unauthorized());
            }
        }
        if let Some(project) = auth["scope"].get("project") {
            let account = &self.keystone.accounts[&token.account];
            token.elsewhere =
                account.admin_in.iter().find(|id| project["id"] == **id && **id != account.project).cloned();
            token.scoped = token.elsewhere.is_some() || refers_to(project, &token.account, &account.project);
            if !token.scoped {
                return Err(unauthorized());
            }
        }
        Ok(self.issue(token))
    }

    fn issue(&mut self, token: Token) -> Reply {
        let id = format!("gAAAAAB{}{}", new_hex_id(), new_hex_id());
        let reply = Reply::wrap(201, "token", self.describe(&token)).header("x-subject-token", &id);
        self.keystone.tokens.insert(id, token);
        reply
    }

    fn describe(&self, token: &Token) -> Value {
        let caller = self.caller(&token.account);
        let named = |id: &str| json!({"id": id, "name": token.account, "domain": {"id": "default", "name": "Default"}});
        let time = |time: Timestamp| time.strftime("%Y-%m-%dT%H:%M:%S.000000Z").to_string();
        let mut body = json!({
            "methods": [token.method], "user": named(&caller.user), "audit_ids": [&new_hex_id()[..22]],
            "issued_at": time(Timestamp::now()), "expires_at": time(token.expires),
        });
        if token.scoped {
            body["roles"] = self.roles_of(token).iter().map(role).collect();
            body["project"] = named(token.elsewhere.as_ref().unwrap_or(&caller.project));
            body["catalog"] = self.catalog(&caller.project);
        }
        if let Some(credential) = self.credential_of(token) {
            let restricted = json!({"restricted": credential["unrestricted"] != true});
            body["application_credential"] = merged(only(credential, &["id", "name", "access_rules"]), &restricted);
        }
        body
    }

    fn catalog(&self, project: &str) -> Value {
        let entry = |service: &Service| {
            let url = self.root(*service) + &service.catalog_path(project);
            let endpoints = ["internal", "public"].map(|interface| {
                json!({"id": new_hex_id(), "interface": interface, "region_id": REGION, "region": REGION, "url": url})
            });
            json!({"id": new_hex_id(), "type": service.name(), "name": service.name(), "endpoints": endpoints})
        };
        self.options.services.iter().map(entry).collect()
    }

    fn subject_token(&mut self, caller: &Caller, request: &Request) -> Answer {
        let id = request.header("x-subject-token");
        let understood = !request.header("openstack-identity-access-rules").is_empty() || request.method == "DELETE";
        let token = self.live_token(id).filter(|token| understood || self.rules_of(token).is_empty());
        let token = token.ok_or_else(|| error(404, "Failed to validate token"))?;
        if !caller.admin && self.caller(&token.account).user != caller.user {
            return Err(forbidden("validate_token"));
        }
        if request.method == "DELETE" {
            self.revoke_token(id);
            return Ok(Reply::empty(204));
        }
        Ok(Reply::wrap(200, "token", self.describe(token)).header("x-subject-token", id))
    }

    fn credentials(&mut self, user: &str, rest: &[&str], request: &Request) -> Answer {
        let used = self.live_token(request.header("x-auth-token")).and_then(|token| self.credential_of(token));
        if request.method != "GET" && used.is_some_and(|credential| credential["unrestricted"] != true) {
            let message =
                "Using method 'application_credential' is not allowed for managing additional application credentials.";
            return Err(error(403, message));
        }
        let public = |credential: &Value| {
            let mut shown = credential.clone();
            shown.as_object_mut().map(|fields| fields.remove("secret"));
            shown
        };
        let mut own = self.keystone.credentials.values().filter(|credential| credential["user_id"] == user);
        match (request.method.as_str(), rest) {
            ("GET", []) => {
                let found: Value = own.filter(|it| request.query.selects(it, &["name"])).map(public).collect();
                Ok(Reply::json(200, json!({"application_credentials": found, "links": {"next": null}})))
            }
            ("POST", []) => self.create_credential(user, request),
            (method, [id]) => {
                let found = own.find(|credential| credential["id"] == *id).map(public);
                let found =
                    found.ok_or_else(|| error(404, &format!("Could not find Application Credential: {id}.")))?;
                if method == "DELETE" {
                    self.keystone.credentials.remove(*id);
                    return Ok(Reply::empty(204));
                }
                Ok(Reply::wrap(200, "application_credential", found))
            }
            _ => Err(error(405, "The method is not allowed for the requested URL.")),
        }
    }

    fn create_credential(&mut self, user: &str, request: &Request) -> Answer {
        let asked = &request.json["application_credential"];
        if self.options.denied.contains("create_application_credential") {
            return Err(forbidden("create_application_credential"));
        }
        if asked["name"].text().is_empty() {
            return Err(error(400, "Invalid input for field/attribute name."));
        }
        if self.keystone.credentials.values().any(|it| it["user_id"] == user && it["name"] == asked["name"]) {
            return Err(error(409, "Conflict occurred attempting to store application_credential - Duplicate entry."));
        }
        if !asked["expires_at"].is_null() && expiry(asked).is_none_or(|end| end < Timestamp::now()) {
            return Err(error(400, "The 'expires_at' must not be before now."));
        }
        let own = self.roles_of(self.live_token(request.header("x-auth-token")).ok_or_else(unauthorized)?);
        let rank = |asked: &Value| own.iter().position(|name| role(name)["id"] == asked["id"]);
        let ranks: Option<Vec<usize>> = asked["roles"].items().iter().map(rank).collect();
        let ranks = ranks.ok_or_else(|| error(400, "Cannot create an application credential with unassigned role"))?;
        let roles = ranks.into_iter().max().map_or(own, |highest| &own[..=highest]);
        let id = new_hex_id();
        let defaults = json!({
            "id": id, "user_id": user, "project_id": self.authenticate(request)?.project, "description": null,
            "secret": format!("secret{}", new_hex_id()), "unrestricted": false,
        });
        let mut credential = merged(defaults, asked);
        credential["roles"] = roles.iter().map(role).collect();
        credential["expires_at"] = json!(expiry(asked).map(|end| end.strftime("%Y-%m-%dT%H:%M:%S.000000").to_string()));
        for rule in credential.get_mut("access_rules").and_then(Value::as_array_mut).into_iter().flatten() {
            let same = |it: &&Value| {
                it["user_id"] == user && ["service", "method", "path"].iter().all(|key| it[key] == rule[key])
            };
            let id =
                self.keystone.access_rules.values().find(same).map_or_else(new_hex_id, |it| it["id"].text().into());
            rule["id"] = json!(id);
            self.keystone.access_rules.insert(id, merged(json!({"user_id": user}), rule));
        }
        self.keystone.credentials.insert(id, credential.clone());
        Ok(Reply::wrap(201, "application_credential", credential))
    }

    /// A rule outlives the credentials that used it.
    fn access_rules(&mut self, user: &str, rest: &[&str], request: &Request) -> Answer {
        let own = self.keystone.access_rules.values().filter(|rule| rule["user_id"] == user);
        let own: Vec<Value> = own.map(|rule| only(rule, &["id", "service", "method", "path"])).collect();
        match (request.method.as_str(), rest) {
            ("GET", []) => Ok(Reply::json(200, json!({"access_rules": own, "links": {"next": null}}))),
            ("DELETE", [id]) if own.iter().any(|rule| rule["id"] == *id) => {
                let mut used = self.keystone.credentials.values().flat_map(|it| it["access_rules"].items());
                if used.any(|rule| rule["id"] == *id) {
                    return Err(error(403, "May not delete access rule in use"));
                }
                self.keystone.access_rules.remove(*id);
                Ok(Reply::empty(204))
            }
            _ => Err(error(404, "Could not find Access Rule.")),
        }
    }
}
