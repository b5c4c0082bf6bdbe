//! `check` and `plan` right after `init`, before the installer has run.
