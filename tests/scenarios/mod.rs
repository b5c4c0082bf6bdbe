//! What users do with `upi`, one topic a file.

mod fidelity;
