//! Removals while a service that a cluster can do without is down, closed or turned off.
