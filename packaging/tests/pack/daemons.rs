//! Accounts, units and scripts, in roots that have systemd but do not run it. tests/long.rs boots one.

use std::fs;

use crate::support::{PACKAGING, Project, assert_has};

fn tally() -> Project {
    Project::copy_of("examples/tally")
}

fn sets_a_daemon_up(manager: &str, target: &str) {
    let project = tally();
    let rules = r#"{ from = "tally.c", to = "{libexecdir}/tally/it's 100%", mode = 0o2750, group = "tally", caps = "cap_net_raw=p" },"#;
    project.edit("pack.toml", "    { installed", &format!("{rules}{{ installed"));
    project.pack(&format!("build --target {target} --out old"));
    project.edit("pack.toml", "lib/tally\", user", "lib/tally\", mode = 0o750, user").pack("bump 1.1.0");
    project.pack(&format!("build --target {target} --out new"));
    project.scenario("daemon", manager, &["libcap2-bin", "passwd", "systemd"]);
}

#[test]
fn dnf_sets_a_daemon_up() {
    sets_a_daemon_up("dnf", "rpm");
}

#[test]
fn apt_sets_a_daemon_up() {
    sets_a_daemon_up("apt-get", "deb");
}

#[test]
fn the_daemon_passes_the_linters() {
    let project = tally();
    project.make_key("ed25519").pack("build --source --sign ed25519");
    project.lint();
}

#[test]
fn a_script_runs_as_it_is_written_in_both_formats_and_in_the_exports() {
    let text = "%files\n%if 0 %{name} %(touch ran) \\%{ #PACKAGE# {bindir} ${{x}} 'one' \"two\" \\\nEND_0\n)";
    let project = Project::demo(
        r#"scripts.pre_install = { file = "note.sh" }
        scripts.post_install = ["cat >>/log <<'X'\nTEXT\nX\nexit 0", { text = "echo never >>/log", when = false }, "echo $sysconfdir >>/log"]
        scripts.pre_remove = { file = "note.sh" }
        scripts.post_remove = "echo gone >>/log"
        scripts.purge = "echo $ACTION >>/log""#,
    );
    project.edit("pack.toml", "TEXT", serde_json::to_string(text).unwrap().trim_matches('"'));
    project
        .write("note.sh", "\u{feff}#!/bin/bash\r\n[[ $ACTION ]] && echo \"$ACTION\" >>/log\r\n")
        .pack("build --source");
    project.assert_rpmbuild_agrees();
    project.assert_dpkg_agrees();
    project.in_sandbox(
        "dnf",
        &[],
        "rpm -i dist/rpm/*.rpm; rpm -e demo; cp dist/deb/*.deb $ROOT/tmp; \
         inside sh -ec 'dpkg -i /tmp/*.deb; dpkg -i /tmp/*.deb; dpkg --purge demo'; cp $ROOT/log .",
    );
    let [install, upgrade] = ["install", "upgrade"].map(|action| format!("{action}\n{text}\n/etc\n"));
    assert_eq!(
        project.read("log"),
        format!("{install}remove\ngone\n{install}{upgrade}remove\ngone\npurge\n")
    );

    Project::demo("scripts.pre_remove = 'if true'").refuses("build", &["pack.toml:", "not one for /bin/sh"]);
}

#[test]
fn a_shipped_sysusers_file_makes_its_accounts() {
    let project = Project::demo(
        r#"files = [{ from = "demo.conf", to = "{sysusersdir}/" }, { folder = "/srv/demo", user = "worker" }]"#,
    );
    project
        .write(
            "demo.conf",
            "# Comment\nm worker staff\ng crew 731\nu worker 732:crew \"It's $(me)\" /srv/demo\n",
        )
        .pack("build --target deb");
    let checks = "use_repository dist; install demo; same \"$(inside id worker)\" 'uid=732(worker) gid=731(crew) groups=731(crew),50(staff)'; \
                  grep -F \"It's \\$(me):/srv/demo:\" $ROOT/etc/passwd; same $(inside stat -c %U /srv/demo) worker";
    project.in_sandbox("apt-get", &["libcap2-bin", "passwd", "systemd"], checks);
}

#[test]
fn the_options_of_a_unit_decide_its_scripts() {
    let units = ["a.service", "b.service", "c@.service", "a.socket"]
        .map(|it| format!("{{ text = \"\", to = \"{{unitdir}}/{it}\" }}"));
    let options = "services.\"a.service\" = { enable = true, start = true }\nservices.\"b.service\" = { enable = false, restart = false }";
    let project = Project::demo(&format!("files = [{}]\n{options}", units.join(",")));
    project.pack("build");
    let [rpm, deb] = ["rpm/demo", "deb/demo"].map(|key| project.contents(key).scripts);
    assert_has(&rpm["post"], &["preset a.socket >", "enable a.service >", "start a.service >"]);
    assert_has(&rpm["postun"], &["try-restart a.socket a.service 'c@*.service' >"]);
    assert_has(
        &deb["postinst"],
        &["debian-installed b.service", "invoke restart a.socket a.service >", "try-restart 'c@*.service' >"],
    );
    project
        .edit("pack.toml", "\"b.service\"", "\"d.service\"")
        .refuses("build", &["unknown unit `d.service`"]);
}

/// Runs the `sh` blocks of the page as one script.
#[test]
fn the_manual_takes_a_newcomer_to_a_packaged_daemon() {
    let (project, page) =
        (Project::empty(), fs::read_to_string(format!("{PACKAGING}/../docs/packaging-daemon.md")).unwrap());
    let blocks = page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let script: String =
        blocks.filter(|(kind, _)| *kind == "sh").map(|(_, commands)| format!("{commands}\n")).collect();
    let log = project.sh(&format!("exec 2>&1\n{script}"));
    assert_has(&log, &["they upgrade to 1.1.0-1", "verified with dnf", "verified with apt-get"]);
}
