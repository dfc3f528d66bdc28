//! The bash that builds and installs a project, for the spec and for debian/ alike.
//!
//! What a pattern matches is known only after the build, so the recipes carry functions that do there what
//! [`crate::stage`] and [`crate::package`] do here. The tests hold the two against each other.

use anyhow::Result;

use super::{VENDOR_FOLDER, cargo_path};
use crate::arguments::Argument;
use crate::compile::{COMMIT_VARIABLE, flags};
use crate::manifest::{Attributes, Condition, FileRule, Origin, Role, Template, Treatment};
use crate::outline::Outline;
use crate::package::needs::loader_folders;
use crate::plan::Plan;
use crate::setup;
use crate::shell::{quote, words};
use crate::stage::binaries::DATA_FOLDERS;
use crate::stage::exclusions;
use crate::system_folders::{DROP_IN_PARENTS, SystemFolders};
use crate::target::Format;

pub type Lines = Vec<(Condition, String)>;

pub fn always(line: impl Into<String>) -> (Condition, String) {
    (Condition::default(), line.into())
}

/// A regular expression for a pattern without `**`. With `in_paths`, a wildcard stays within a name.
pub fn regex(pattern: &str, in_paths: bool) -> String {
    let any = if in_paths { "[^/]" } else { "." };
    let translate = |c: char| match c {
        '*' => format!("{any}*"),
        '?' => any.to_owned(),
        '.' | '+' | '(' | ')' | '$' | '|' | '{' | '}' => format!("[{c}]"),
        _ => c.to_string(),
    };
    pattern.chars().map(translate).collect::<String>().replace("[!", "[^")
}

pub struct Script<'a> {
    pub plan: &'a Plan<'a>,
    /// Spells a variable as a shell word, unless its value is fixed.
    pub variable: fn(&str) -> Option<&'static str>,
    /// Protects shell text from whatever reads it before the shell does.
    pub escape: fn(&str) -> String,
    /// A folder of the recipe's own, as a shell word.
    pub work: &'static str,
}

impl Script<'_> {
    pub fn text(&self, text: &str) -> String {
        (self.escape)(&quote(text))
    }

    fn variable(&self, name: &str) -> String {
        match (self.variable)(name) {
            Some(word) => word.to_owned(),
            None if name == "args" => "\"$@\"".to_owned(),
            None if name == "artifacts" => {
                format!("\"$PWD\"/target/{}", self.plan.manifest.build.profile_folder())
            }
            None => self.text(self.plan.layout.get(name)),
        }
    }

    fn word(&self, template: &Template) -> String {
        let word = template.render(|text| self.text(text), |name| self.variable(name));
        if word.is_empty() { "''".to_owned() } else { word }
    }

    fn words(&self, templates: &[Template]) -> String {
        templates.iter().map(|word| self.word(word)).collect::<Vec<_>>().join(" ")
    }

    /// Puts the build arguments into `"$@"`.
    fn arguments(&self) -> Lines {
        let mut lines = vec![always("set --")];
        for argument in &self.plan.arguments {
            match argument {
                Argument::Word(when, word) => {
                    lines.push((when.clone(), format!("set -- \"$@\" {}", self.word(word))))
                }
                Argument::Joined { prefix, separator, members } => {
                    lines.push(always("list="));
                    lines.extend(members.iter().map(|(switch, value)| {
                        let line =
                            format!("list=${{list:+$list{}}}{}", self.text(separator), self.text(value));
                        (Condition::switch(switch, true), line)
                    }));
                    lines.push(always(format!(
                        "[ -z \"$list\" ] || set -- \"$@\" {}\"$list\"",
                        self.text(prefix)
                    )));
                }
            }
        }
        lines
    }

    /// The distribution's flags, hardened where they are not, and the manifest's variables.
    fn environment(&self) -> Lines {
        let (plan, mut lines) = (self.plan, Vec::new());
        if !plan.manifest.build.compiles() {
            return lines;
        }
        // Debian keeps the fortifying macro in CPPFLAGS, which some builds do not read.
        let usual = |name| format!("{name}=\"${{{name}:-{}}} ${{CPPFLAGS-}}\"", flags::OPTIMISED);
        lines.push(always(format!(
            "export {} {} LDFLAGS=\"${{LDFLAGS-}} {}\"",
            usual("CFLAGS"),
            usual("CXXFLAGS"),
            flags::LINK_FLAGS
        )));
        if flags::is_hardened(plan) {
            let hardened = |name| format!("{name}=\"{} ${name}\"", flags::HARDENING);
            lines.push(always(format!(
                "[[ $CFLAGS == *_FORTIFY_SOURCE* ]] || {} {}",
                hardened("CFLAGS"),
                hardened("CXXFLAGS")
            )));
            lines.push(always(format!("LDFLAGS=\"{} $LDFLAGS\"", flags::LINK_HARDENING)));
        }
        let commit = quote(plan.commit().unwrap_or_default());
        lines.push(always(format!(
            "export LT_SYS_LIBRARY_PATH={}: {COMMIT_VARIABLE}={commit}",
            self.variable("libdir")
        )));
        lines.extend(
            plan.manifest
                .build
                .env
                .iter()
                .map(|it| (it.when.clone(), format!("export {}", self.word(&it.value)))),
        );
        lines
    }

    fn commands(&self, range: std::ops::Range<usize>) -> Lines {
        let commands = &self.plan.manifest.build.commands[range];
        let takes_args = commands.iter().flat_map(|command| command.get_ref()).any(Template::is_args);
        let mut lines = if takes_args { self.arguments() } else { Vec::new() };
        lines.extend(commands.iter().map(|command| always(self.words(command.get_ref()))));
        lines
    }

    pub fn build(&self) -> Lines {
        let (build, work) = (&self.plan.manifest.build, self.work);
        let mut lines = vec![always(format!("umask 022\nmkdir -p {work}"))];
        lines.extend((!build.commands.is_empty()).then(|| always(format!("find . >{work}/pristine"))));
        lines.extend(self.environment());
        if build.cargo {
            let (profile, settings) = (build.profile(), format!("{VENDOR_FOLDER}/config.toml"));
            lines.extend(self.arguments());
            lines.push(always(format!("[ ! -f {settings} ] || set -- \"$@\" --offline --config {settings}")));
            lines.push(always(format!(
                "{}=line-tables-only cargo build --config {} --profile {profile} --target-dir target \"$@\"",
                build.debug_variable(),
                quote(&format!("target.'cfg(all())'.rustflags=['-Clink-arg={}']", flags::LINK_FLAGS)),
            )));
        }
        lines.extend(self.commands(0..build.first_install_command()));
        lines
    }

    /// The functions that [`Self::install`] calls.
    pub fn functions(&self) -> String {
        let own = match self.plan.target.format() {
            Format::Rpm => include_str!("rpm.bash"),
            Format::Deb => include_str!("deb.bash"),
        };
        let parts = [include_str!("files.bash"), include_str!("needs.bash"), own];
        let parts = parts.map(|text| text.split_once('\n').map_or(text, |(_shellcheck, rest)| rest));
        (self.escape)(&parts.join("\n"))
    }

    /// What the functions know of the manifest and the target. `foreseen` are the files that have scripts.
    fn settings(&self, foreseen: &[String]) -> String {
        let (plan, project) = (self.plan, &self.plan.manifest.project);
        let is_rpm = plan.target.format() == Format::Rpm;
        let system: Vec<_> = SystemFolders::list(plan).iter().map(|it| regex(it, true)).collect();
        let lines: Vec<_> = system.chunks(4).map(|it| it.join("|")).collect();
        let scripted = setup::FOLDERS
            .map(|(folder, it)| format!("{}/[^/]*[.]({})", regex(folder, true), it.extensions().join("|")));
        let changelogs = if is_rpm { "" } else { "|doc/.*/(changelog|changelog[.]Debian|NEWS[.]Debian)$" };
        let values = [
            ("project", project.name.to_string()),
            ("drop_in_folders", format!("^({})/[^/]*[.]d$", DROP_IN_PARENTS.join("|"))),
            ("data_folders", format!("^({})/", DATA_FOLDERS.join("|"))),
            ("documents", format!("^/usr/share/(man/|info/.*[.]info[^/]*${changelogs})")),
            ("scripted", format!("^(/usr)?({})$", scripted.join("|"))),
            ("foreseen", foreseen.join("\n")),
            ("library_mode", if is_rpm { "755" } else { "644" }.to_owned()),
        ];
        let mut text: String =
            values.iter().map(|(name, value)| format!("{name}={}\n", self.text(value))).collect();
        text += &format!(
            "system_folders='^('\\\n{}')$'\n",
            lines.iter().map(|it| self.text(it)).collect::<Vec<_>>().join("'|'\\\n")
        );
        let lib = self.variable("lib");
        text += &format!("loader_folders=/usr/{lib}:/{lib}:{}\n", loader_folders(plan)[2..].join(":"));
        for (name, patterns) in
            [("requires", &project.ignore_requires), ("provides", &project.ignore_provides)]
        {
            text += &format!(
                "ignored_{name}=({})\n",
                (self.escape)(&words(patterns.iter().map(|it| &**it.get_ref())))
            );
        }
        text + &format!(
            "excluded=({})\nroot={} work={}",
            self.words(&exclusions(plan)),
            self.variable("destdir"),
            self.work
        )
    }

    /// `functions` brings in those of [`Self::functions`].
    pub fn install(&self, packages: &[Outline], foreseen: &[String], functions: String) -> Result<Lines> {
        let build = &self.plan.manifest.build;
        let mut lines = vec![always(format!("umask 022\nmkdir -p {}", self.variable("destdir")))];
        let commands = self.commands(build.first_install_command()..build.commands.len());
        lines.extend(self.environment().into_iter().filter(|_| !commands.is_empty()));
        lines.extend(commands);
        lines.push(always(format!("\nset +x\n{}\n\n{functions}", self.settings(foreseen))));
        if packages
            .iter()
            .flat_map(|it| &it.rules)
            .any(|rule| matches!(rule.file.origin, Origin::Template(_)))
        {
            let fill = self
                .plan
                .layout
                .variables()
                .map(|(name, _)| format!("-e s,@{name}@,{},g", self.variable(name)));
            let fill = fill.collect::<Vec<_>>().join(" \\\n        ");
            let clean = r"-e '1s/^\xef\xbb\xbf//' -e 's/\r$//'";
            lines.push(always(format!(
                "fill() {{\n    LC_ALL=C sed {clean} \\\n        {fill} \"$1\" >\"$work/filled\"\n    write \"$2\" <\"$work/filled\"\n}}"
            )));
        }
        lines.push(always("start"));
        for package in packages {
            let noarch = if package.table.noarch { " noarch" } else { "" };
            lines.push((package.when.clone(), format!("\npackage {}{noarch}", package.name)));
            lines.extend(package.rules.iter().map(|it| (package.when.and(&it.when), self.place(&it.file))));
        }
        lines.push(always("\nfinish"));
        Ok(lines)
    }

    fn attributes(&self, rule: &FileRule) -> String {
        let Attributes { mode, user, group, caps, role, treatment } = rule.attributes.clone();
        let role = role.map(|role| match role {
            Role::Plain => "plain",
            Role::Config => "config",
            Role::ReplacedConfig => "replaced-config",
            Role::Doc => "doc",
            Role::License => "license",
        });
        let treatment = treatment.map(|treatment| match treatment {
            Treatment::Usual => "usual",
            Treatment::Unstripped => "unstripped",
            Treatment::Data => "data",
        });
        let values = [
            ("mode", mode.map(|mode| format!("{mode:o}"))),
            ("user", user),
            ("group", group),
            ("caps", caps),
            ("role", role.map(str::to_owned)),
            ("treatment", treatment.map(str::to_owned)),
            ("optional", rule.optional.then(|| "yes".into())),
            ("implied", rule.is_implied.then(|| "yes".into())),
        ];
        values
            .into_iter()
            .filter_map(|(name, value)| Some(format!("file_{name}={} ", self.text(&value?))))
            .collect()
    }

    fn place(&self, rule: &FileRule) -> String {
        let (manifest, excluded) = (self.plan.manifest, self.words(&rule.exclude));
        let to = self.word(&rule.to) + if rule.is_into { "/" } else { "" };
        let call = match &rule.origin {
            Origin::Cargo(name) => match (name.strip_prefix("out/"), cargo_path(manifest, name)) {
                (Some(pattern), _) => {
                    format!(
                        "generated target/{} {} {to} {excluded}",
                        manifest.build.profile_folder(),
                        self.text(pattern)
                    )
                }
                (None, path) if name.ends_with(".a") => {
                    format!(
                        "copy \"$(ls -t {path} | head -n 1)\" {to}{}",
                        if rule.is_into { name } else { "" }
                    )
                }
                (None, path) => format!("copy {} {to}", self.text(&path)),
            },
            Origin::Project(from) => format!("copy {} {to} {excluded}", self.text(from)),
            Origin::Template(from) => format!("fill {} {to}", self.text(&format!("./{from}"))),
            Origin::Text(text) => format!("write {to} < <(printf {} {})", self.text("%s"), self.word(text)),
            Origin::Link(target) => format!("link {} {to}", self.word(target)),
            Origin::Folder => format!("folder {to}"),
            Origin::Ghost { is_folder } => format!("ghost {} {to}", if *is_folder { "G" } else { "g" }),
            Origin::Installed(pattern) if rule.moves() => {
                format!("move {} {to} {excluded}", self.word(pattern))
            }
            Origin::Installed(pattern) => format!("take {} {excluded}", self.word(pattern)),
        };
        self.attributes(rule) + call.trim_end()
    }
}
