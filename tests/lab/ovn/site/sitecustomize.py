"""The OVN provider looks for the driver agent's sockets in /var/run, whatever Octavia's settings say."""

import os

from octavia_lib.api.drivers.driver_lib import DriverLibrary

DriverLibrary.__init__.__defaults__ = tuple(
    f"{os.environ['UPI_LAB_DIR']}/data/octavia/{name}.sock" for name in ("status", "stats", "get")
)
