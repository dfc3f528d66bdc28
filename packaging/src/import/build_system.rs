//! How CMake, Meson, autotools and plain make are run, and what their files say of a project.

use std::path::Path;

use super::draft::{Draft, Fill};
use super::survey::read;
use crate::version::Version;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum BuildSystem {
    Cargo,
    Meson,
    Autotools,
    Cmake,
    Make,
}

const FOLDERS: [&str; 5] = [
    "--prefix={prefix}",
    "--libdir={libdir}",
    "--libexecdir={libexecdir}",
    "--sysconfdir={sysconfdir}",
    "--localstatedir={localstatedir}",
];

impl BuildSystem {
    /// Of several, the one that knows most about installing: a second is mostly there for other platforms.
    pub fn detect(files: &[String]) -> Option<Self> {
        let marks = [
            ("meson.build", Self::Meson),
            ("configure.ac", Self::Autotools),
            ("configure.in", Self::Autotools),
            ("CMakeLists.txt", Self::Cmake),
            ("Cargo.toml", Self::Cargo),
            ("configure", Self::Autotools),
            ("Makefile", Self::Make),
            ("GNUmakefile", Self::Make),
        ];
        marks.into_iter().find(|(name, _)| files.iter().any(|it| it == name)).map(|(_, system)| system)
    }

    /// Adds the command that makes `configure`, unless the project has one.
    pub fn add_bootstrap(draft: &mut Draft, files: &[String]) {
        let has = |name: &str| files.iter().any(|it| it == name);
        if has("configure") || !(has("configure.ac") || has("configure.in")) {
            return;
        }
        draft.need_program("autoconf", "autoreconf");
        draft.need_program("automake", "automake");
        if ["LT_INIT", "_LIBTOOL"].iter().any(|it| read(&draft.root, "configure.ac").contains(it)) {
            draft.need_program("libtool", "libtoolize");
        }
        let is_executable = |name: &&str| {
            draft
                .root
                .join(name)
                .metadata()
                .is_ok_and(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o100 != 0)
        };
        let command = match ["autogen.sh", "bootstrap.sh", "bootstrap"].into_iter().find(|it| has(it)) {
            Some(script) if is_executable(&script) => {
                vec!["env".to_owned(), "NOCONFIGURE=1".into(), format!("./{script}")]
            }
            Some(script) => vec!["env".to_owned(), "NOCONFIGURE=1".into(), "sh".into(), script.into()],
            None => vec!["autoreconf".to_owned(), "--force".into(), "--install".into()],
        };
        draft.build().push("commands", command);
    }

    pub fn add_commands(self, draft: &mut Draft, files: &[String]) {
        draft.need_program("gcc", "cc");
        if files.iter().any(|name| [".cc", ".cpp", ".cxx"].iter().any(|it| name.ends_with(it)))
            && self != Self::Cargo
        {
            let dependency = draft.need_program("gcc-c++", "c++");
            dependency.set("debian", "g++");
        }
        let variables = [
            "PREFIX={prefix}",
            "prefix={prefix}",
            "LIBDIR={libdir}",
            "libdir={libdir}",
            "sysconfdir={sysconfdir}",
            "{args}",
        ];
        let (tools, commands): (&[_], _) = match self {
            Self::Cargo => return draft.build().set("cargo", true),
            Self::Meson => (
                &["meson"][..],
                vec![
                    [
                        &["meson", "setup", "_build", "--buildtype=plain", "--wrap-mode=nodownload"],
                        &FOLDERS[..],
                        &["{args}"],
                    ]
                    .concat(),
                    vec!["meson", "compile", "-C", "_build", "-j", "{jobs}"],
                    vec!["meson", "install", "-C", "_build", "--no-rebuild", "--destdir", "{destdir}"],
                ],
            ),
            Self::Cmake => (
                &["cmake", "make"],
                vec![
                    vec![
                        "cmake",
                        "-S",
                        ".",
                        "-B",
                        "_build",
                        "-DCMAKE_BUILD_TYPE=RelWithDebInfo",
                        "-DCMAKE_INSTALL_PREFIX={prefix}",
                        "-DCMAKE_INSTALL_LIBDIR={lib}",
                        "-DCMAKE_INSTALL_SYSCONFDIR={sysconfdir}",
                        "-DCMAKE_INSTALL_LOCALSTATEDIR={localstatedir}",
                        "{args}",
                    ],
                    vec!["cmake", "--build", "_build", "-j", "{jobs}"],
                    vec!["env", "DESTDIR={destdir}", "cmake", "--install", "_build"],
                ],
            ),
            Self::Autotools => {
                Self::add_bootstrap(draft, files);
                let configure = [&["./configure"], &FOLDERS[..], &["{args}"]].concat();
                (
                    &["make"],
                    vec![configure, vec!["make", "-j{jobs}"], vec!["make", "install", "DESTDIR={destdir}"]],
                )
            }
            Self::Make => (
                &["make"],
                vec![
                    [&["make", "-j{jobs}"], &variables[..]].concat(),
                    [&["make", "install", "DESTDIR={destdir}"], &variables[..]].concat(),
                ],
            ),
        };
        for tool in tools {
            draft.need_program(tool, tool);
        }
        commands.into_iter().for_each(|command| draft.build().push("commands", command));
    }

    /// The words of the call that names the project.
    fn declaration(self, root: &Path) -> Vec<String> {
        let (text, call) = match self {
            Self::Meson => (read(root, "meson.build"), "project"),
            Self::Cmake => (read(root, "CMakeLists.txt"), "project"),
            Self::Autotools => (read(root, "configure.ac") + &read(root, "configure.in"), "ac_init"),
            Self::Cargo | Self::Make => return Vec::new(),
        };
        let lines =
            text.lines().map(str::trim).filter(|line| !line.starts_with('#') && !line.starts_with("dnl"));
        let starts = |line: &&str| {
            line.to_lowercase().strip_prefix(call).is_some_and(|it| it.trim_start().starts_with('('))
        };
        let rest = lines.skip_while(|it| !starts(it)).take(40).collect::<Vec<_>>().join(" ");
        let (mut words, mut quote, mut depth) = (vec![String::new()], None, 0);
        for c in rest.split_once('(').map_or("", |it| it.1).chars() {
            match (c, quote) {
                (_, Some(end)) if c == end => quote = None,
                ('\'' | '"', None) => quote = Some(c),
                ('[', None) if self == Self::Autotools => quote = Some(']'),
                (')', None) if depth == 0 => break,
                (',' | ' ' | '\t', None) | (':', None) if c != ':' || self == Self::Meson => {
                    words.push(String::new())
                }
                _ => {
                    depth += i32::from(quote.is_none()) * (i32::from(c == '(') - i32::from(c == ')'));
                    words.last_mut().into_iter().for_each(|word| word.push(c));
                }
            }
        }
        words.retain(|word| !word.is_empty());
        words
    }

    /// Sets the name, and what else the build's files state plainly.
    pub fn describe(self, draft: &mut Draft) -> Option<Version> {
        let words = self.declaration(&draft.root);
        let after = |key: &str| {
            words.iter().skip_while(|it| *it != key).nth(1).filter(|it| !it.contains(['$', '(', '[']))
        };
        let is_name = |it: &&String| {
            let is_macro = it.contains(['$', '(']) || (it.contains('_') && **it == it.to_uppercase());
            let is_file = it.contains('/') || it.ends_with(".c");
            it.len() > 1 && !is_macro && !is_file
        };
        let folder = draft.root.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let unversioned = folder.rsplit_once('-').filter(|it| it.1.parse::<Version>().is_ok());
        let name = draft
            .set_name(words.first().filter(is_name).map_or(unversioned.map_or(&*folder, |it| it.0), |it| it));
        let stated =
            if self == Self::Autotools { words.get(1) } else { after("version").or(after("VERSION")) };
        let stated = [
            stated.cloned(),
            Some(read(&draft.root, "VERSION").trim().to_owned()),
            super::survey::tagged_version(&draft.root),
            unversioned.map(|it| it.1.to_owned()),
        ];
        let version = stated.into_iter().flatten().find_map(|it| it.parse::<Version>().ok());
        draft.project().set_some("version", version.as_ref().map(Version::to_string));
        draft.project().set_some("license", after("license").map(String::as_str));
        draft.project().set_some("url", after("HOMEPAGE_URL").map(String::as_str));
        draft
            .package(&name)
            .set_some("summary", after("DESCRIPTION").map(|it| super::survey::summary(&name, it)));
        version
    }
}
