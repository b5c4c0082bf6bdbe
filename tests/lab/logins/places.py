"""Where the identity provider and Apache keep things, and their loopback ports."""

from places import CACHE, STATE

PREFIX = CACHE / "logins"
FOLDER = STATE / "data/logins"
TLS = STATE / "tls"

APACHE_PORT, PROVIDER_PORT = 13443, 24593
URL = f"https://127.0.0.1:{APACHE_PORT}"
ISSUER = f"{URL}/provider/oidc"
# The path of each Keystone below Apache, and its own port.
KEYSTONES = {"identity": 25001, "brief": 25002}
BRIEF_SECONDS = 20
