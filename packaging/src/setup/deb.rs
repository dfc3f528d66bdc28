//! A DEB's maintainer scripts. Units are enabled and started through Debian's helpers, which respect the
//! administrator's choices and policy-rc.d.

use super::{IS_RUNNING, SHELL, Script, Setup, Unit, when};
use crate::manifest::{Moment, Upgrade};
use crate::shell::quote;
use crate::stage::Entries;
use crate::target::Format;

pub const START: &str = "#!/bin/sh\nset -e\n";
/// Those that begin with `abort` follow a failed upgrade or removal.
const IS_SETUP: &str = "[ \"$1\" = configure ] || [ \"${1#abort-}\" != \"$1\" ]";
const INSTALL_OR_UPGRADE: &str = "if [ -n \"${2-}\" ]; then ACTION=upgrade; else ACTION=install; fi";
const IS_REMOVAL: &str = "[ \"$1\" = remove ]";
const IS_PURGE: &str = "[ \"$1\" = purge ]";

/// A path that leads through a link is left alone: a daemon may have put that there.
pub const ATTRIBUTES_START: &str = r#"own() {
    [ -e "$3" ] && [ "$(readlink -f "$3")" = "$3" ] && ! dpkg-statoverride --list "$3" >/dev/null || return 0
    [ "$2" != - ] || set -- "$1" "$(stat -c %04a "$3")" "$3"
    chown -h "$1" "$3"
    chmod "0$2" "$3"
}
cap() { setcap "$1" "$2" || echo "Warning: $2 could not get its capabilities" >&2; }
if [ "$1" = configure ]; then
"#;

/// Sets what dpkg does not: capabilities, and the owner and mode of a folder that exists.
pub fn attributes(entries: &Entries) -> String {
    let mut lines = String::new();
    for (path, entry) in entries.iter().filter(|(_, entry)| !entry.is_ghost()) {
        let path = || format!("'{}'", path.replace('\'', r"'\''"));
        if entry.user.is_some() || entry.group.is_some() || (entry.is_folder() && entry.mode != 0o755) {
            let mode = if entry.is_config() { "-".to_owned() } else { format!("{:04o}", entry.mode) };
            lines += &format!("    own {} {mode} {}\n", entry.owners().join(":"), path());
        }
        if let Some(caps) = &entry.caps {
            lines += &format!("    cap '{caps}' {}\n", path());
        }
    }
    if lines.is_empty() { lines } else { format!("{ATTRIBUTES_START}{lines}fi\n") }
}

impl Setup<'_> {
    pub(super) fn deb_scripts(&self, attributes: &str) -> Vec<Script> {
        let (changes, is_unpacking) = (self.deb_upgrades(), "[ \"$1\" = install ] || [ \"$1\" = upgrade ]");
        let stop =
            self.line("deb-systemd-invoke stop", false, |_| true) + &self.for_each_user("stop", |_| true);
        let texts = [
            changes.clone()
                + &when(is_unpacking, self.accounts.script())
                + &self.custom(Moment::PreInstall, is_unpacking, INSTALL_OR_UPGRADE),
            format!("{attributes}{changes}")
                + &when(IS_SETUP, self.create_tmpfiles())
                + &self.custom(Moment::PostInstall, "[ \"$1\" = configure ]", INSTALL_OR_UPGRADE)
                + &when(IS_SETUP, self.deb_enable() + &self.deb_start()),
            changes.clone()
                + &when(&format!("{IS_REMOVAL} && {IS_RUNNING}"), stop)
                + &self.custom(Moment::PreRemove, IS_REMOVAL, "ACTION=remove"),
            changes
                + &when(&format!("{IS_REMOVAL} && {IS_RUNNING}"), self.deb_reload())
                + &when(IS_PURGE, self.deb_purge())
                + &self.custom(Moment::PostRemove, IS_REMOVAL, "ACTION=remove")
                + &self.guarded(&self.purge, IS_PURGE, "ACTION=purge"),
        ];
        let scripts = Moment::ALL.into_iter().zip(texts).filter(|(_, text)| !text.is_empty());
        scripts
            .map(|(moment, text)| Script { name: moment.name(Format::Deb), interpreter: SHELL, text })
            .collect()
    }

    fn deb_upgrades(&self) -> String {
        let line = |upgrade: &Upgrade| {
            let words = match upgrade {
                Upgrade::RemovedConfig(path) => format!("rm_conffile {}", self.path(path)),
                Upgrade::MovedConfig { from, to } => {
                    format!("mv_conffile {} {}", self.path(from), self.path(to))
                }
                Upgrade::FolderToLink { path, target } => {
                    format!("dir_to_symlink {} {}", self.path(path), self.path(target))
                }
                Upgrade::LinkToFolder { path, target } => {
                    format!("symlink_to_dir {} {}", self.path(path), self.path(target))
                }
            };
            format!("dpkg-maintscript-helper {words} -- \"$@\"\n")
        };
        self.outline.table.upgrades.iter().map(line).collect()
    }

    fn helper(unit: &Unit, verb: &str) -> String {
        format!(
            "deb-systemd-helper{} {verb} {}",
            if unit.is_for_users { " --user" } else { "" },
            quote(&unit.name)
        )
    }

    /// `was-enabled` holds for a new unit, and for one that the administrator has not disabled.
    fn deb_enable(&self) -> String {
        let enable = |unit: &Unit| {
            let mut test = Self::helper(unit, "--quiet was-enabled");
            if unit.options.enable == Some(false) {
                test = format!("{} && {test}", Self::helper(unit, "debian-installed"));
            }
            let [enable, update] = ["enable", "update-state"].map(|verb| Self::helper(unit, verb));
            when(&test, format!("{enable} >/dev/null || :\n")) + &format!("{update} >/dev/null || :\n")
        };
        self.units.iter().filter(|unit| !unit.is_template()).map(enable).collect()
    }

    fn deb_reload(&self) -> String {
        self.units(false, |_| true)
            .next()
            .map(|_| "systemctl --system daemon-reload || :\n".to_owned())
            .unwrap_or_default()
    }

    /// The helper starts no unit that is disabled or has no `[Install]`, and restarts such a one only if it runs.
    fn deb_start(&self) -> String {
        let starts = |unit: &Unit| !unit.is_template() && unit.options.start != Some(false);
        let restarts = |unit: &Unit| unit.options.restart != Some(false);
        let upgrade = self.line("deb-systemd-invoke restart", false, |it| starts(it) && restarts(it))
            + &self.line("deb-systemd-invoke try-restart", false, |it| !starts(it) && restarts(it))
            + &self.line("deb-systemd-invoke start", false, |it| starts(it) && !restarts(it))
            + &self.for_each_user("try-restart", restarts);
        let install = self.line("deb-systemd-invoke start", false, starts);
        when(
            IS_RUNNING,
            self.deb_reload() + &when("[ -n \"${2-}\" ]", upgrade) + &when("[ -z \"${2-}\" ]", install),
        )
    }

    fn deb_purge(&self) -> String {
        // A unit that is still there has gone to another package.
        let units = self.units.iter().filter(|unit| !unit.is_template()).map(|unit| {
            let path = quote(&format!(
                "/lib/systemd/{}/{}",
                if unit.is_for_users { "user" } else { "system" },
                unit.name
            ));
            format!("[ -e /usr{path} ] || [ -e {path} ] || {} >/dev/null || :\n", Self::helper(unit, "purge"))
        });
        let ghosts = self.ghosts.iter().rev().map(|(path, is_folder)| {
            format!("{} {} 2>/dev/null || :\n", if *is_folder { "rmdir" } else { "rm -f" }, quote(path))
        });
        when("command -v deb-systemd-helper >/dev/null", units.collect()) + &ghosts.collect::<String>()
    }
}
