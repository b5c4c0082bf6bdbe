//! What stands in a teardown's way: others' things, clones, and deletions that the cloud refuses.
