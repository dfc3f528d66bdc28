//! The installation folders, which are the values of a template's variables.

use anyhow::Result;

use crate::manifest::Template;
use crate::pattern::{self, Pattern};
use crate::version::Version;

#[derive(Clone, Debug)]
pub struct Layout {
    variables: Vec<(&'static str, String)>,
}

impl Layout {
    /// The layout of packages: `/usr`, with settings in `/etc` and state in `/var`.
    pub fn system(name: &str, version: &Version, lib: &str) -> Self {
        // pkg-config leaves out the system's folders only if they are spelled plainly. A stray `-L` for one of
        // them makes a build link the system's libraries in place of its own.
        Self::new(name, version, "/usr", lib, "").with("pkgconfig_prefix", "/usr".into())
    }

    /// A tree that holds everything below `prefix`.
    pub fn tree(name: &str, version: &Version, prefix: &str) -> Self {
        Self::new(name, version, prefix, "lib", prefix).with("pkgconfig_prefix", "${pcfiledir}/../..".into())
    }

    fn new(name: &str, version: &Version, prefix: &str, lib: &str, top: &str) -> Self {
        let mut variables = vec![("name", name.to_owned()), ("version", version.to_string())];
        variables.extend(Self::folders(name, prefix, lib, top));
        variables.push(("lib", lib.to_owned()));
        variables.push(("libdir_to_prefix", vec![".."; lib.split('/').count()].join("/")));
        Self { variables }
    }

    /// Each folder comes before those that hold it.
    pub fn folders(name: &str, prefix: &str, lib: &str, top: &str) -> [(&'static str, String); 17] {
        [
            ("bindir", format!("{prefix}/bin")),
            ("sbindir", format!("{prefix}/sbin")),
            ("libexecdir", format!("{prefix}/libexec")),
            ("unitdir", format!("{prefix}/lib/systemd/system")),
            ("userunitdir", format!("{prefix}/lib/systemd/user")),
            ("sysusersdir", format!("{prefix}/lib/sysusers.d")),
            ("tmpfilesdir", format!("{prefix}/lib/tmpfiles.d")),
            ("libdir", format!("{prefix}/{lib}")),
            ("includedir", format!("{prefix}/include")),
            ("mandir", format!("{prefix}/share/man")),
            ("infodir", format!("{prefix}/share/info")),
            ("docdir", format!("{prefix}/share/doc/{name}")),
            ("datadir", format!("{prefix}/share")),
            ("sysconfdir", format!("{top}/etc")),
            ("localstatedir", format!("{top}/var")),
            ("runstatedir", format!("{top}/run")),
            ("prefix", prefix.to_owned()),
        ]
    }

    pub fn with(mut self, name: &'static str, value: String) -> Self {
        self.variables.push((name, value));
        self
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.variables.iter().map(|(name, value)| (*name, value.as_str()))
    }

    pub fn get(&self, name: &str) -> &str {
        self.variables.iter().find(|(it, _)| *it == name).map_or("", |(_, value)| value)
    }

    pub fn expand(&self, template: &Template) -> String {
        template.render(str::to_owned, |name| self.get(name).to_owned())
    }

    pub fn pattern(&self, template: &Template) -> Result<Pattern> {
        let escaped = template.render(str::to_owned, |name| glob::Pattern::escape(self.get(name)));
        Pattern::escaped(&self.expand(template), &escaped)
    }

    /// Fills in the `@variables@` of a file.
    pub fn fill(&self, text: String) -> String {
        self.variables().fold(text, |text, (name, value)| text.replace(&format!("@{name}@"), value))
    }

    /// Whether `path` lies below the folder that `variable` names.
    pub fn is_below(&self, variable: &str, path: &str) -> bool {
        pattern::is_below(self.get(variable), path)
    }

    /// The part of `path` below `{datadir}/`.
    pub fn in_datadir<'p>(&self, path: &'p str) -> Option<&'p str> {
        path.strip_prefix(self.get("datadir"))?.strip_prefix('/')
    }

    pub fn is_documentation(&self, path: &str) -> bool {
        let folders = ["doc/", "man/", "info/", "gtk-doc/html/"];
        self.in_datadir(path).is_some_and(|rest| folders.iter().any(|it| rest.starts_with(it)))
    }
}
