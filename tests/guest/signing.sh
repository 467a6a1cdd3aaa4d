#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A kernel that enforces signatures, which it does until the next boot. Needs the debug kernel.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

trusted=/lib/modules/$(</proc/sys/kernel/osrelease)/build/certs/signing_key
sign() { locktune build --sign-key "$1" --sign-cert "$2" >/dev/null; }
write_plan plan.toml '' rename_lock
echo Y >/sys/module/module/parameters/sig_enforce

refused "only signed modules*--sign-key" apply plan.toml
refused "cannot sign with the key missing.pem" sign missing.pem "$trusted.x509"
sign "$fixtures"/stranger.pem{,}
refused "its key is not enrolled" apply plan.toml
assert_stock
sign "$trusted".{pem,x509}
apply plan.toml
revert
ok "an unsigned module and a stranger's are refused, and one with the trusted key loads"
