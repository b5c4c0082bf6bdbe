//! Readers of the event stream, and everything else that is printed.
