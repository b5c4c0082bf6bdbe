"""What `lab up --ovn` adds to the cloud's start and stop."""


def neutron_settings() -> dict[str, dict[str, object]]:
    raise NotImplementedError


def start_before_neutron() -> None:
    raise NotImplementedError


def start_after_neutron() -> None:
    raise NotImplementedError


def stop() -> None:
    raise NotImplementedError
