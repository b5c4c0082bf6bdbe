"""One cluster's project and install folder."""
