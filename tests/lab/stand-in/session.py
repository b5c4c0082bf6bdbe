"""The stand-in's way into a cloud: an entry of clouds.yaml, and the catalog."""

import os
from pathlib import Path
from typing import Any

import requests
import yaml

from kube.api import Json


class Session:
    def __init__(self, name: str) -> None:
        entry = yaml.safe_load(Path(os.environ.get("OS_CLIENT_CONFIG_FILE", "clouds.yaml")).read_text())["clouds"][name]
        auth = entry["auth"]
        self.http = requests.Session()
        self.http.trust_env, self.http.verify = False, entry["cacert"]
        user = {"name": auth["username"], "password": auth["password"], "domain": {"name": auth["user_domain_name"]}}
        project = {"name": auth["project_name"], "domain": {"name": auth["project_domain_name"]}}
        login = {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}}
        reply = self.http.post(auth["auth_url"] + "/auth/tokens", json={"auth": login}, timeout=120)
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
