//! Each writable field of each kind is edited on a running cluster: it is drift, or docs/drift.md leaves it to the user.
