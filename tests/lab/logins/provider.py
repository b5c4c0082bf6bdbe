"""Glewlwyd, as its administrator and as a user with a browser."""

import subprocess
from typing import Any
from urllib.parse import parse_qs, urlsplit

import requests

from logins.places import FOLDER, ISSUER, PROVIDER_PORT
from places import PASSWORD

SCOPES = ["openid", "profile"]
CLIENT, PUBLIC_CLIENT, CLIENT_SECRET = "openstack", "openstack-public", "lab-client-secret"
REDIRECT_URI = "http://127.0.0.1/callback"  # Never asked: the code is read from the redirection.


class Browser:
    def __init__(self, user: str = "admin", password: str = "password") -> None:
        self.http = requests.Session()
        self.http.trust_env = False
        self.call("POST", "auth", json={"username": user, "password": password})

    def call(self, method: str, path: str, **options: Any) -> requests.Response:
        url = f"http://127.0.0.1:{PROVIDER_PORT}/provider/{path}"
        reply = self.http.request(method, url, allow_redirects=False, timeout=60, **options)
        if not reply.ok:
            raise RuntimeError(f"{method} {path}: {reply.status_code} {reply.text[:300]}")
        return reply

    def add(self, kind: str, key: str, **fields: Any) -> None:
        if not self.http.get(f"http://127.0.0.1:{PROVIDER_PORT}/provider/{kind}/{key}", timeout=60).ok:
            self.call("POST", kind, json=fields)

    def consent(self, path: str, **query: str) -> dict[str, list[str]]:
        """Agrees to what a client asks, and returns the query of the page that follows."""
        for client in (CLIENT, PUBLIC_CLIENT):
            self.call("PUT", f"auth/grant/{client}", json={"scope": " ".join(SCOPES)})
        reply = self.call("GET", f"oidc/{path}", params={**query, "g_continue": ""})
        return parse_qs(urlsplit(reply.headers["Location"]).query)


def set_up() -> None:
    admin = Browser()
    admin.add("scope", "profile", name="profile", display_name="Profile", password_required=False, scheme={})
    public_key = subprocess.check_output(["openssl", "pkey", "-pubout", "-in", FOLDER / "signing.key"], text=True)
    # Keystone's mapping takes the user's name from the claim `login`, and the project's or the group's from `project`.
    claims = [("user", "username", "login"), ("user", "name", "project"), ("client", "client_id", "login"), ("client", "name", "project")]
    admin.call("POST", "mod/plugin", json={"module": "oidc", "name": "oidc", "display_name": "OIDC", "parameters": {
        "iss": ISSUER, "jwt-type": "rsa", "jwt-key-size": "256", "key": (FOLDER / "signing.key").read_text(), "cert": public_key,
        "access-token-duration": 3600, "refresh-token-duration": 86400, "code-duration": 600, "refresh-token-rolling": True,
        "refresh-token-one-use": "always", "allow-non-oidc": True, "pkce-allowed": True, "pkce-method-plain-allowed": True,
        "device-authorization-expiration": 600, "device-authorization-interval": 1,
        **{f"auth-type-{grant}-enabled": True for grant in ("code", "password", "client", "device", "refresh", "id-token")},
        **{f"auth-type-{grant}-enabled": False for grant in ("token", "none")},
        "additional-parameters": [{f"{of}-parameter": field, "token-parameter": claim} for of, field, claim in claims],
    }})
    grants = ["code", "password", "device_authorization", "refresh_token"]
    add_client(CLIENT, "OpenStack", grants)
    add_client(PUBLIC_CLIENT, "OpenStack", grants, confidential=False)


def key_id() -> str:
    return Browser().call("GET", "oidc/jwks").json()["keys"][0]["kid"]


def add_client(client: str, name: str, grants: list[str], confidential: bool = True) -> None:
    secret = {"password": CLIENT_SECRET, "token_endpoint_auth_method": ["client_secret_basic"]} if confidential else {}
    Browser().add("client", client, name=name, client_id=client, confidential=confidential, enabled=True, scope=SCOPES,
                  authorization_type=grants, redirect_uri=[REDIRECT_URI], **secret)


def add_user(user: str, project: str) -> None:
    Browser().add("user", user, name=project, username=user, password=PASSWORD, enabled=True, scope=[*SCOPES, "g_profile"])


def access_token(user: str) -> str:
    form = {"grant_type": "password", "username": user, "password": PASSWORD, "scope": " ".join(SCOPES)}
    return Browser().call("POST", "oidc/token", data=form, auth=(CLIENT, CLIENT_SECRET)).json()["access_token"]


def authorization_code(user: str) -> str:
    query = {"response_type": "code", "client_id": CLIENT, "redirect_uri": REDIRECT_URI, "scope": " ".join(SCOPES), "nonce": "lab"}
    return Browser(user, PASSWORD).consent("auth", **query)["code"][0]


def approve(user: str, user_code: str) -> None:
    page = Browser(user, PASSWORD).consent("device", code=user_code)
    if page.get("prompt") != ["deviceComplete"]:
        raise RuntimeError(f"the provider did not take the code: {page}")
