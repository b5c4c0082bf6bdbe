//! What users do with `upi`, one topic a file.

mod access;
mod building;
mod compute;
mod edits;
mod inputs;
mod nodes;
mod packets;
mod removal;
mod runs;
