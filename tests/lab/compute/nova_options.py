"""Asks the lab's Nova about its options. Runs in the lab's virtual environment.

secret                      the options marked secret, by section, under their old names too
read DIR SECTION OPTION     the value that Nova reads from the files in DIR
"""

import json
import sys
from collections import defaultdict
from importlib.metadata import entry_points

import nova.conf
from keystoneauth1 import loading

# Nova's own options, and those of the libraries that it reads from nova.conf.
NAMESPACES = ("nova.", "oslo.", "castellan.config", "keystonemiddleware.", "osprofiler", "os_brick", "os_vif")


def secret_options() -> dict[str, list[str]]:
    listed = [
        (getattr(group, "name", group) or "DEFAULT", option)
        for entry in entry_points(group="oslo.config.opts") if entry.name.startswith(NAMESPACES)
        for group, options in entry.load()() for option in options
    ]
    for plugin in loading.get_available_plugin_names():
        listed += [("service_user", option) for option in loading.get_auth_plugin_conf_options(plugin)]
    found = defaultdict(set)
    for section, option in listed:
        if option.secret:
            found[section].add(option.dest)
            for old in option.deprecated_opts:
                found[old.group or section].add((old.name or option.dest).replace("-", "_"))
    return {section: sorted(names) for section, names in found.items()}


def read(folder: str, section: str, option: str) -> object:
    nova.conf.CONF(["--config-dir", folder], default_config_files=[])
    return nova.conf.CONF[section][option]


if __name__ == "__main__":
    print(json.dumps({"secret": secret_options, "read": read}[sys.argv[1]](*sys.argv[2:])))
