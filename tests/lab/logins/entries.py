"""An entry of clouds.yaml for each kind of login to a project. Its user is called PROJECT-KIND."""

import secrets
from typing import Any

from logins import keystone, provider
from logins.places import ISSUER, TLS, URL
from places import PASSWORD

# Kind: its auth_type.
KINDS = {
    "oidc-password": "v3oidcpassword", "oidc-grouped": "v3oidcpassword", "oidc-client": "v3oidcclientcredentials",
    "oidc-token": "v3oidcaccesstoken", "oidc-code": "v3oidcauthcode", "oidc-device": "v3oidcdeviceauthz",
    "totp": "v3totp", "multifactor": "v3multifactor", "receipt": "password", "trust": "password",
    "oauth2": "v3oauth2clientcredential", "oauth2-mtls": "v3oauth2mtlsclientcredential",
}


def federated(kind: str, project: keystone.Project, user: str) -> dict[str, Any]:
    keys = {"identity_provider": keystone.PROVIDER, "protocol": keystone.PROTOCOL}
    client = {"client_id": provider.CLIENT, "client_secret": provider.CLIENT_SECRET}
    # The provider has the password and the client grants, but its discovery document does not list them.
    if kind in ("oidc-code", "oidc-device"):
        client["discovery_endpoint"] = f"{ISSUER}/.well-known/openid-configuration"
    else:
        client["access_token_endpoint"] = f"{ISSUER}/token"
    if kind == "oidc-client":
        provider.add_client(user, project.name, ["client_credentials"])
        return {**keys, **client, "client_id": user}
    provider.add_user(user, project.name)
    match kind:
        case "oidc-token":
            return {**keys, "access_token": provider.access_token(user)}
        case "oidc-code":
            return {**keys, **client, "code": provider.authorization_code(user), "redirect_uri": provider.REDIRECT_URI}
        case "oidc-device":
            del client["client_secret"]
            return {**keys, **client, "client_id": provider.PUBLIC_CLIENT, "code_challenge_method": "S256"}
        case "oidc-grouped":
            project.ensure("group", project.name)
    return {**keys, **client, "username": user, "password": PASSWORD}


def with_passcode(kind: str, project: keystone.Project, user: str) -> dict[str, Any]:
    rules = {"multi_factor_auth_enabled": True, "multi_factor_auth_rules": [["password", "totp"]]}
    project.add_totp(project.ensure("user", user, password=PASSWORD, options={} if kind == "totp" else rules), user)
    keys = {"username": user, "user_domain_name": "Default"}
    match kind:
        case "totp":
            return {**keys, "passcode": keystone.passcode(user)}
        case "multifactor":
            return {**keys, "auth_methods": ["v3password", "v3totp"], "password": PASSWORD, "passcode": keystone.passcode(user)}
    return {**keys, "password": PASSWORD}


def entry(kind: str, project_name: str, brief: bool) -> dict[str, Any]:
    project, user = keystone.Project(project_name), f"{project_name}-{kind}"
    auth_url = f"{URL}/{'brief' if brief else 'identity'}/v3"
    scope = {"project_name": project_name, "project_domain_name": "Default"}
    oauth2 = {"oauth2_endpoint": f"{auth_url}/OS-OAUTH2/token"}
    cloud = {"auth_type": KINDS[kind], "cacert": str(TLS / "ca.pem"), "region_name": "RegionOne", "identity_api_version": 3}
    match kind:
        case "totp" | "multifactor" | "receipt":
            auth = {**scope, **with_passcode(kind, project, user)}
        case "trust":
            trust = project.add_trust(project.ensure("user", user, member=False, password=PASSWORD))
            auth = {"username": user, "user_domain_name": "Default", "password": PASSWORD, "trust_id": trust}
        case "oauth2":
            auth = {**oauth2, "oauth2_client_id": project.add_credential(secrets.token_hex(4))["id"], "oauth2_client_secret": PASSWORD}
        case "oauth2-mtls":
            auth = {**oauth2, "oauth2_client_id": project.ensure("user", user, default_project_id=project.id)}
            cloud |= keystone.client_certificate(user)
        case _:
            auth = {**scope, **federated(kind, project, user)}
    return {**cloud, "auth": {"auth_url": auth_url, **auth}}
