"""Starts the identity provider, and Apache with mod_auth_openidc in front of two more Keystones on the lab's database."""

import fcntl
import os
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from cloud import conf
from cloud.processes import DATA, run, spawn, wait_for
from logins import keystone, provider
from logins.places import APACHE_PORT, BRIEF_SECONDS, FOLDER, KEYSTONES, PREFIX, PROVIDER_PORT, TLS, URL
from mode import RELEASE
from places import STATE, VENV

MODULES = ("mpm_event", "authn_core", "authz_core", "authz_user", "ssl", "proxy", "proxy_http", "proxy_uwsgi", "auth_openidc")
# The release's own client is too old for this provider's device flow: it sends no scope.
CLIENT = ["python-openstackclient==8.2.0", "keystoneauth1==5.20.0"]


def install() -> None:
    """The provider's package is unpacked, since it would make a database, a user and a service."""
    record = PREFIX / "client/packages"
    if record.exists() and record.read_text().split() == CLIENT:
        return
    PREFIX.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", "glewlwyd"], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "-x", *Path(folder).glob("*.deb"), PREFIX], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", PREFIX / "client"], check=True)
    subprocess.run([VENV / "bin/uv", "pip", "install", "-q", "--compile-bytecode", "--python", PREFIX / "client/bin/python",
                    *CLIENT], check=True)
    record.write_text(" ".join(CLIENT))


def start_provider() -> None:
    database, modules = FOLDER / "provider.db", PREFIX / "usr/lib/glewlwyd"
    with sqlite3.connect(database) as connection:
        connection.executescript("PRAGMA synchronous = OFF;"
                                 + (PREFIX / "usr/share/dbconfig-common/data/glewlwyd/install/sqlite3").read_text())
    (FOLDER / "provider.conf").write_text(f"""
        port={PROVIDER_PORT}
        bind_address="127.0.0.1"
        external_url="{URL}"
        api_prefix="provider"
        login_url="login.html"
        log_mode="console"
        log_level="DEBUG"
        cookie_secure=0
        admin_scope="g_admin"
        profile_scope="g_profile"
        hash_algorithm="SHA512"
        user_module_path="{modules}/user"
        user_middleware_module_path="{FOLDER}/none"
        client_module_path="{modules}/client"
        user_auth_scheme_module_path="{modules}/scheme"
        plugin_module_path="{modules}/plugin"
        database={{ type="sqlite3"; path="{database}"; }};
    """)
    (FOLDER / "none").mkdir()
    spawn("provider", "stdbuf", "-oL", PREFIX / "usr/bin/glewlwyd", "--config-file", FOLDER / "provider.conf")


def start_keystones() -> None:
    brief = conf.write("keystone-brief", {"token": {"expiration": BRIEF_SECONDS}})
    for path, port in KEYSTONES.items():
        name = f"keystone-{path}"
        files = [conf.ETC / "keystone.conf", *([brief] if path == "brief" else [])]
        # Over the uwsgi protocol, Apache's claims and the client's certificate reach the WSGI environment.
        spawn(name, "uwsgi-core", "--plugin", "python3", "--socket", f"127.0.0.1:{port}", "--virtualenv", RELEASE.prefix,
              "--buffer-size", 65535, "--need-app", "--enable-threads", "--add-header", "Connection: close",
              "--pyargv", " ".join(f"--config-file {file}" for file in files),
              "--eval", "from keystone.server import wsgi; application = wsgi.initialize_public_application()")


def start_apache() -> None:
    lines = [f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so" for name in MODULES]
    if os.getuid() == 0:
        lines += ["User nobody", "Group nogroup"]
    lines += [f"ProxyPass /{path} uwsgi://127.0.0.1:{port}/ retry=0" for path, port in KEYSTONES.items()]
    (FOLDER / "apache.conf").write_text("\n".join(lines) + f"""
        ServerName 127.0.0.1
        Listen 127.0.0.1:{APACHE_PORT}
        PidFile {FOLDER}/apache.pid
        DefaultRuntimeDir {FOLDER}
        Mutex pthread
        ErrorLog /dev/stderr
        StartServers 1
        SSLEngine on
        SSLCertificateFile {TLS}/server.pem
        SSLCertificateKeyFile {TLS}/server.key
        SSLCACertificateFile {TLS}/issuer.pem
        SSLVerifyClient optional
        SSLOptions +ExportCertData
        ProxyPass /provider http://127.0.0.1:{PROVIDER_PORT}/provider retry=0
        OIDCCryptoPassphrase lab
        OIDCCacheType file
        OIDCCacheDir {FOLDER}/cache
        OIDCClaimPrefix OIDC-
        OIDCPassClaimsAs environment
        OIDCOAuthVerifyCertFiles {provider.key_id()}#{FOLDER}/signing.pem
        <LocationMatch /v3/OS-FEDERATION/identity_providers/[^/]+/protocols/openid/auth>
            AuthType oauth20
            Require valid-user
        </LocationMatch>
    """)
    (FOLDER / "cache").mkdir()
    (FOLDER / "cache").chmod(0o777)
    spawn("apache", "apache2", "-f", FOLDER / "apache.conf", "-DFOREGROUND")


def start() -> None:
    """Does nothing if they run already. `lab down` ends them."""
    if not (STATE / "READY").exists():
        sys.exit("the lab is not running")
    if RELEASE.python:
        sys.exit(f"Debian's uWSGI cannot run the Keystone of {RELEASE.name}")
    with (DATA / "logins.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (FOLDER / "READY").exists():
            return
        if FOLDER.exists():
            sys.exit("an earlier `lab logins start` failed; run `lab down` first")
        install()
        FOLDER.mkdir()
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=provider",
            "-keyout", FOLDER / "signing.key", "-out", FOLDER / "signing.pem")
        start_keystones()
        start_provider()
        wait_for(PROVIDER_PORT)
        provider.set_up()
        start_apache()
        keystone.set_up()
        wait_for(APACHE_PORT, *KEYSTONES.values())
        (FOLDER / "READY").touch()
