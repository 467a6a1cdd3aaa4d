# SPDX-License-Identifier: MIT
# scripts/package defines the macros, and gives this the files that it has laid out for both packages.
%global _build_id_links none
%global __os_install_post %{nil}
# RHEL 8 can read this compression.
%global _binary_payload w6.xzdio

Name: locktune
Version: %{locktune_version}
Release: 1
Summary: Measure a many-core server and tune its locks, reversibly
License: MIT AND GPL-2.0-only
Packager: %{maintainer}
ExclusiveArch: x86_64
Recommends: dkms, gcc, kernel-devel, libpfm, make

%description
locktune probes a machine and a workload, picks a policy for each contended
lock, and gives it to the running kernel or to an unmodified program.
Installing it changes no lock, and removing it undoes whatever it applied.

%install
cp -a %{staged}/usr %{buildroot}/
install -Dm644 %{staged}/lib/systemd/system/locktune.service -t %{buildroot}/usr/lib/systemd/system
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

%posttrans
if command -v dkms >/dev/null; then
	dkms install locktune/%{modules} ||
		echo "locktune: DKMS built no modules, so apply will try to on first use" >&2
fi
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true

%preun
# If this fails the package stays, and with it the means to try again. An upgrade keeps the plan.
if [ "$1" = 0 ]; then
	locktune revert || exit
fi
if command -v dkms >/dev/null && [ -d /var/lib/dkms/locktune/%{modules} ]; then
	dkms remove locktune/%{modules} --all
fi

%postun
if [ "$1" = 0 ]; then
	rm -rf /var/cache/locktune /var/lib/locktune
	[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
fi

%files
/usr/bin/locktune
/usr/lib/systemd/system/locktune.service
/usr/share/bash-completion/completions/locktune
/usr/share/fish/vendor_completions.d/locktune.fish
/usr/share/zsh/site-functions/_locktune
/usr/src/locktune-%{modules}
%doc /usr/share/doc/locktune
%doc /usr/share/man/man?/locktune*
