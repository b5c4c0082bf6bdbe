"""What Keystone's administrator sets up for each kind of login."""

import base64
import hashlib
import subprocess
from contextlib import suppress
from typing import Any

from cloud.client import Cloud
from cloud.processes import run
from logins.places import FOLDER, ISSUER, TLS
from places import PASSWORD

PROVIDER, PROTOCOL = "lab", "openid"
ROLES = ("member", "load-balancer_member")
DEFAULT_DOMAIN = {"id": "default"}


def set_up() -> None:
    admin = Cloud()

    def put(path: str, kind: str, **fields: Any) -> None:
        admin.call("PUT", "identity", f"/v3/OS-FEDERATION/{path}", {kind: fields})

    def rule(test: str, **local: Any) -> dict[str, Any]:
        remote = [{"type": "OIDC-login"}, {"type": "OIDC-project"}, {"type": "OIDC-login", test: [".*-grouped$"], "regex": True}]
        return {"remote": remote, "local": [{"user": {"name": "{0}"}}, local]}

    put(f"identity_providers/{PROVIDER}", "identity_provider", remote_ids=[ISSUER], domain_id="default", enabled=True)
    put(f"mappings/{PROVIDER}", "mapping", rules=[
        rule("not_any_of", projects=[{"name": "{1}", "roles": [{"name": role} for role in ROLES]}]),
        rule("any_one_of", group={"name": "{1}", "domain": DEFAULT_DOMAIN}),
    ])
    put(f"identity_providers/{PROVIDER}/protocols/{PROTOCOL}", "protocol", mapping_id=PROVIDER, remote_id_attribute="OIDC-iss")
    put("mappings/oauth2_mapping", "mapping", rules=[
        {"remote": [{"type": "SSL_CLIENT_SUBJECT_DN_CN"}], "local": [{"user": {"name": "{0}"}}]}])


class Project:
    def __init__(self, name: str) -> None:
        self.name, self.admin = name, Cloud()
        self.id: str = self.find("projects", name)[0]["id"]

    def find(self, kinds: str, name: str) -> list[dict[str, Any]]:
        return self.admin.list("identity", f"/v3/{kinds}", kinds, name=name)

    def ensure(self, kind: str, name: str, member: bool = True, **fields: Any) -> str:
        """The ID of a user or a group, which is made if it is missing."""
        if found := self.find(f"{kind}s", name):
            return found[0]["id"]
        made = self.admin.create("identity", f"/v3/{kind}s", kind, name=name, domain_id="default", **fields)["id"]
        for role in ROLES if member else ():
            self.admin.call("PUT", "identity", f"/v3/projects/{self.id}/{kind}s/{made}/roles/{self.find('roles', role)[0]['id']}")
        return made

    def add_totp(self, user_id: str, user: str) -> None:
        if not self.admin.list("identity", "/v3/credentials", "credentials", user_id=user_id):
            self.admin.create("identity", "/v3/credentials", "credential", type="totp", user_id=user_id, blob=totp_secret(user))

    def add_trust(self, trustee_id: str) -> str:
        trustor = self.find("users", self.name)[0]["id"]
        return Cloud(self.name).create("identity", "/v3/OS-TRUST/trusts", "trust", trustor_user_id=trustor, trustee_user_id=trustee_id,
                                       project_id=self.id, impersonation=False, roles=[{"name": role} for role in ROLES])["id"]

    def add_credential(self, name: str) -> dict[str, Any]:
        path = f"/v3/users/{self.find('users', self.name)[0]['id']}/application_credentials"
        fields = {"name": name, "secret": PASSWORD}
        for _ in range(5):
            # A threaded Keystone now and then judges a request by the token of another that is open.
            with suppress(RuntimeError):
                return Cloud(self.name).create("identity", path, "application_credential", **fields)
        return Cloud(self.name).create("identity", path, "application_credential", **fields)


def totp_secret(user: str) -> str:
    return base64.b32encode(hashlib.sha256(user.encode()).digest()[:20]).decode()


def passcode(user: str) -> str:
    return subprocess.check_output(["oathtool", "--totp", "--base32", totp_secret(user)], text=True).strip()


def client_certificate(user: str) -> dict[str, str]:
    files = {"cert": str(FOLDER / f"{user}.pem"), "key": str(FOLDER / f"{user}.key")}
    if not (FOLDER / f"{user}.pem").exists():
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={user}", "-CA", TLS / "issuer.pem",
            "-CAkey", TLS / "issuer.key", "-addext", "basicConstraints=CA:FALSE", "-keyout", files["key"], "-out", files["cert"])
    return files
