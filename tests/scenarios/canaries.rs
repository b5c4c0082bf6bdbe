//! A search for planted secrets.
