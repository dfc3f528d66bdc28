//! A project in a temporary folder, and ways to run ucx-pack and other tools on it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;
use ucx_pack::format::read::{Contents, read_all};

pub const UCX_PACK: &str = env!("CARGO_BIN_EXE_ucx-pack");
pub const PACKAGING: &str = env!("CARGO_MANIFEST_DIR");

const DEMO: &str = "[project]\nname = \"demo\"\nversion = \"1.0.0\"\nlicense = \"MIT\"\n\
                    maintainer = \"Demo <demo@example.org>\"\n[package.demo]\nsummary = \"Demo\"";

pub struct Project {
    pub folder: PathBuf,
    holder: TempDir,
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
fn success(output: Output) -> String {
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}\n{}", String::from_utf8_lossy(&output.stderr));
    text
}

impl Project {
    pub fn empty() -> Self {
        let holder = tempfile::tempdir().unwrap();
        let folder = holder.path().join("project");
        fs::create_dir(&folder).unwrap();
        Self { folder, holder }
    }

    /// A copy of a folder below packaging/.
    pub fn copy_of(source: &str) -> Self {
        let project = Self::empty();
        project.sh(&format!("cp -R \"$PACKAGING\"/{source}/. . && rm -rf target dist"));
        // Cargo would take these for packages of this repository.
        project.sh("find . -name Cargo.toml.in | while read -r file; do mv $file ${file%.in}; done");
        project
    }

    pub fn greet() -> Self {
        Self::copy_of("examples/greet")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
        self
    }

    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) -> &Self {
        let text = self.read(name);
        assert_has(&text, &[old]);
        self.write(name, text.replacen(old, new, 1))
    }

    pub fn append(&self, text: &str) -> &Self {
        self.write("pack.toml", format!("{}\n{text}\n", self.read("pack.toml")))
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let own_folder = Path::new(UCX_PACK).parent().unwrap().display();
        command
            .current_dir(&self.folder)
            .env("PATH", format!("{own_folder}:{}", std::env::var("PATH").unwrap()))
            .env("PACKAGING", PACKAGING)
            .env("GNUPGHOME", self.holder.path().join("gnupg"))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .envs(["AUTHOR", "COMMITTER"].map(|role| (format!("GIT_{role}_NAME"), "Demo")))
            .envs(["AUTHOR", "COMMITTER"].map(|role| (format!("GIT_{role}_EMAIL"), "demo@example.org")))
            .env_remove("CARGO_TARGET_DIR")
            .env_remove("SOURCE_DATE_EPOCH");
        command
    }

    /// Runs a script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        success(self.command("bash").args(["-euo", "pipefail", "-c", script]).output().unwrap())
    }

    #[track_caller]
    pub fn pack(&self, args: &str) -> String {
        self.sh(&format!("ucx-pack {args}"))
    }

    #[track_caller]
    pub fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.pack(&format!("--json {args}"))).unwrap()
    }

    /// Runs ucx-pack, which must fail cleanly and mention `parts`. Returns its standard error.
    #[track_caller]
    pub fn refuses(&self, args: &str, parts: &[&str]) -> String {
        let output = self.command("bash").args(["-c", &format!("ucx-pack {args}")]).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{args}: {}\n{errors}", output.status);
        assert_has(&errors, parts);
        errors
    }

    /// Makes a gpg key whose name is its algorithm.
    pub fn make_key(&self, algorithm: &str) -> &Self {
        let generate =
            format!("gpg --batch --passphrase '' --quick-generate-key {algorithm} {algorithm} sign");
        self.sh(&format!("mkdir -p -m 700 \"$GNUPGHOME\" && {generate}"));
        self
    }

    /// Runs commands beside a throwaway root, with the scenarios' vocabulary.
    #[track_caller]
    pub fn in_sandbox(&self, manager: &str, include: &[&str], commands: &str) {
        let (here, scenarios) = (self.folder.display(), format!("{PACKAGING}/tests/scenarios"));
        let script = format!(
            "MANAGER={manager} SCENARIOS='{scenarios}'; cd {here}; . '{scenarios}/common.sh'; {commands}"
        );
        let include = include.iter().map(|package| format!("--include={package}"));
        success(self.command(UCX_PACK).args(["sandbox", &script]).args(include).output().unwrap());
    }

    /// Runs a script of tests/scenarios beside a throwaway root.
    #[track_caller]
    pub fn scenario(&self, name: &str, manager: &str, include: &[&str]) {
        self.in_sandbox(manager, include, &format!(". \"$SCENARIOS\"/{name}.sh"));
    }

    /// The names of the packages in a repository, without those of debug symbols.
    pub fn packages(&self, repository: &str) -> Vec<String> {
        let list = "for file in *.rpm *.deb; do case $file in \\**) ;; \
                    *.rpm) rpm -qp --nosignature --qf '%{name}\\n' $file;; *) dpkg-deb -f $file Package;; esac; done";
        let mut names: Vec<_> =
            self.sh(&format!("cd {repository}; {list}")).lines().map(str::to_owned).collect();
        names.sort();
        names
    }

    /// Fails unless two folders hold the same packages: the same versions, files, attributes, relations and
    /// scripts. Contents may differ, as those of two compilations do.
    #[track_caller]
    pub fn assert_same_packages(&self, ours: &str, theirs: &str) {
        for package in self.json(&format!("diff {ours} {theirs}"))["packages"].as_array().unwrap() {
            let (files, nothing) = (&package["files"], json!({ "added": [], "removed": [] }));
            assert_eq!(package["old_version"], package["new_version"], "{package:#}");
            assert!(files["added"] == json!([]) && files["removed"] == json!([]), "{package:#}");
            // dpkg-deb cannot name an account that the build machine lacks. There the postinst gives the file away.
            let differs = |pair: &Value| {
                let [ours, theirs] = [0, 1].map(|it| pair[it].as_str().unwrap());
                ours.replace("tally", "root") != theirs
            };
            assert!(!package["attributes"].as_object().unwrap().values().any(differs), "{package:#}");
            assert!(package["dependencies"] == nothing && package["scripts"] == nothing, "{package:#}");
        }
    }

    /// Has rpmbuild build the source RPM of `dist`, and holds the result against `dist`.
    #[track_caller]
    pub fn assert_rpmbuild_agrees(&self) {
        self.sh(
            "rm -rf ../top; rpmbuild --nodeps -D \"_topdir $PWD/../top\" --rebuild dist/rpm/source/*.rpm",
        );
        self.assert_same_packages("dist/rpm", "../top/RPMS");
    }

    /// The same for dpkg-buildpackage and the export, in a copy of the project.
    #[track_caller]
    pub fn assert_dpkg_agrees(&self) {
        self.sh("rm -rf ../debuild; mkdir ../debuild; cp -a . ../debuild/project; cd ../debuild/project; rm -rf dist target; \
                 ucx-pack export debian; dpkg-buildpackage -b -d -uc; cd ..; rm -rf project");
        self.assert_same_packages("dist/deb", "../debuild");
    }

    /// A project called demo, whose manifest goes on with `rest` in the table of its first package.
    pub fn demo(rest: &str) -> Self {
        let project = Self::empty();
        project.write("pack.toml", DEMO).append(rest);
        project
    }

    /// Adds a build that runs a script, with `$dest` and `$libdir`. `more` goes on in `[build]`.
    pub fn installer(&self, script: &str, more: &str) -> &Self {
        self.write("install.sh", format!("set -eu; dest=$1 libdir=$2\n{script}\n"));
        self.append(&format!(
            "[build]\ncommands = [[\"bash\", \"install.sh\", \"{{destdir}}\", \"{{libdir}}\"]]\n{more}"
        ))
    }

    pub fn commit(&self) -> &Self {
        self.sh(
            "[ -d .git ] || { git init -q; echo /dist >>.gitignore; }; git add -A; git commit -qm 'A change'",
        );
        self
    }

    /// The attributes of each file of a package in both formats, as `diff` words them.
    pub fn listings(&self, package: &str) -> [BTreeMap<String, String>; 2] {
        ["rpm", "deb"].map(|format| {
            let contents = self.contents(&format!("{format}/{package}"));
            contents.files.iter().map(|(path, file)| (path.clone(), file.attributes())).collect()
        })
    }

    pub fn contents(&self, key: &str) -> Contents {
        read_all(&self.path("dist")).unwrap().remove(key).unwrap()
    }

    /// A package's relations, one to a line.
    pub fn relations(&self, key: &str) -> String {
        self.contents(key).relations.iter().map(|(kind, text)| format!("{} {text}\n", kind.name())).collect()
    }

    /// Fails if rpmlint or lintian reports an error in `dist`, which must be signed.
    pub fn lint(&self) {
        self.sh("rpm --dbpath $PWD/rpmdb --import dist/rpm/*.asc; echo \"%_dbpath $PWD/rpmdb\" >.rpmmacros; \
                 HOME=$PWD rpmlint --rpmlintrc dist/rpm/*-rpmlintrc $(find dist/rpm -name '*.rpm') | tee lint; \
                 grep -q '; 0 errors' lint");
        self.sh("lintian --allow-root --fail-on error $(find dist/deb -name '*.deb')");
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if self.holder.path().join("gnupg").exists() {
            let _ = self.command("gpgconf").args(["--kill", "gpg-agent"]).status();
        }
    }
}
