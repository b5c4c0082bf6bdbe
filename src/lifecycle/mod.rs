//! The nodes' life after the install.
