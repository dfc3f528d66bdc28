//! For random trees and rules: rpm and dpkg install what the build staged, and the source packages rebuild
//! to the same. `SEEDS=FIRST..END` tries other seeds.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;
use ucx_pack::shell::quote;

use crate::support::Project;

const TOPS: [&str; 4] = ["/usr/share/demo", "/etc/demo", "/var/lib/demo", "/opt/demo"];
const NAMES: [&str; 20] = [
    "plain",
    "data.bin",
    ".hidden",
    "two words",
    "it's",
    "\"quoted\"",
    "100%",
    "%{name}",
    "$HOME",
    "a*b",
    "what?",
    "[x]",
    "{a,b}",
    "back\\slash",
    "-dash",
    "naïve",
    "日本語",
    "#hash",
    "a=b;c&d",
    "a-name-that-is-too-long-for-the-name-field-of-a-tar-header-when-it-follows-the-folders-above-it",
];
const PACKAGES: [&str; 3] = ["demo", "demo-b", "demo-c"];

#[derive(Clone)]
enum Kind {
    Folder,
    /// With the number of its content, which its other names share.
    File(usize),
    Link(String),
}

#[derive(Clone)]
struct Node {
    kind: Kind,
    mode: u32,
    owner: [&'static str; 2],
    /// None if it is excluded.
    package: Option<usize>,
}

struct Model {
    rng: Rng,
    nodes: BTreeMap<String, Node>,
    /// What installs the tree.
    script: String,
    /// The rules of each package.
    rules: [Vec<String>; 3],
}

fn is_within(top: &str, path: &str) -> bool {
    path == top || ucx_pack::pattern::is_below(top, path)
}

/// A TOML string for a pattern that matches just this path.
fn literal(path: &str) -> String {
    serde_json::to_string(&glob::Pattern::escape(path).replace('{', "{{")).unwrap()
}

impl Model {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn add(&mut self, path: String, kind: Kind) {
        let mode = match kind {
            Kind::Folder => self.pick(&[0o755, 0o755, 0o750, 0o700, 0o2775, 0o1777]),
            _ => self.pick(&[0o644, 0o644, 0o755, 0o600, 0o640, 0o444, 0o664, 0o4755, 0o2750]),
        };
        let owner = self.pick(&[["root"; 2], ["root"; 2], ["daemon"; 2], ["root", "adm"]]);
        let mut node = Node { kind, mode, owner, package: Some(0) };
        let place = format!("\"$dest\"{}", quote(&path));
        let first = self
            .nodes
            .iter()
            .find(|(_, it)| matches!((&it.kind, &node.kind), (Kind::File(a), Kind::File(b)) if a == b));
        let command = match (&node.kind, first) {
            (Kind::Link(target), _) => format!("ln -s -- {} {place}", quote(target)),
            (_, Some((first, twin))) => {
                node = twin.clone();
                format!("ln \"$dest\"{} {place}", quote(first))
            }
            (Kind::File(number), _) => format!("seq {} >{place}", number % 7 * 300),
            (Kind::Folder, _) => format!("mkdir -p {place}"),
        };
        writeln!(self.script, "{command}").unwrap();
        if !matches!(node.kind, Kind::Link(_)) {
            writeln!(self.script, "chown {} {place}; chmod 0{:04o} {place}", node.owner.join(":"), node.mode)
                .unwrap();
        }
        self.nodes.insert(path, node);
    }

    fn random_path(&mut self, wanted: impl Fn(&str, &Node) -> bool) -> Option<String> {
        let paths: Vec<_> =
            self.nodes.iter().filter(|(path, node)| wanted(path, node)).map(|it| it.0.clone()).collect();
        self.rng.choice(paths)
    }

    fn grow(&mut self) {
        TOPS.iter().for_each(|top| self.add((*top).to_owned(), Kind::Folder));
        for number in 0..self.rng.usize(25..50) {
            let folder = self.random_path(|_, it| matches!(it.kind, Kind::Folder)).unwrap();
            let name = self.pick(&NAMES);
            let path = format!("{folder}/{name}");
            let kind = match self.rng.u8(..10) {
                0..3 => Kind::Folder,
                // rpmbuild refuses a loop of links, so none has the name of a target.
                3 if !["plain", "two words", NAMES[19]].contains(&name) => Kind::Link(
                    self.pick(&["plain", "../two words", "/etc/demo", "./a//b", NAMES[19]]).to_owned(),
                ),
                4 | 5 => Kind::File(self.rng.usize(..3)),
                _ => Kind::File(number + 3),
            };
            if !self.nodes.contains_key(&path) {
                self.add(path, kind);
            }
        }
    }

    /// Hands subtrees to other packages, excludes some, and has later rules refine the earlier ones.
    fn share_out(&mut self) -> String {
        let (mut excluded, mut carved) = (Vec::new(), Vec::<String>::new());
        for package in [Some(1), Some(2), None] {
            let is_apart = |path: &str| carved.iter().all(|it| !is_within(it, path) && !is_within(path, it));
            let Some(top) = self.random_path(|path, _| !TOPS.contains(&path) && is_apart(path)) else {
                continue;
            };
            self.nodes.iter_mut().filter(|it| is_within(&top, it.0)).for_each(|it| it.1.package = package);
            match package {
                Some(package) => self.rules[package].push(format!("{{ installed = {} }}", literal(&top))),
                None => excluded.push(literal(&top)),
            }
            carved.push(top);
        }
        let carved = carved
            .iter()
            .filter(|it| self.nodes[*it].package.is_some())
            .map(|it| literal(it))
            .collect::<Vec<_>>()
            .join(", ");
        let patterns = self.pick(&[
            &["/*"][..],
            &["/*/demo", "/**/[ls]*/demo"],
            &["{datadir}/de?o", "{sysconfdir}", "/var/*", "/opt/demo"],
        ]);
        self.rules[0]
            .extend(patterns.iter().map(|it| format!("{{ installed = \"{it}\", exclude = [{carved}] }}")));
        for _ in 0..4 {
            let Some(path) =
                self.random_path(|_, it| matches!(it.kind, Kind::File(_)) && it.package.is_some())
            else {
                continue;
            };
            let (mode, user) = (self.pick(&[0o400, 0o640, 0o4750]), self.pick(&["root", "demo"]));
            let node = self.nodes.get_mut(&path).unwrap();
            (node.mode, node.owner[0]) = (mode, user);
            self.rules[node.package.unwrap()]
                .push(format!("{{ installed = {}, mode = {mode:#o}, user = \"{user}\" }}", literal(&path)));
        }
        format!("exclude = [{}]", excluded.join(", "))
    }

    /// What the script `list` must print of an installed root.
    fn expected(&self) -> Vec<String> {
        let lines = self.nodes.iter().filter(|it| it.1.package.is_some()).map(|(path, node)| {
            let attributes = format!("{:o} {}", node.mode, node.owner.join(":"));
            let is_twin = |(other, it): &(&String, &Node)| {
                let is_same = matches!((&it.kind, &node.kind), (Kind::File(a), Kind::File(b)) if a == b);
                let is_shared = !path.starts_with("/etc") && !other.starts_with("/etc");
                *other == path
                    || is_same
                        && is_shared
                        && (it.mode, it.owner, it.package) == (node.mode, node.owner, node.package)
            };
            match &node.kind {
                Kind::Folder => format!("{path} folder {attributes}"),
                Kind::Link(target) => format!("{path} link {target}"),
                Kind::File(number) => {
                    let size: usize = (1..=number % 7 * 300).map(|it| it.to_string().len() + 1).sum();
                    format!("{path} file {attributes} {size} {}", self.nodes.iter().filter(is_twin).count())
                }
            }
        });
        let mut lines: Vec<_> = lines.collect();
        lines.sort();
        lines
    }
}

fn try_seed(seed: u64) {
    let mut model = Model {
        rng: Rng::with_seed(seed),
        nodes: BTreeMap::new(),
        script: String::new(),
        rules: Default::default(),
    };
    model.grow();
    let exclusions = model.share_out();
    let tables = PACKAGES.iter().zip(&model.rules).map(|(name, rules)| {
        let heading = if *name == "demo" {
            "users.demo = {}".to_owned()
        } else {
            format!("[package.{name}]\nsummary = \"Part\"")
        };
        format!("{heading}\nfiles = [\n{}\n]\n", rules.join(",\n"))
    });
    let project = Project::demo(&tables.collect::<String>());
    println!(
        "seed {seed}:\n{}{}",
        model.script,
        project.installer(&model.script, &exclusions).read("pack.toml")
    );
    project.pack(&format!("build --source --compression {}", model.pick(&["none", "gzip", "zstd", "xz"])));
    project.sh("fakeroot=; ((EUID == 0)) || fakeroot=fakeroot; $fakeroot rpmbuild --nodeps -D \"_topdir $PWD/../top\" --rebuild dist/rpm/source/*.rpm");
    assert_eq!(project.pack("diff dist/rpm ../top/RPMS"), "No differences\n");
    project
        .sh("ucx-pack export debian; dpkg-buildpackage -b -d -uc; mkdir ../debuild; mv ../*.deb ../debuild");

    let list = format!(
        "inside find {} -type d -printf '%p folder %m %u:%g\\n' -o -type l -printf '%p link %l\\n' -o -printf '%p file %m %u:%g %s %n\\n'",
        TOPS.join(" ")
    );
    let with_dpkg = |folder: &str, name: &str| {
        format!(
            "cp {folder}/*.deb $ROOT/tmp; inside sh -c 'dpkg -i /tmp/*.deb'; {list} >../{name}; inside dpkg --purge demo demo-b demo-c; inside userdel demo"
        )
    };
    let commands = [
        format!(
            "rpm -i dist/rpm/*.rpm; {list} >../rpm; rpm -V --nodeps --nouser demo demo-b demo-c; rpm -e demo demo-b demo-c; inside userdel demo"
        ),
        with_dpkg("dist/deb", "deb"),
        with_dpkg("../debuild", "exported"),
    ];
    project.in_sandbox("dnf", &["libcap2-bin", "passwd", "systemd"], &commands.join("\n"));
    for name in ["rpm", "deb", "exported"] {
        let mut found: Vec<_> = project.read(&format!("../{name}")).lines().map(str::to_owned).collect();
        found.sort();
        let expected = model.expected();
        let lacks =
            |a: &[String], b: &[String]| a.iter().filter(|it| !b.contains(it)).cloned().collect::<Vec<_>>();
        assert!(
            found == expected,
            "seed {seed}: {name} has {:#?}, not {:#?}",
            lacks(&found, &expected),
            lacks(&expected, &found)
        );
    }
}

#[test]
fn what_is_installed_is_what_was_staged() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..3".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).for_each(try_seed);
}
