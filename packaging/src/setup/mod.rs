//! What a package does to a system besides placing its files, and the scripts that do it.
//!
//! The writers and the exports both take their scripts from here.

pub mod accounts;
mod custom;
pub mod deb;
mod rpm;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use self::accounts::Accounts;
use self::custom::Custom;
use crate::diagnostic::unknown;
use crate::host;
use crate::manifest::{self, Condition, Moment, Relation, Service};
use crate::outline::{Kind, Outline};
use crate::package::Links;
use crate::pattern::split;
use crate::plan::Plan;
use crate::shell::{quote, words};
use crate::stage::{Content, Entries};
use crate::target::Format;

pub const SHELL: &str = "/bin/sh";
/// rpm's own interpreter, which works in a bare chroot.
pub const LUA: &str = "<lua>";
const UNIT_KINDS: [&str; 8] = ["socket", "service", "timer", "path", "mount", "automount", "swap", "target"];
/// The folders whose files get scripts, each also below `/usr`.
pub const FOLDERS: [(&str, Meaning); 6] = [
    ("/lib/systemd/system", Meaning::Unit),
    ("/etc/systemd/system", Meaning::Unit),
    ("/lib/systemd/user", Meaning::UserUnit),
    ("/etc/systemd/user", Meaning::UserUnit),
    ("/lib/sysusers.d", Meaning::Accounts),
    ("/lib/tmpfiles.d", Meaning::Tmpfiles),
];
/// True where the package manager acts on a running system, and not on a chroot or an image.
const IS_RUNNING: &str = "[ -d /run/systemd/system ]";

#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    /// As the format calls it: `post`, `postinst`.
    pub name: &'static str,
    pub interpreter: &'static str,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Unit,
    UserUnit,
    Accounts,
    Tmpfiles,
}

impl Meaning {
    pub fn extensions(self) -> &'static [&'static str] {
        if matches!(self, Self::Unit | Self::UserUnit) { &UNIT_KINDS } else { &["conf"] }
    }
}

/// What a file is to systemd, by its place.
pub fn meaning(path: &str) -> Option<Meaning> {
    let (folder, name) = split(path);
    let folder = folder.strip_prefix("/usr").unwrap_or(folder);
    let (_, meaning) = FOLDERS.into_iter().find(|it| it.0 == folder)?;
    meaning.extensions().contains(&name.rsplit_once('.')?.1).then_some(meaning)
}

struct Unit {
    name: String,
    is_for_users: bool,
    options: Service,
}

impl Unit {
    fn is_template(&self) -> bool {
        self.name.contains("@.")
    }

    /// What names it to systemctl while it runs: a template stands for its instances.
    fn running_name(&self) -> String {
        self.name.replace("@.", "@*.")
    }
}

pub struct Setup<'a> {
    plan: &'a Plan<'a>,
    outline: &'a Outline<'a>,
    units: Vec<Unit>,
    pub accounts: Accounts,
    tmpfiles: Vec<String>,
    /// With whether each is a folder.
    ghosts: Vec<(String, bool)>,
    pub has_caps: bool,
    runs_ldconfig: bool,
    portable: BTreeMap<Moment, Vec<Custom>>,
    native: BTreeMap<Moment, Vec<Custom>>,
    purge: Vec<Custom>,
}

impl<'a> Setup<'a> {
    pub fn new(
        plan: &'a Plan,
        outline: &'a Outline,
        entries: &Entries,
        runs_ldconfig: bool,
        holds: impl Fn(&Condition) -> bool,
    ) -> Result<Self> {
        let (table, scripts) = (outline.table, &outline.table.scripts);
        let read = |list: &[manifest::Script]| -> Result<Vec<_>> {
            list.iter().filter(|it| holds(&it.when)).map(|it| Custom::read(plan, it)).collect()
        };
        let (units, accounts, tmpfiles, ghosts, portable, native) = Default::default();
        let rules = outline.rules.iter().filter(|rule| holds(&rule.when)).map(|rule| &rule.file.attributes);
        let has_caps =
            entries.values().map(|it| &it.caps).chain(rules.clone().map(|it| &it.caps)).any(Option::is_some);
        let purge = read(&scripts.purge.0)?;
        let mut setup = Self {
            plan,
            outline,
            units,
            accounts,
            tmpfiles,
            ghosts,
            has_caps,
            runs_ldconfig,
            portable,
            native,
            purge,
        };
        for moment in Moment::ALL {
            setup.portable.insert(moment, read(scripts.portable(moment))?);
            setup.native.insert(moment, read(scripts.native(plan.target.format(), moment))?);
        }

        let lines =
            |lines: Vec<_>| lines.iter().map(|line| plan.layout.expand(line) + "\n").collect::<String>();
        setup.accounts.add(&lines(accounts::sysusers_lines(table)))?;
        let is_declared = !setup.accounts.is_empty();
        for (path, entry) in entries {
            let name = split(path).1.to_owned();
            match (&entry.content, meaning(path).filter(|_| entry.is_regular())) {
                (Content::Ghost { is_folder }, _) => setup.ghosts.push((path.clone(), *is_folder)),
                (_, None) => {}
                (Content::Unbuilt, Some(Meaning::Accounts)) => ensure!(
                    is_declared,
                    "the accounts of {path} are known only after a build\nfix: also list them in `users` or `groups`"
                ),
                (_, Some(Meaning::Accounts)) => {
                    setup.accounts.add(&entry.text()?).with_context(|| format!("in {path}"))?
                }
                (_, Some(Meaning::Tmpfiles)) => setup.tmpfiles.push(name),
                (_, Some(kind)) => {
                    let options = table.services.iter().find(|(it, _)| *it.get_ref() == name).map(|it| *it.1);
                    setup.units.push(Unit {
                        name,
                        is_for_users: kind == Meaning::UserUnit,
                        options: options.unwrap_or_default(),
                    });
                }
            }
        }
        // A socket must listen before its service starts.
        setup.units.sort_by_key(|unit| !unit.name.ends_with(".socket"));

        // dpkg may unpack a package before its parent, so each makes the accounts that its own files need.
        let owners =
            entries.values().map(|it| [&it.user, &it.group]).chain(rules.map(|it| [&it.user, &it.group]));
        let owners: std::collections::BTreeSet<_> = owners.flatten().flatten().collect();
        for other in plan.manifest.packages.values().filter(|_| !owners.is_empty()) {
            let mut names = other.users.keys().chain(&other.groups);
            if names.any(|name| owners.iter().any(|it| ***it == **name)) {
                setup.accounts.add(&lines(accounts::sysusers_lines(other)))?;
            }
        }
        Ok(setup)
    }

    fn customs(&self) -> impl Iterator<Item = &Custom> {
        self.portable.values().chain(self.native.values()).flatten().chain(&self.purge)
    }

    /// Checks the manifest against the package's real files.
    pub fn check(&self, entries: &Entries) -> Result<()> {
        let (manifest, table) = (self.plan.manifest, self.outline.table);
        let at_package = |message: String| manifest.file.error(self.outline.key.offset, message);
        self.customs().try_for_each(Custom::check).map_err(|error| at_package(format!("{error:#}")))?;
        let is_whole =
            table.files.len() <= self.outline.rules.iter().filter(|it| !it.file.is_implied).count();
        for name in table.services.keys().filter(|_| is_whole) {
            if self.units.iter().all(|unit| unit.name != *name.get_ref()) {
                let message = unknown("unit", name.get_ref(), self.units.iter().map(|unit| &*unit.name));
                bail!(manifest.file.error(name.span().start, message));
            }
        }
        // A package that this one requires may make the account, and so may a script.
        let mut required = table
            .requires
            .iter()
            .chain(&table.pre_requires)
            .filter(|it| self.plan.holds(&it.when))
            .flat_map(|it| &it.value.0);
        let is_excused =
            required.any(|it| !manifest.packages.contains_key(&*it.name)) || self.customs().next().is_some();
        let owners: BTreeMap<_, _> = (entries.iter())
            .flat_map(|(path, it)| [(("passwd", &it.user), path), (("group", &it.group), path)])
            .filter_map(|((database, name), path)| Some(((database, name.as_ref()?), path)))
            .collect();
        for ((database, name), path) in owners {
            let made = if database == "passwd" { &self.accounts.users } else { &self.accounts.groups };
            let is_of_system = || {
                let id = host::account(database, name).and_then(|fields| fields.get(2)?.parse::<u32>().ok());
                id.is_some_and(|id| id < 1000 || id == 65534)
            };
            if name.starts_with(|c: char| c.is_ascii_digit())
                || !(made.contains(name) || is_excused || is_of_system())
            {
                let (field, list) =
                    if database == "passwd" { ("user", "users") } else { ("group", "groups") };
                bail!(at_package(format!(
                    "{path} belongs to the {field} {name}, which nothing makes; add it to `{list}`, or give the file another `{field}`"
                )));
            }
        }
        Ok(())
    }

    pub fn uses_systemd(&self) -> bool {
        !self.units.is_empty() || !self.tmpfiles.is_empty()
    }

    /// The interpreters of the manifest's scripts, with their Debian packages.
    pub fn interpreters(&self) -> impl Iterator<Item = (&str, Option<&'static str>)> {
        self.customs().filter_map(Custom::interpreter)
    }

    /// What the scripts need, and what they make.
    pub fn links(&self) -> Links {
        let is_rpm = self.plan.target.format() == Format::Rpm;
        let mut links = Vec::new();
        if is_rpm {
            links.extend(self.accounts.users.iter().map(|name| (Kind::Provides, format!("user({name})"))));
            links.extend(self.accounts.groups.iter().map(|name| (Kind::Provides, format!("group({name})"))));
        } else if self.has_caps {
            links.push((Kind::Requires, "libcap2-bin".to_owned()));
        }
        if !self.accounts.is_empty() {
            links.push((Kind::PreRequires, if is_rpm { "/usr/sbin/useradd" } else { "passwd" }.to_owned()));
        }
        let interpreters =
            self.interpreters().filter_map(|(program, package)| if is_rpm { Some(program) } else { package });
        links.extend(interpreters.map(|name| (Kind::PreRequires, name.to_owned())));
        links.into_iter().map(|(kind, name)| (kind, Relation::any(name).into())).collect()
    }

    /// A DEB's postinst starts with `attributes`.
    pub fn scripts(&self, attributes: &str) -> Vec<Script> {
        match self.plan.target.format() {
            Format::Rpm => self.rpm_scripts(),
            Format::Deb => self.deb_scripts(attributes),
        }
    }

    /// Runs the manifest's scripts of a moment: those for both formats if `test` holds, after `action`.
    fn custom(&self, moment: Moment, test: &str, action: &str) -> String {
        let native: String = self.native[&moment].iter().map(|it| it.call(false)).collect();
        self.guarded(&self.portable[&moment], test, action) + &native
    }

    fn guarded(&self, scripts: &[Custom], test: &str, action: &str) -> String {
        let calls: String = scripts.iter().map(|it| it.variables(self.plan) + &it.call(true)).collect();
        if calls.is_empty() {
            return calls;
        }
        let body = format!("{action}\nexport ACTION\n{calls}");
        if test.is_empty() { body } else { format!("if {test}; then\n{body}fi\n") }
    }

    /// The units of the system or of users for which `wanted` holds.
    fn units(&self, for_users: bool, wanted: impl Fn(&Unit) -> bool) -> impl Iterator<Item = &Unit> {
        self.units.iter().filter(move |unit| unit.is_for_users == for_users && wanted(unit))
    }

    /// `start`, the units' names and `end` as a line, unless there is no such unit.
    fn line(&self, start: &str, for_users: bool, wanted: impl Fn(&Unit) -> bool) -> String {
        let names = words(self.units(for_users, wanted).map(Unit::running_name));
        if names.is_empty() { names } else { format!("{start} {names} >/dev/null || :\n") }
    }

    /// Has the manager of each user who is logged in read the units again, and act on those that are `wanted`.
    fn for_each_user(&self, verb: &str, wanted: impl Fn(&Unit) -> bool) -> String {
        let command = "systemctl --user --machine \"${folder##*/}@\"";
        let action = self.line(&format!("{command} {verb}"), true, wanted);
        if action.is_empty() {
            return action;
        }
        let body =
            format!("[ -S \"$folder/systemd/private\" ] || continue\n{command} daemon-reload || :\n{action}");
        format!("for folder in /run/user/*; do\n{}done\n", indented(&body))
    }

    fn create_tmpfiles(&self) -> String {
        if self.tmpfiles.is_empty() {
            return String::new();
        }
        when(
            "command -v systemd-tmpfiles >/dev/null",
            format!("systemd-tmpfiles --create {} || :\n", words(&self.tmpfiles)),
        )
    }

    fn path(&self, template: &manifest::Template) -> String {
        quote(&self.plan.layout.expand(template))
    }
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

/// `body` under a test, or nothing for an empty one.
fn when(test: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("if {test}; then\n{}fi\n", indented(&body)) }
}
