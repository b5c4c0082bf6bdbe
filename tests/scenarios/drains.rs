//! What a drain may not destroy, and what it must not wait for.
