//! The files of debian/ that debhelper reads: lists of files, units, scripts and patches.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use toml::Table;

use crate::import::draft::{Draft, Fill, Place, escape, package_name, table};
use crate::import::survey;
use crate::pattern::{resolve, split};

/// Files that are installed as they are: each kind, and where a file of it goes.
const COPIED: [(&str, &str, i64); 19] = [
    ("service", "{unitdir}/NAME.service", 0o644),
    ("socket", "{unitdir}/NAME.socket", 0o644),
    ("timer", "{unitdir}/NAME.timer", 0o644),
    ("path", "{unitdir}/NAME.path", 0o644),
    ("target", "{unitdir}/NAME.target", 0o644),
    ("user.service", "{userunitdir}/NAME.service", 0o644),
    ("tmpfiles", "{tmpfilesdir}/NAME.conf", 0o644),
    ("tmpfile", "{tmpfilesdir}/NAME.conf", 0o644),
    ("sysusers", "{sysusersdir}/NAME.conf", 0o644),
    ("default", "{sysconfdir}/default/NAME", 0o644),
    ("logrotate", "{sysconfdir}/logrotate.d/NAME", 0o644),
    ("pam", "{sysconfdir}/pam.d/NAME", 0o644),
    ("cron.d", "{sysconfdir}/cron.d/NAME", 0o644),
    ("cron.daily", "{sysconfdir}/cron.daily/NAME", 0o755),
    ("cron.hourly", "{sysconfdir}/cron.hourly/NAME", 0o755),
    ("cron.weekly", "{sysconfdir}/cron.weekly/NAME", 0o755),
    ("udev", "{prefix}/lib/udev/rules.d/60-NAME.rules", 0o644),
    ("README.Debian", "{datadir}/doc/NAME/README.Debian", 0o644),
    ("NEWS", "{datadir}/doc/NAME/NEWS.Debian", 0o644),
];

/// Takes the maintainer scripts whose paths start with one of `starts`, and returns those paths.
pub fn add_scripts(draft: &mut Draft, package: &str, starts: &[String]) -> Vec<String> {
    let mut taken = Vec::new();
    for slot in ["preinst", "postinst", "prerm", "postrm", "config", "templates"] {
        let Some(file) =
            starts.iter().map(|start| format!("{start}{slot}")).find(|it| draft.root.join(it).is_file())
        else {
            continue;
        };
        let place = Place { file: file.clone(), line: 1 };
        if slot.starts_with('p') {
            draft.package(package).at("scripts").at("deb").set(slot, table! { "file" => &*file });
            draft.note(&place, crate::import::spec::ONE_FORMAT);
        } else {
            draft.note(&place, "debconf's questions are not carried over");
        }
        taken.push(file);
    }
    taken
}

pub struct Helpers {
    /// The folder, in the project.
    folder: String,
    /// Its files that nothing has read yet.
    unread: BTreeSet<String>,
    packages: Vec<String>,
    /// For `services`.
    unit_options: Table,
}

impl Helpers {
    pub fn new(draft: &Draft, folder: &Path, packages: &[String]) -> Result<Self> {
        let read = ["control", "rules", "changelog", "copyright", "compat", "source/format"];
        let unread = survey::files(folder)?.into_iter().filter(|it| !read.contains(&&**it)).collect();
        let folder = draft.project_path(folder, ".").unwrap_or_default();
        Ok(Self { folder, unread, packages: packages.to_vec(), unit_options: Table::new() })
    }

    /// False if `dh_installsystemd` has an option that is not for all units.
    pub fn take_unit_options(&mut self, options: &[String]) -> bool {
        let known = [
            ("--no-enable", "enable"),
            ("--no-start", "start"),
            ("--no-stop-on-upgrade", "restart"),
            ("-r", "restart"),
        ];
        let fields: Option<Vec<_>> =
            options.iter().map(|option| known.iter().find(|it| it.0 == option)).collect();
        fields.iter().flatten().for_each(|it| self.unit_options.set(it.1, false));
        fields.is_some()
    }

    /// A file's name may leave out the first package's.
    fn starts(&self, package: &str) -> Vec<String> {
        [format!("{package}.")].into_iter().chain((self.packages[0] == package).then(String::new)).collect()
    }

    /// The words of each line of a package's list.
    fn lines(&mut self, draft: &Draft, package: &str, kind: &str) -> Vec<(Place, Vec<String>)> {
        let name =
            self.starts(package).into_iter().map(|start| start + kind).find(|it| self.unread.contains(it));
        let Some(file) = name.and_then(|it| self.unread.take(&it)).map(|it| format!("{}/{it}", self.folder))
        else {
            return Vec::new();
        };
        let text = survey::read(&draft.root, &file);
        let lines = text
            .lines()
            .enumerate()
            .filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'));
        let words = |line: &str| {
            line.split_whitespace().map(|it| it.replace("${Space}", " ").replace("${Dollar}", "$")).collect()
        };
        lines.map(|(number, line)| (Place { file: file.clone(), line: number + 1 }, words(line))).collect()
    }

    /// debhelper looks among the project's files, and then among those installed.
    fn origin(draft: &Draft, word: &str, builds: bool) -> Table {
        let installed = word.strip_prefix("debian/tmp/");
        let top = word.trim_start_matches('/').split('/').next().unwrap_or_default();
        let is_own = draft.root.join(word).exists()
            || !["usr", "etc", "var", "lib", "bin", "sbin", "opt", "run"].contains(&top);
        if builds && (installed.is_some() || word.starts_with('/') || !is_own) {
            let path = resolve("", installed.unwrap_or(word)).replace("/usr/lib/*/", "/usr/lib64/");
            // Pages are compressed after the rules have taken them.
            return table! { "installed" => draft.destination(path.strip_suffix(".gz").filter(|it| it.contains("/man/")).unwrap_or(&path)) };
        }
        table! { "from" => word.trim_start_matches('/') }
    }

    fn add_copy(
        draft: &mut Draft,
        package: &str,
        place: &Place,
        word: &str,
        to: Option<String>,
        builds: bool,
    ) {
        for word in crate::import::spec::braces(word) {
            let mut rule = Self::origin(draft, &word, builds);
            let beside =
                rule.contains_key("from").then(|| draft.own_destination(&format!("{}/", split(&word).0)));
            rule.set_some("to", to.clone().or(beside));
            draft.add_rule(package, place, rule);
        }
    }

    /// `builds` tells whether there are commands that install.
    pub fn add_package(&mut self, draft: &mut Draft, package: &str, builds: bool) {
        let (key, place) =
            (package_name(package), Place { file: format!("{}/control", self.folder), line: 1 });
        if builds && self.packages.len() == 1 {
            draft.add_rule(&key, &place, table! { "installed" => "/*" });
        }
        for (place, words) in self.lines(draft, package, "install") {
            match &words[..] {
                _ if words.iter().any(|it| it.starts_with(['[', '<'])) => {
                    draft.note(&place, "this line is left out: it has a restriction")
                }
                [from, arrow, to] if arrow == "=>" => {
                    Self::add_copy(draft, &key, &place, from, Some(draft.own_destination(to)), builds)
                }
                [sources @ .., to] if !sources.is_empty() => {
                    let to = draft.own_destination(&format!("{}/", to.trim_end_matches('/')));
                    sources
                        .iter()
                        .for_each(|from| Self::add_copy(draft, &key, &place, from, Some(to.clone()), builds));
                }
                _ => Self::add_copy(draft, &key, &place, &words[0], None, builds),
            }
        }
        for kind in ["docs", "examples", "manpages", "dirs"] {
            for (place, word) in self
                .lines(draft, package, kind)
                .iter()
                .flat_map(|it| it.1.iter().map(move |word| (&it.0, word)))
            {
                let section = word
                    .trim_end_matches(".gz")
                    .rsplit('.')
                    .next()
                    .and_then(|it| it.chars().next())
                    .filter(char::is_ascii_digit);
                let is_installed = Self::origin(draft, word, builds).contains_key("installed");
                let to = match (kind, section) {
                    ("dirs", _) => {
                        draft.add_rule(
                            &key,
                            place,
                            table! { "folder" => draft.own_destination(word.trim_end_matches('/')) },
                        );
                        continue;
                    }
                    ("docs", _) if !is_installed => {
                        draft.package(&key).push("docs", &**word);
                        continue;
                    }
                    ("docs" | "manpages", _) if is_installed => None,
                    ("manpages", Some(section)) => Some(format!("{{mandir}}/man{section}/")),
                    ("manpages", None) => {
                        draft.note(place, format!("{word} is left out: its name does not tell its section"));
                        continue;
                    }
                    _ => Some(format!("{{datadir}}/doc/{package}/examples/")),
                };
                Self::add_copy(draft, &key, place, word, to, builds);
            }
        }
        for (place, words) in self.lines(draft, package, "links") {
            for [target, path] in words.as_chunks::<2>().0 {
                let (target, path) = (draft.destination(target), draft.own_destination(path));
                let is_beside = split(&target).0 == split(&path).0;
                draft.add_rule(
                    &key,
                    &place,
                    table! { "link" => if is_beside { split(&target).1 } else { &target }, "to" => &*path },
                );
            }
        }
        for (place, words) in self.lines(draft, package, "maintscript") {
            let upgrade = match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["rm_conffile", path, ..] => table! { "removed_config" => draft.destination(path) },
                ["mv_conffile", from, to, ..] => {
                    table! { "moved_config" => draft.destination(from), "to" => draft.destination(to) }
                }
                ["dir_to_symlink", path, target, ..] => {
                    table! { "folder_to_link" => draft.destination(path), "target" => escape(target) }
                }
                ["symlink_to_dir", path, target, ..] => {
                    table! { "link_to_folder" => draft.destination(path), "target" => escape(target) }
                }
                _ => {
                    draft.note(
                        &place,
                        "this line is left out: it is none of dpkg-maintscript-helper's commands",
                    );
                    continue;
                }
            };
            draft.package(&key).push("upgrades", upgrade);
        }
        self.add_copied(draft, package, &key);
        let starts: Vec<_> =
            self.starts(package).iter().map(|start| format!("{}/{start}", self.folder)).collect();
        for file in add_scripts(draft, &key, &starts) {
            draft.add_accounts_of(&key, &survey::read(&draft.root, &file));
            self.unread.remove(&file[self.folder.len() + 1..]);
        }
    }

    fn add_copied(&mut self, draft: &mut Draft, package: &str, key: &str) {
        // `PACKAGE.NAME.service` is installed under that name.
        let stems = |file: &str, kind: &str| {
            let stem = file.strip_suffix(kind)?;
            let is_own = self.starts(package).iter().any(|it| it == stem);
            let other = stem
                .strip_prefix(package)?
                .strip_suffix('.')
                .filter(|it| it.starts_with(['.', '@']) && *it != ".user");
            if is_own {
                Some(package.to_owned())
            } else {
                other.map(|it| it.strip_prefix('.').map_or(format!("{package}{it}"), str::to_owned))
            }
        };
        let bare = |file: &str, kind: &str| {
            (file == kind && self.packages[0] == package).then(|| package.to_owned())
        };
        let found = self.unread.iter().filter_map(|file| {
            COPIED.iter().find_map(|(kind, to, mode)| {
                Some((
                    file.clone(),
                    to.replace("NAME", &bare(file, kind).or_else(|| stems(file, kind))?),
                    *mode,
                ))
            })
        });
        for (file, to, mode) in found.collect::<Vec<_>>() {
            self.unread.remove(&file);
            if to.starts_with("{unitdir}") && !self.unit_options.is_empty() {
                draft.package(key).at("services").set(split(&to).1, self.unit_options.clone());
            }
            let mut rule =
                table! { "from" => format!("{}/{file}", self.folder), "to" => &*to, "mode" => mode };
            rule.set_some("when", to.ends_with(".Debian").then_some("format=deb"));
            draft.package(key).push("files", rule);
        }
    }

    pub fn finish(mut self, draft: &mut Draft) {
        let first = self.packages[0].clone();
        for (_, words) in self.lines(draft, &first, "not-installed") {
            words
                .iter()
                .filter_map(|word| Self::origin(draft, word, true).remove("installed"))
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|it| draft.build().push("exclude", it));
        }
        if draft.build().contains_key("commands") {
            draft.build().push("exclude", "{prefix}/**/*.la");
        }
        // dpkg-source leaves a tree with its patches applied, and says so there.
        let applied = survey::read(&draft.root, ".pc/applied-patches");
        for (_, words) in self.lines(draft, &first, "patches/series") {
            self.unread.remove(&format!("patches/{}", words[0]));
            if applied.lines().all(|it| it != words[0]) {
                draft
                    .tables
                    .push("patch", table! { "file" => format!("{}/patches/{}", self.folder, words[0]) });
            }
        }
        let text = draft.text();
        for file in self
            .unread
            .iter()
            .map(|it| format!("{}/{it}", self.folder))
            .filter(|it| !text.contains(&format!("\"{it}\"")))
        {
            draft.note(&Place { file, line: 1 }, "this file is not carried over");
        }
    }
}
