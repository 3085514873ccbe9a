#!/usr/bin/env bash
# Usage: check_greeting.sh PORT WORD
# Exit 0: the page on that local port has the word. 1: it has not. 2: nothing was checked.
set -u

if [ $# -ne 2 ] || [ -z "$2" ]; then
  echo "refusing to run: an empty word would match any page" >&2
  exit 2
fi
if ! exec 3<>"/dev/tcp/127.0.0.1/$1"; then
  echo "nothing answers on port $1" >&2
  exit 2
fi
printf 'GET / HTTP/1.0\r\n\r\n' >&3
grep -qF -- "$2" <&3 || { echo "the page lacks '$2'" >&2; exit 1; }
