#!/bin/sh
# Packages one release's programs, and lays out its repositories as Kubernetes' own are.
# Usage, from this folder and with GNUPGHOME set: publish.sh FOLDER VERSION KUBEADM KUBELET KUBECTL
set -eu
version=$2
minor="$1/core:/stable:/v${version%.*}"
expired="$1/expired/core:/stable:/v${version%.*}/deb"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$minor/deb/amd64" "$minor/rpm" "$expired"

if ! gpg --list-keys current@refit.test >/dev/null 2>&1; then
	gpg --batch --passphrase '' --quick-generate-key current@refit.test rsa2048 sign never
	# As with Kubernetes' own key, the expiry is moved, and a host's earlier copy of the key still has the old date.
	gpg --batch --faked-system-time 20240101T000000! --passphrase '' --quick-generate-key extended@refit.test rsa2048 sign 1y
	gpg --armor --export extended@refit.test >"$1/expired.asc"
	gpg --batch --quick-set-expire "$(gpg --with-colons --list-keys extended@refit.test | awk -F: '/^fpr/ {print $10}')" never
fi

install -D "$3" "$work/kubeadm/usr/bin/kubeadm"
install -D "$4" "$work/kubelet/usr/bin/kubelet"
install -D "$5" "$work/kubectl/usr/bin/kubectl"
install -D -m 644 10-kubeadm.conf "$work/kubeadm/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
install -D -m 644 kubelet.service "$work/kubelet/usr/lib/systemd/system/kubelet.service"
install -D -m 644 kubelet.env "$work/kubelet/etc/default/kubelet"

# Neither kind of package is compressed, which spares an emulated host.
for name in kubeadm kubelet kubectl; do
	root=$work/$name
	cat >"$work/spec" <<END
Name: $name
Version: $version
Release: 150500.1.1
Summary: $name
License: Apache-2.0
AutoReqProv: no
%description
$name
%install
cp -a $root/. %{buildroot}
%files
$(cd "$root" && find . -type f | sed -e 's/^\.//' -e 's,^/etc,%config(noreplace) &,')
END
	rpmbuild --quiet -bb --define "_topdir $work/rpm" --define "_dbpath $work/db" --define "_rpmdir $minor/rpm" \
		--define '_binary_payload w0.gzdio' --define '__os_install_post %nil' --define '_build_id_links none' "$work/spec"

	mkdir "$root/DEBIAN"
	printf 'Package: %s\nVersion: %s-1.1\nArchitecture: amd64\nMaintainer: Refit lab\nDescription: %s\n' $name "$version" $name >"$root/DEBIAN/control"
	if [ $name = kubelet ]; then
		echo 'Depends: iptables, mount, util-linux, libc6' >>"$root/DEBIAN/control"
		echo /etc/default/kubelet >"$root/DEBIAN/conffiles"
	fi
	dpkg-deb --root-owner-group -Znone --build "$root" "$minor/deb/amd64"
done

cd "$minor/rpm"
rpmsign --define "_dbpath $work/db" --define '_gpg_name current@refit.test' --define "__gpg $(command -v gpg)" --addsign x86_64/*.rpm
createrepo_c --quiet .
gpg --batch --local-user current@refit.test --armor --detach-sign repodata/repomd.xml
gpg --armor --export current@refit.test >repodata/repomd.xml.key

cd "$minor/deb"
apt-ftparchive packages amd64 >Packages
gzip --keep Packages
apt-ftparchive release . >"$work/Release"
cp "$work/Release" Release
gpg --batch --local-user current@refit.test --clearsign --output InRelease Release
gpg --armor --export current@refit.test >Release.key

# The same packages, under the key whose earlier copy has expired.
cp --recursive --link amd64 Packages Packages.gz Release "$expired"
gpg --batch --local-user extended@refit.test --clearsign --output "$expired/InRelease" Release
gpg --armor --export extended@refit.test >"$expired/Release.key"
