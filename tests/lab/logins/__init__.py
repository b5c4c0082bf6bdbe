"""Single sign-on and Keystone's other logins: an identity provider, and Keystone behind Apache."""
