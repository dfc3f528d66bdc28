//! `verify --from`, on changes that package managers get wrong unless they are told.

use crate::support::{Project, assert_has};

const OLD: &str = r#"files = [
    { text = "a", to = "{sysconfdir}/demo/kept.conf" }, { text = "b", to = "{sysconfdir}/demo/gone.conf" },
    { text = "c", to = "{sysconfdir}/demo.conf" }, { text = "d", to = "{datadir}/demo/manual/index" },
    { text = "e", to = "{datadir}/demo/v1/index" }, { link = "v1", to = "{datadir}/demo/current" },
]
[package.demo-dropped]
summary = "Dropped"
files = [{ text = "f", to = "{datadir}/demo/dropped" }]
[package.demo-old]
summary = "Renamed"
files = [{ text = "[Install]\nWantedBy=multi-user.target\n", to = "{unitdir}/demo.service" }, { text = "g", to = "{sysconfdir}/unit.conf" }]"#;

const NEW: &str = r#"files = [
    { text = "A", to = "{sysconfdir}/demo/kept.conf" }, { text = "C", to = "{sysconfdir}/demo/moved.conf" },
    { text = "d", to = "{datadir}/demo/html/index" }, { link = "html", to = "{datadir}/demo/manual" },
    { text = "E", to = "{datadir}/demo/current/index" },
]
obsoletes = ["demo-dropped"]
upgrades = [
    { removed_config = "{sysconfdir}/demo/gone.conf" },
    { moved_config = "{sysconfdir}/demo.conf", to = "{sysconfdir}/demo/moved.conf" },
    { folder_to_link = "{datadir}/demo/manual", target = "html" },
    { link_to_folder = "{datadir}/demo/current", target = "v1" },
]
[package.demo-new]
summary = "Renamed"
renamed_from = ["demo-old"]
files = [{ text = "[Install]\nWantedBy=multi-user.target\n", to = "{unitdir}/demo.service" }, { text = "G", to = "{sysconfdir}/unit.conf" }]"#;

fn with_old_build(targets: &str) -> Project {
    let (old, project) = (Project::demo(OLD), Project::demo(NEW));
    old.append("[target.suse]\nfamily = \"suse\"")
        .pack(&format!("build --target {targets} --out {}", project.path("old").display()));
    project.append("[target.suse]\nfamily = \"suse\"").edit("pack.toml", "1.0.0", "2.0.0");
    project
}

#[test]
fn declared_changes_upgrade_with_every_manager() {
    let project = with_old_build("rpm,deb,suse");
    let report = project.pack("build --target rpm,deb,suse --source --from old");
    assert_has(&report, &["verified with dnf", "verified with apt-get", "verified with zypper"]);
    project.assert_rpmbuild_agrees();
    project.assert_dpkg_agrees();
    assert_has(
        &project.pack("diff old dist"),
        &["~ file /usr/share/demo/manual: folder 0755 root:root -> link to html", "+ script pretrans"],
    );
}

#[test]
fn an_edit_moves_with_its_file_and_a_unit_stays_enabled_through_a_renaming() {
    for (manager, target) in [("dnf", "rpm"), ("apt-get", "deb")] {
        let project = with_old_build(target);
        project.pack(&format!("build --target {target}"));
        let commands = "use_repository old; install demo-old; echo mine >$ROOT/etc/demo.conf; use_repository dist; upgrade; \
                        [ $MANAGER = dnf ] || apt-get purge demo-old; \
                        same \"$(cat $ROOT/etc/demo/moved.conf) $(inside systemctl is-enabled demo.service)\" 'mine enabled'; \
                        same \"$(ls $ROOT/usr/share/demo | xargs)\" 'current html manual'";
        project.in_sandbox(manager, &["systemd"], commands);
    }
}

#[test]
fn a_change_that_is_not_declared_fails_with_the_line_to_add() {
    let project = with_old_build("rpm,deb");
    let clean = project.read("pack.toml");
    let cases = [
        ("rpm", "obsoletes", "obsoletes = [\"demo-dropped\"]"),
        ("deb", "folder_to_link", "{ folder_to_link = \"/usr/share/demo/manual\", target = \"html\" }"),
        ("deb", "removed_config", "{ removed_config = \"/etc/demo/gone.conf\" }"),
    ];
    for (target, field, advice) in cases {
        project.write(
            "pack.toml",
            clean.lines().filter(|line| !line.contains(field)).collect::<Vec<_>>().join("\n"),
        );
        project.refuses(&format!("build --target {target} --from old/{target}"), &[advice]);
    }
    project.refuses("verify --out old --from old", &["is not newer than"]);
}
