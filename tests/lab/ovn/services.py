"""What `lab up --ovn` adds to the cloud's start and stop."""

from ovn import outside, switch


def neutron_settings() -> dict[str, dict[str, object]]:
    return {
        # Each worker has its own copy of OVN's database, and may write from a stale one.
        "DEFAULT": {"service_plugins": "ovn-router,trunk", "api_workers": 3},
        "ml2": {"mechanism_drivers": "ovn"},
        "ovn": {
            "ovn_nb_connection": switch.NORTH, "ovn_sb_connection": switch.SOUTH,
            "ovn_metadata_enabled": True,  # Gives each network its metadata port. No agent serves it.
            "dns_servers": "192.0.2.53",  # Otherwise this machine's own resolvers go into DHCP's answers.
        },
    }


def start_before_neutron() -> None:
    switch.start()


def start_after_neutron() -> None:
    outside.create()


def stop() -> None:
    """Nothing is left to do: the namespaces, with their devices and programs, end with the cloud's processes."""
