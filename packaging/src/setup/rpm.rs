//! An RPM's scriptlets. Units are preset and not started, as Fedora and SUSE have it.

use super::{IS_RUNNING, LUA, SHELL, Script, Setup, Unit, when};
use crate::manifest::{Moment, Upgrade};
use crate::shell::{quote, words};
use crate::target::Format;

const LUA_LDCONFIG: &str = r#"if posix.access("/sbin/ldconfig", "x") and posix.access("/etc", "w") then os.execute("/sbin/ldconfig") end"#;
const LDCONFIG: &str = "[ ! -x /sbin/ldconfig ] || /sbin/ldconfig || :\n";
/// `$1` counts the versions that will be installed.
const INSTALL_OR_UPGRADE: &str = "if [ \"$1\" -gt 1 ]; then ACTION=upgrade; else ACTION=install; fi";
const IS_REMOVAL: &str = "[ \"$1\" -eq 0 ]";
const HAS_SYSTEMD: &str = "command -v systemctl >/dev/null";

impl Setup<'_> {
    pub(super) fn rpm_scripts(&self) -> Vec<Script> {
        let texts = [
            self.accounts.script()
                + &self.remember_units()
                + &self.remember_edits()
                + &self.custom(Moment::PreInstall, "", INSTALL_OR_UPGRADE),
            self.create_tmpfiles()
                + &self.custom(Moment::PostInstall, "", INSTALL_OR_UPGRADE)
                + &self.rpm_enable(),
            self.rpm_stop() + &self.custom(Moment::PreRemove, IS_REMOVAL, "ACTION=remove"),
            self.rpm_restart() + &self.custom(Moment::PostRemove, IS_REMOVAL, "ACTION=remove"),
            self.finish_upgrades() + &self.restore_units() + &self.custom(Moment::PostTransaction, "", ""),
        ];
        let mut scripts = Vec::from_iter(self.clear_the_way());
        for (moment, text) in Moment::ALL.into_iter().zip(texts) {
            let runs_ldconfig =
                self.runs_ldconfig && matches!(moment, Moment::PostInstall | Moment::PostRemove);
            let (interpreter, text) = match (text.is_empty(), runs_ldconfig) {
                (true, false) => continue,
                (true, true) => (LUA, LUA_LDCONFIG.to_owned()),
                _ => (
                    SHELL,
                    format!("set -e\n{}{}", if runs_ldconfig { LDCONFIG } else { "" }, text.trim_end()),
                ),
            };
            scripts.push(Script { name: moment.name(Format::Rpm), interpreter, text });
        }
        scripts
    }

    fn rpm_enable(&self) -> String {
        let mut enable = String::new();
        for (for_users, systemctl) in
            [(false, "systemctl --no-reload"), (true, "systemctl --no-reload --global")]
        {
            for (verb, option) in [("preset", None), ("enable", Some(true))] {
                let wanted = |it: &Unit| !it.is_template() && it.options.enable == option;
                enable += &self.line(&format!("{systemctl} {verb}"), for_users, wanted);
            }
        }
        let start =
            self.line("systemctl start", false, |it| !it.is_template() && it.options.start == Some(true));
        when(&format!("[ \"$1\" -eq 1 ] && {HAS_SYSTEMD}"), enable)
            + &when(IS_RUNNING, self.reload() + &when("[ \"$1\" -eq 1 ]", start))
    }

    fn reload(&self) -> String {
        self.units(false, |_| true)
            .next()
            .map(|_| "systemctl daemon-reload || :\n".to_owned())
            .unwrap_or_default()
    }

    fn rpm_stop(&self) -> String {
        let mut disable = String::new();
        for (for_users, option) in [(false, ""), (true, " --global")] {
            let names = words(self.units(for_users, |_| true).map(|unit| &unit.name));
            if !names.is_empty() {
                disable += &format!("systemctl --no-reload{option} disable {names} >/dev/null 2>&1 || :\n");
            }
        }
        let stop = self.line("systemctl stop", false, |_| true) + &self.for_each_user("stop", |_| true);
        when(&format!("{IS_REMOVAL} && {HAS_SYSTEMD}"), when(IS_RUNNING, stop) + &disable)
    }

    fn rpm_restart(&self) -> String {
        let wanted = |unit: &Unit| unit.options.restart != Some(false);
        let restart =
            self.line("systemctl try-restart", false, wanted) + &self.for_each_user("try-restart", wanted);
        when(IS_RUNNING, self.reload() + &when("[ \"$1\" -ge 1 ]", restart))
    }

    /// The units that an older package of another name may have had. Its removal stops and disables them.
    fn inherited_units(&self) -> String {
        let table = self.outline.table;
        let inherits =
            !(table.renamed_from.is_empty() && table.obsoletes.is_empty() && table.split_from.is_none());
        words(self.units(false, |unit| inherits && !unit.is_template()).map(|unit| &unit.name))
    }

    fn state_file(&self, what: &str) -> String {
        format!("/run/{}.rpm-{what}", self.outline.name)
    }

    fn remember_units(&self) -> String {
        let (units, file) = (self.inherited_units(), self.state_file("units"));
        if units.is_empty() {
            return units;
        }
        let body = format!(
            "for unit in {units}; do\n    \
             case $(systemctl is-enabled \"$unit\" 2>/dev/null) in\n    \
             enabled) echo \"enable $unit\" ;;\n    disabled) echo \"disable $unit\" ;;\n    esac\n    \
             if {IS_RUNNING} && systemctl --quiet is-active \"$unit\"; then echo \"start $unit\"; fi\n\
             done >{file}\n"
        );
        when(&format!("[ -d /run ] && {HAS_SYSTEMD}"), body)
    }

    fn restore_units(&self) -> String {
        let file = self.state_file("units");
        let body = format!(
            "while read -r verb unit; do systemctl --quiet \"$verb\" \"$unit\" || :; done <{file}\nrm {file}\n"
        );
        if self.inherited_units().is_empty() { String::new() } else { when(&format!("[ -f {file} ]"), body) }
    }

    /// rpm saves an edited file when the old package goes. One that was there before is not from this upgrade.
    fn remember_edits(&self) -> String {
        let moves = self.outline.table.upgrades.iter().filter_map(|it| match it {
            Upgrade::MovedConfig { from, .. } => Some(self.path(from)),
            _ => None,
        });
        let file = self.state_file("moves");
        moves.map(|from| format!("[ ! -f {from} ] || printf '%s\\n' {from} >>{file}\n")).collect()
    }

    fn finish_upgrades(&self) -> String {
        let file = self.state_file("moves");
        let steps = self.outline.table.upgrades.iter().map(|upgrade| match upgrade {
            Upgrade::MovedConfig { from, to } => {
                let (from, to) = (self.path(from), self.path(to));
                let test = format!("grep -qsxF -- {from} {file} && [ -f {from}.rpmsave ]");
                when(&test, format!("mv -f {to} {to}.rpmnew\nmv {from}.rpmsave {to}\n"))
            }
            // What the link's folder does not have as well may be the administrator's, and stays.
            Upgrade::FolderToLink { path, .. } => {
                let path = self.path(path);
                let is_copy = quote("[ \"$(cksum <\"$1\")\" = \"$(cksum <\"$2/$1\")\" ]");
                let body = format!(
                    "(cd {path}.rpmmoved && find . -type f -exec sh -c {is_copy} sh {{}} {path} \\; -delete) 2>/dev/null || :\n\
                     find {path}.rpmmoved -type d -empty -delete || :\n"
                );
                when(&format!("[ -d {path}.rpmmoved ]"), body)
            }
            Upgrade::RemovedConfig(_) | Upgrade::LinkToFolder { .. } => String::new(),
        });
        let end = if self.remember_edits().is_empty() { String::new() } else { format!("rm -f {file}\n") };
        steps.collect::<String>() + &end
    }

    /// rpm replaces neither a folder by a link nor the reverse, and only Lua runs early enough to.
    fn clear_the_way(&self) -> Option<Script> {
        let steps = self.outline.table.upgrades.iter().filter_map(|upgrade| {
            let (path, kind, action) = match upgrade {
                Upgrade::FolderToLink { path, .. } => (
                    path,
                    "directory",
                    "local moved, count = path .. \".rpmmoved\", 0\n    \
                     while posix.stat(moved) do count = count + 1; moved = path .. \".rpmmoved.\" .. count end\n    \
                     assert(os.rename(path, moved))",
                ),
                Upgrade::LinkToFolder { path, .. } => (path, "link", "assert(os.remove(path))"),
                _ => return None,
            };
            // Lua reads a JSON string, if it has no control characters.
            let path = serde_json::Value::from(self.plan.layout.expand(path));
            Some(format!("path = {path}\nif (posix.stat(path) or {{}}).type == \"{kind}\" then\n    {action}\nend"))
        });
        let text = steps.collect::<Vec<_>>().join("\n");
        (!text.is_empty()).then(|| Script {
            name: "pretrans",
            interpreter: LUA,
            text: format!("local path\n{text}"),
        })
    }
}
