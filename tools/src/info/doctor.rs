//! `ucx_info doctor`: what makes UCX slow or unusable on this machine, and the command that fixes it.

use std::fs;
use std::path::Path;

use rustix::fs::{Access, access, statvfs};
use rustix::process::{Resource, getrlimit};
use serde_json::json;
use ucx_core::Status;
use ucx_core::config::Config;
use ucx_core::plugins::{KNOWN, Plugins, Report};
use ucx_plugin_api::Scope;

use crate::{Result, bail};

const RDMA_DEVICES: &str = "/sys/class/infiniband";
/// Less than this, and an ordinary job runs out.
const ENOUGH_LOCKED_MEMORY: u64 = 1 << 30;
const ENOUGH_SHARED_MEMORY: u64 = 128 << 20;
const ENOUGH_OPEN_FILES: u64 = 1024;
const NAMED_SETTINGS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Fine,
    /// Worth knowing, but no reason to fail.
    Note,
    Problem,
}

struct Finding {
    verdict: Verdict,
    check: &'static str,
    text: String,
    fix: Option<String>,
}

#[derive(Default)]
struct Findings {
    list: Vec<Finding>,
    check: &'static str,
}

impl Findings {
    fn add(&mut self, verdict: Verdict, text: impl Into<String>, fix: Option<String>) {
        self.list.push(Finding { verdict, check: self.check, text: text.into(), fix });
    }

    fn problem(&mut self, text: impl Into<String>, fix: impl Into<String>) {
        self.add(Verdict::Problem, text, Some(fix.into()));
    }

    /// Runs a check, and records what it returns if it found nothing else.
    fn run(&mut self, name: &'static str, check: impl FnOnce(&mut Self) -> String) {
        self.check = name;
        let before = self.list.len();
        let summary = check(self);
        if self.list.len() == before {
            self.add(Verdict::Fine, summary, None);
        }
    }
}

pub fn run(json: bool) -> Result {
    let loaded = Config::load();
    let config = loaded.clone().unwrap_or_default();
    let reports = Plugins::new(&config).report();
    let mut findings = Findings::default();
    findings.run("settings", |findings| {
        if let Err(error) = &loaded {
            findings.problem(&error.message, "correct or remove that setting");
        }
        settings(findings, &config, &reports)
    });
    findings.run("plugins", |findings| plugins(findings, &reports));
    findings.run("transports", |findings| transports(findings, &config));
    findings.run("rdma", |findings| rdma(findings, &reports));
    findings.run("locked memory", locked_memory);
    findings.run("single copy", |findings| single_copy(findings, &reports));
    findings.run("shared memory", shared_memory);
    findings.run("open files", open_files);

    let word = |verdict| match verdict {
        Verdict::Fine => "ok",
        Verdict::Note => "note",
        Verdict::Problem => "problem",
    };
    if json {
        let object = |Finding { verdict, check, text, fix }: &Finding| json!({ "verdict": word(*verdict), "check": check, "text": text, "fix": fix });
        println!("{:#}", json!({ "findings": findings.list.iter().map(object).collect::<Vec<_>>() }));
    } else {
        for Finding { verdict, check, text, fix } in &findings.list {
            println!("{:<8} {check}: {text}", word(*verdict));
            fix.iter().for_each(|fix| println!("{:<8} fix: {fix}", ""));
        }
    }
    match findings.list.iter().filter(|finding| finding.verdict == Verdict::Problem).count() {
        0 => Ok(()),
        1 => bail!("found a problem"),
        problems => bail!("found {problems} problems"),
    }
}

fn settings(findings: &mut Findings, config: &Config, reports: &[Report]) -> String {
    for warning in config.skipped() {
        findings.problem(warning, "correct or remove it");
    }
    let declared: Vec<_> = reports.iter().flat_map(|report| report.settings.clone()).collect();
    let (inert, others): (Vec<_>, Vec<_>) =
        config.unused(&declared).into_iter().partition(|unused| unused.inert.is_some());
    // A file that was saved from the C implementation has hundreds.
    inert
        .iter()
        .take(NAMED_SETTINGS)
        .for_each(|unused| findings.add(Verdict::Note, unused.to_string(), None));
    if inert.len() > NAMED_SETTINGS {
        let more = inert.len() - NAMED_SETTINGS;
        let text =
            format!("{more} more settings of the C implementation have no effect; `ucx_info -a` says why");
        findings.add(Verdict::Note, text, None);
    }
    for unused in others {
        let origin = &unused.assignment.origin;
        let remove =
            origin.strip_prefix('$').map_or(format!("edit {origin}"), |name| format!("unset {name}"));
        match unused.meant {
            Some(_) => findings.problem(unused.to_string(), remove),
            None => findings.add(Verdict::Note, unused.to_string(), None),
        }
    }
    match config.files() {
        [] => "no ucx.conf was found".into(),
        files => format!("read {}", join(files.iter().map(|file| file.display()))),
    }
}

fn plugins(findings: &mut Findings, reports: &[Report]) -> String {
    for report in reports {
        let Some(problem) = &report.problem else { continue };
        let file = report.path.as_deref().unwrap_or(Path::new(&report.name)).display();
        let text = format!("{file}: {problem}");
        match (problem.status, report.known) {
            (Status::NO_DEVICE, _) => findings.add(Verdict::Note, format!("{file} is idle: {problem}"), None),
            (Status::INVALID_PARAM, _) => findings.problem(text, "correct or remove that setting"),
            (_, Some(known)) => findings.problem(text, package_command("reinstall", known.package)),
            (_, None) => findings.problem(text, "build it again for this release, or remove it"),
        }
    }
    match reports {
        [] => "none is installed".into(),
        _ => join(reports.iter().map(|report| &report.name)),
    }
}

fn transports(findings: &mut Findings, config: &Config) -> String {
    let devices = super::devices::allowed(config);
    let names: Vec<_> = devices.iter().map(|device| device.transport.as_str()).collect();
    let plugins = Plugins::new(config);
    plugins.devices();
    for problem in plugins.selection_problems(&names) {
        findings.problem(format!("UCX_TLS: {problem}"), "supply what it lacks, or take it out of UCX_TLS");
    }
    let ports: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
    for missing in plugins.missing_devices(&ports) {
        findings.problem(
            format!("UCX_NET_DEVICES: {missing} is not usable"),
            "choose a device from `ucx_info -d`",
        );
    }
    if devices.is_empty() {
        findings.problem("UCX_TLS and UCX_NET_DEVICES leave no transport", "unset UCX_TLS UCX_NET_DEVICES");
    } else if devices.iter().all(|device| device.traits.scope != Scope::Network) {
        findings.add(Verdict::Note, "no transport reaches other hosts", None);
    }
    join(devices.iter().map(|device| format!("{}/{}", device.transport, device.name)))
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
    names.sort();
    names
}

fn rdma(findings: &mut Findings, reports: &[Report]) -> String {
    let cards = names_in(RDMA_DEVICES);
    if cards.is_empty() {
        return "this machine has no RDMA device".into();
    }
    let is_installed = |stem| reports.iter().any(|report| report.name == stem);
    for known in KNOWN.iter().filter(|known| known.hardware.is_some() && known.has_hardware()) {
        if !is_installed(known.stem) {
            let verdict = if known.package == "ucx-ib" { Verdict::Problem } else { Verdict::Note };
            let (cards, transports) = (join(&cards), join(known.transports));
            let text =
                format!("this machine has {cards}, but without {} there is no {transports}", known.package);
            findings.add(verdict, text, Some(package_command("install", known.package)));
        }
    }
    let mut active = 0;
    for card in &cards {
        for port in names_in(format!("{RDMA_DEVICES}/{card}/ports")) {
            let state =
                fs::read_to_string(format!("{RDMA_DEVICES}/{card}/ports/{port}/state")).unwrap_or_default();
            match state.split_whitespace().last() {
                Some("ACTIVE") => active += 1,
                state => {
                    findings.add(Verdict::Note, format!("{card}:{port} is {}", state.unwrap_or("down")), None)
                }
            }
        }
    }
    let idle = |report: &Report| report.name == "libuct_ib" && report.devices.is_empty();
    if active > 0 && reports.iter().any(idle) {
        let fix = "install the card's verbs provider, and check that /dev/infiniband/uverbs* can be opened";
        findings.problem("a port is active, but ucx-ib can use none", fix);
    }
    join(&cards)
}

fn locked_memory(findings: &mut Findings) -> String {
    let Some(bytes) = getrlimit(Resource::Memlock).current else { return "unlimited".into() };
    let text = format!("the limit is {} KiB", bytes >> 10);
    if names_in(RDMA_DEVICES).is_empty() {
        return format!("{text}, which matters only to RDMA");
    }
    if bytes < ENOUGH_LOCKED_MEMORY {
        let fix =
            "echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/rdma.conf, and log in again";
        findings.problem(format!("{text}, and RDMA locks every buffer that it uses"), fix);
    }
    text
}

fn single_copy(findings: &mut Findings, reports: &[Report]) -> String {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let slower = "large messages on this host are copied twice";
    let offered: Vec<_> = reports.iter().filter_map(|report| report.single_copy.as_deref()).collect();
    match (scope.trim(), reports.iter().find(|report| report.name == "libuct_cma")) {
        // Neither Yama nor seccomp's usual profile has a say over the kernel modules.
        _ if offered.iter().any(|&name| name != "cma") => {}
        (_, None) => {
            findings.add(
                Verdict::Note,
                format!("without ucx-cma, {slower}"),
                Some(package_command("install", "ucx-cma")),
            );
        }
        ("2", _) => findings.problem(
            format!("kernel.yama.ptrace_scope is 2, so for ordinary users {slower}"),
            "sudo sysctl kernel.yama.ptrace_scope=1",
        ),
        ("3", _) => findings.problem(
            format!("kernel.yama.ptrace_scope is 3, so {slower}"),
            "set kernel.yama.ptrace_scope=1 in /etc/sysctl.d, and reboot",
        ),
        (_, Some(Report { problem: Some(problem), .. })) if problem.status == Status::NO_DEVICE => {
            findings.problem(
                format!("process_vm_readv is refused, so {slower}"),
                "docker run --cap-add SYS_PTRACE ...",
            );
        }
        ("1", _) => findings.add(
            Verdict::Note,
            format!("kernel.yama.ptrace_scope is 1: between processes with no launcher in common, {slower}"),
            Some("export UCX_CMA_PTRACER=any".into()),
        ),
        _ => {}
    }
    if offered.is_empty() { "none".into() } else { offered.join(", ") }
}

fn shared_memory(findings: &mut Findings) -> String {
    let is_writable = access("/dev/shm", Access::WRITE_OK).is_ok();
    let free = statvfs("/dev/shm").map_or(0, |usage| usage.f_bavail.saturating_mul(usage.f_frsize));
    let text = format!("/dev/shm has {} MiB free", free >> 20);
    if !is_writable {
        findings.problem(
            "/dev/shm cannot be written, so processes in different network namespaces cannot share memory",
            "sudo mount -t tmpfs -o mode=1777 tmpfs /dev/shm",
        );
    } else if free < ENOUGH_SHARED_MEMORY {
        let fix = "sudo mount -o remount,size=50% /dev/shm, or docker run --shm-size=1g ...";
        findings.add(
            Verdict::Note,
            format!("{text}; UCX needs no room there, but an MPI does"),
            Some(fix.into()),
        );
    }
    text
}

fn open_files(findings: &mut Findings) -> String {
    let Some(files) = getrlimit(Resource::Nofile).maximum else { return "unlimited".into() };
    if files < ENOUGH_OPEN_FILES {
        findings.problem(
            format!("the hard limit is {files}, and each peer takes one"),
            "raise nofile in /etc/security/limits.conf",
        );
    }
    format!("the hard limit is {files}")
}

/// `action` is `install` or `reinstall`.
fn package_command(action: &str, package: &str) -> String {
    let has = |program: &str| Path::new("/usr/bin").join(program).exists();
    match ["apt-get", "dnf", "zypper", "yum"].into_iter().find(|program| has(program)).unwrap_or("dnf") {
        "zypper" if action == "reinstall" => format!("sudo zypper install --force open{package}"),
        "zypper" => format!("sudo zypper install open{package}"),
        "apt-get" if action == "reinstall" => format!("sudo apt-get install --reinstall {package}"),
        program => format!("sudo {program} {action} {package}"),
    }
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
