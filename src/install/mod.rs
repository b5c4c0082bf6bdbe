//! The installer's files.
