# shellcheck shell=bash disable=SC2154 # scripts/release sets the variables.
# The .deb, the .rpm and the container image of one binary.

# That of RHEL 7, and the oldest that Rust supports.
glibc=2.17

make_linux_packages() {
  local debian_arch=amd64 newest
  [ "$arch" = x86_64 ] || debian_arch=arm64
  newest=$(readelf --version-info "$binary" | grep -oP 'GLIBC_\K[\d.]+' | sort -V | tail -1)
  if dpkg --compare-versions "$newest" gt $glibc; then echo "$binary needs glibc $newest" && return 1; fi

  local summary tree=$scratch/tree-$arch
  summary=$(sed -n 's/^description = "\(.*\)"/\1/p' "$root/Cargo.toml")
  # Both formats sort 1.0.0~rc1 before 1.0.0.
  local package_version=${version//-/\~}
  install -D "$binary" "$tree/usr/bin/upi"
  cp -R "$share" "$tree/usr"
  gzip -9n "$tree"/usr/share/man/man1/*
  make_rpm
  make_deb
  make_image
}

make_rpm() {
  rpmbuild --quiet -bb --target "$arch-linux" --define "_topdir $scratch/rpm" --define "tree $tree" \
    --define "upi_version $package_version" --define "upi_summary $summary" "$root/packaging/upi.spec"
  mv "$scratch/rpm/RPMS/$arch"/*.rpm "$made/$name.rpm"
}

make_deb() {
  mv "$tree"/usr/share/zsh/{site-functions,vendor-completions}
  cp "$root/LICENSE" "$tree/usr/share/doc/upi/copyright"
  mkdir "$tree/DEBIAN"
  cat >"$tree/DEBIAN/control" <<CONTROL
Package: upi
Version: $package_version
Architecture: $debian_arch
Maintainer: The upi project
Section: admin
Priority: optional
Installed-Size: $(du -sk --apparent-size "$tree/usr" | cut -f1)
Depends: libc6 (>= $glibc)
Recommends: ca-certificates
Suggests: openssh-client
Description: $summary
CONTROL
  dpkg-deb --root-owner-group -Zgzip --build "$tree" "$made/$name.deb" >/dev/null
}

# Unpacks Debian's packages for $debian_arch into a folder. apt gets lists of its own, so the machine's stay as they are.
# usage: unpack_debian FOLDER PACKAGE...
unpack_debian() (
  mkdir -p "$scratch/apt-$arch/lists/partial" "$1/var/lib/dpkg/status.d"
  cd "$scratch/apt-$arch" || exit
  apt=(apt-get -qq -o "APT::Architecture=$debian_arch" -o "APT::Architectures=$debian_arch" -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State::Lists=$PWD/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$PWD")
  "${apt[@]}" update
  "${apt[@]}" download "${@:2}"
  for package in "${@:2}"; do
    dpkg-deb --extract "$package"_*.deb "$1"
    # Where scanners look for the packages of an image that has no dpkg.
    dpkg-deb --field "$package"_*.deb >"$1/var/lib/dpkg/status.d/$package"
  done
)

# An OCI archive that holds upi, glibc and the CA roots.
make_image() {
  local files=$scratch/files-$arch layout=$scratch/image-$arch created
  unpack_debian "$files" libc6 ca-certificates
  cat "$files"/usr/share/ca-certificates/mozilla/*.crt >"$files/etc/ssl/certs/ca-certificates.crt"
  rm -r "$files"/usr/{lib/*/gconv,sbin,share/{ca-certificates,lintian,man}}
  find "$files/usr/share/doc" -mindepth 2 -maxdepth 2 ! -name copyright -exec rm -r {} +
  install -D "$binary" "$files/usr/local/bin/upi"
  install -D -m 644 -t "$files/usr/share/doc/upi" "$share"/doc/upi/{LICENSE,third-party-licences.txt.gz}
  printf 'ID=debian\nVERSION_ID="%s"\n' "$(cut -d. -f1 /etc/debian_version)" >"$files/etc/os-release"
  echo 'hosts: files dns' >"$files/etc/nsswitch.conf"
  echo 'root:x:0:0:root:/root:/sbin/nologin' >"$files/etc/passwd"
  mkdir "$files"/{cluster,root}
  mkdir -m 1777 "$files/tmp"
  pack -C "$files" . >"$files.tar"

  created=$(date -u -d "@$SOURCE_DATE_EPOCH" +%FT%TZ)
  umoci init --layout "$layout"
  umoci new --image "$layout:$version"
  umoci raw add-layer --image "$layout:$version" --history.created "$created" "$files.tar"
  umoci config --image "$layout:$version" --no-history --created "$created" --os linux --architecture "$debian_arch" \
    --config.entrypoint /usr/local/bin/upi --config.workingdir /cluster --config.env PATH=/usr/local/bin \
    --config.label org.opencontainers.image.title=upi --config.label "org.opencontainers.image.version=$version" \
    --config.label "org.opencontainers.image.description=$summary"
  umoci gc --layout "$layout"
  pack --mode=go=rX -C "$layout" blobs index.json oci-layout >"$made/$name.oci.tar"
}
