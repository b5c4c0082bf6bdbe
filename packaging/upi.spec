# Packs a finished tree. linux.sh defines the tree, the version and the summary.
%global __os_install_post %{nil}
%global _build_id_links none
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1
# RHEL 7 cannot read zstd, and in FIPS mode rpm refuses MD5.
%global _binary_payload w6.gzdio
%global _binary_filedigest_algorithm 8
# The examples among the docs need nothing installed.
%global __requires_exclude_from ^/usr/share/

Name: upi
Version: %{upi_version}
Release: 1
Summary: %{upi_summary}
License: Apache-2.0
Requires: ca-certificates

%description
%{upi_summary}.

%install
cp -R "%{tree}/usr" "%{buildroot}"

%files
/usr/bin/upi
/usr/share/bash-completion/completions/upi
/usr/share/fish/vendor_completions.d/upi.fish
/usr/share/zsh/site-functions/_upi
%doc /usr/share/doc/upi
%doc /usr/share/man/man1/*
