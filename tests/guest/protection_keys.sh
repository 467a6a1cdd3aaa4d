#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# The preload library stops delegating when a program allocates a protection key.
set -euo pipefail
hazards=$PWD/target/preload-tests/hazards
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

TEST_POLICY=tclock locktune run --policy tclock -- "$hazards" protection_keys
ok "a protection key ends delegation"
