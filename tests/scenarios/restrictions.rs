//! What the inventory closes stays closed, and what the nodes need stays open.
