#!/usr/bin/env bash
# Usage: check_clean.sh LOG
# Exit 0: the log has no error. 1: it has.
if grep -q ERROR "$1"; then
  exit 1
fi
