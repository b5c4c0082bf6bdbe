//! One file for each command: its arguments and its wiring.
