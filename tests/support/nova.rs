//! A finished cluster on the fake, with an inventory that asks for Nova and all that `up nova` needs.
