//! Faults of the network that Neutron or the nodes would otherwise show only after the first write.
