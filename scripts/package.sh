#!/usr/bin/env bash
# Builds a tarball and a Debian package of hopt, with its documentation, examples and completions.
#
#   scripts/package.sh [DIRECTORY]
#
# With HOPT set to a built program, it packs that one. COMPRESSION is gzip's level.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
out=${1:-$target/package}
level=${COMPRESSION:-6}

if [[ -z ${HOPT-} ]]; then
  "$root/scripts/setup.sh" >&2
  (cd "$root" && PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH cargo build --release --locked)
  HOPT=$target/release/hopt
fi
version=$("$HOPT" --version | cut -d ' ' -f 2)
name=hopt-$version-$(uname -m)-linux
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"

prefix=$stage/usr
mkdir -p "$out" "$prefix"/{bin,share/{doc/hopt,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}}
strip -o "$prefix/bin/hopt" "$HOPT"
for program in hopt hopt-opt hopt-run; do
  [[ $program == hopt ]] || ln -s hopt "$prefix/bin/$program"
  "$HOPT" completions bash "$program" >"$prefix/share/bash-completion/completions/$program"
  "$HOPT" completions zsh "$program" >"$prefix/share/zsh/vendor-completions/_$program"
  "$HOPT" completions fish "$program" >"$prefix/share/fish/vendor_completions.d/$program.fish"
done
cp -r "$root"/{README.md,CONTRIBUTING.md,docs,examples} "$prefix/share/doc/hopt"
tar --create --directory "$stage" --owner 0 --group 0 --sort name --transform "s,^usr,$name,S" usr |
  gzip "-$level" --no-name >"$out/$name.tar.gz"

glibc=$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)
mkdir "$stage/DEBIAN"
cat >"$stage/DEBIAN/control" <<END
Package: hopt
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The hopt project
Installed-Size: $(du -sk "$prefix" | cut -f 1)
Depends: libc6 (>= $glibc), libgcc-s1, libstdc++6, libzstd1, zlib1g
Recommends: gcc, libc6-dev, libomp5
Section: devel
Priority: optional
Description: compiles dense operators to library-speed code through MLIR
END
dpkg-deb --root-owner-group -Zgzip "-z$level" --build "$stage" "$out/hopt_${version}_$(dpkg --print-architecture).deb" >/dev/null
ls "$out"/hopt[-_]"$version"*
