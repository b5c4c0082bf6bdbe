//! The VIPs' ports: made first, told of every parent, and given their addresses back.
