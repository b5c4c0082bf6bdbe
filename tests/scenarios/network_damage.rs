//! Hand-made damage to the way out, in any combination, and edits of the keys that describe it.
