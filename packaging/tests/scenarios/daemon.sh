# shellcheck shell=bash
state() { inside systemctl is-enabled tally.service || true; }
facts() { inside stat -c '%a %U:%G' "$1"; }

use_repository old
install tally | tee "$TMPDIR/log"
grep 'tally: install done' "$TMPDIR/log"
same "$(state)" enabled
same "$(facts /var/lib/tally) $(facts /run/tally)" '755 tally:tally 755 tally:tally'
same "$(facts "/usr/libexec/tally/it's 100%")" '2750 root:tally'
inside getcap "/usr/libexec/tally/it's 100%" | grep cap_net_raw=p

: An upgrade keeps what the administrator chose, and changes the mode of a folder that exists
inside systemctl disable tally.service
echo 7 >"$ROOT/var/lib/tally/seconds"
use_repository new
upgrade | tee "$TMPDIR/log"
grep 'tally: upgrade done' "$TMPDIR/log"
same "$(state) $(facts /var/lib/tally) $(cat "$ROOT/var/lib/tally/seconds")" 'disabled 750 tally:tally 7'

inside systemctl enable tally.service
if [ "$MANAGER" = dnf ]; then remove tally; else apt-get purge tally; fi
same "$(find "$ROOT"/{etc,usr,var/lib} -name '*tally*' ! -path '*/apt/*' ! -name '*.repo' ! -name 'pam_*' ! -name 'faillock*')" ''
