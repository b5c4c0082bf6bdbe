"""The stand-in's way into a cloud: an entry of clouds.yaml, and the catalog."""

import os
from pathlib import Path
from typing import Any

import requests
import yaml

from kube.api import Json


def login(auth: Json) -> Json:
    """As gophercloud: a password wins, from the variable too, and single sign-on is unknown."""
    if password := auth.get("password") or os.environ.get("OS_PASSWORD"):
        user = {"name": auth["username"], "password": password, "domain": {"name": auth["user_domain_name"]}}
        project = {"name": auth["project_name"], "domain": {"name": auth["project_domain_name"]}}
        return {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}}
    credential = {"id": auth["application_credential_id"], "secret": auth["application_credential_secret"]}
    return {"identity": {"methods": ["application_credential"], "application_credential": credential}}


class Session:
    def __init__(self, name: str) -> None:
        entry = yaml.safe_load(Path(os.environ.get("OS_CLIENT_CONFIG_FILE", "clouds.yaml")).read_text())["clouds"][name]
        auth = entry["auth"]
        self.http = requests.Session()
        self.http.trust_env, self.http.verify = False, entry["cacert"]
        reply = self.http.post(auth["auth_url"].removesuffix("/v3") + "/v3/auth/tokens", json={"auth": login(auth)}, timeout=120)
        reply.raise_for_status()
        self.http.headers.update({"X-Auth-Token": reply.headers["X-Subject-Token"], "Accept": "application/json"})
        self.roots = {
            service["type"]: endpoint["url"].rstrip("/")
            for service in reply.json()["token"]["catalog"]
            for endpoint in service["endpoints"]
            if endpoint["interface"] == "public" and endpoint["region"] == entry["region_name"]
        }

    def send(self, method: str, service: str, path: str, body: Any = None, **query: str) -> requests.Response:
        return self.http.request(method, self.roots[service] + path, json=body, params=query, timeout=300)

    def list(self, service: str, path: str, **query: str) -> list[Json]:
        found: list[Json] = []
        while True:
            reply = self.send("GET", service, path, **query)
            reply.raise_for_status()
            page = reply.json()
            key = next(key for key, value in page.items() if isinstance(value, list) and not key.endswith("_links"))
            found += page[key]
            linked = page.get("next") or any(link["rel"] == "next" for link in page.get(f"{key}_links", []))
            if not (page[key] and linked):
                return found
            query["marker"] = page[key][-1]["id"]
