//! `ucx_info`.

mod devices;
mod doctor;
mod machine;
mod objects;

use std::env;

use clap::{Parser, ValueEnum};
use serde_json::{Map, Value, json};
use ucx_core::config::{Config, Entry, INERT, Inert, Listing, Property, Style};
use ucx_core::logging;
use ucx_core::plugins::{KNOWN, Plugins, installed_folder};

use crate::{Result, bail};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Shows what UCX can use on this machine, how it is set up, and why.
#[derive(Debug, Parser)]
#[command(name = "ucx_info", arg_required_else_help = true, args_override_self = true)]
pub struct Cli {
    command: Option<Command>,
    /// Show the version
    #[arg(short = 'v')]
    show_version: bool,
    /// Show the build's properties, and which plugins are installed
    #[arg(short = 'b')]
    build: bool,
    /// Show the processor and the machine, as the filters of ucx.conf see them
    #[arg(short = 's')]
    system: bool,
    /// Show where each network device sits: its PCI address and link, its NUMA node and the nearest processors
    #[arg(short = 'T')]
    topology: bool,
    /// Measure how fast one processor copies memory, at each size
    #[arg(short = 'M')]
    copy_bandwidth: bool,
    /// Show the sizes of the library's objects, without what they point to
    #[arg(short = 'y')]
    types: bool,
    /// Show the transports, their devices, and why any plugin is idle
    #[arg(short = 'd')]
    devices: bool,
    /// With -d, show only this transport
    #[arg(short = 't', value_name = "NAME", requires = "devices")]
    transport: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Show the settings
    #[arg(short = 'c', help_heading = "Settings")]
    settings: bool,
    /// Show the settings, each with its explanation
    #[arg(short = 'f', help_heading = "Settings")]
    explained: bool,
    /// Show only the settings whose names hold this text
    #[arg(short = 'F', value_name = "TEXT", help_heading = "Settings")]
    filter: Option<String>,
    /// Comment out the settings that have their defaults
    #[arg(short = 'C', help_heading = "Settings")]
    comment_out_defaults: bool,
    /// Also show the names that nothing reads: those that were given a value, and the C implementation's
    #[arg(short = 'a', help_heading = "Settings")]
    unused: bool,
    /// Show the file and line, or the variable, that set each value
    #[arg(long, help_heading = "Settings")]
    origin: bool,

    #[command(flatten, next_help_heading = "Objects")]
    objects: objects::Options,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Command {
    /// Check the machine and the settings, and say how to fix what is wrong
    Doctor,
}

/// One answer, for people and for programs.
struct Section {
    name: &'static str,
    text: String,
    json: Value,
}

/// `commit` is empty for a release.
pub fn run(cli: Cli, commit: &str) -> Result {
    if let Some(Command::Doctor) = cli.command {
        return doctor::run(cli.json);
    }
    // The version is the first thing that anyone asks for when the settings are broken.
    let config = || Config::load().inspect(logging::init);
    let mut sections = Vec::new();
    if cli.show_version {
        sections.push(version(commit));
    }
    if cli.system {
        sections.push(system());
    }
    if cli.build {
        sections.push(build(&Config::load().unwrap_or_default()));
    }
    if cli.types {
        sections.push(machine::types());
    }
    if cli.topology {
        sections.push(machine::topology(&config()?));
    }
    if cli.copy_bandwidth {
        sections.push(machine::copy_bandwidth());
    }
    if cli.devices {
        sections.push(devices::section(&config()?, cli.transport.as_deref())?);
    }
    if cli.settings
        || cli.explained
        || cli.comment_out_defaults
        || cli.unused
        || cli.origin
        || cli.filter.is_some()
    {
        sections.push(settings(&cli, &config()?));
        sections.extend(cli.unused.then(|| without_effect(cli.filter.as_deref().unwrap_or_default())));
    }
    if cli.objects.any() {
        sections.extend(objects::sections(&cli.objects, config()?)?);
    }
    if sections.is_empty() {
        bail!("say what to show, such as -d for the devices; see ucx_info -h");
    }
    if cli.json {
        let named = sections.into_iter().map(|section| (section.name.into(), section.json));
        println!("{:#}", Value::from(Map::from_iter(named)));
    } else {
        sections.iter().for_each(|section| print!("{}", section.text));
    }
    Ok(())
}

fn version(commit: &str) -> Section {
    let plugins = installed_folder();
    let library =
        plugins.as_ref().map(|folder| folder.with_file_name("libucp.so.0")).filter(|file| file.exists());
    let library = library.or_else(|| env::current_exe().ok()).unwrap_or_default().display().to_string();
    let commit = Some(commit).filter(|it| !it.is_empty());
    let origin = commit.map(|it| format!("# Built from commit {it}\n")).unwrap_or_default();
    let text = format!(
        "# Library version: {VERSION}\n# Library path: {library}\n# API headers version: {VERSION}\n\
         {origin}# An independent implementation of UCX, in Rust. It does not talk to the C implementation.\n"
    );
    Section {
        name: "version",
        text,
        json: json!({ "version": VERSION, "commit": commit, "library": library, "independent": true }),
    }
}

fn system() -> Section {
    let properties = Property::NAMES.map(|(name, property)| (name, property.values()));
    let line = |(name, values): &(&str, Vec<String>)| match &values[..] {
        [] => format!("# {name}: unknown\n"),
        [first, others @ ..] => others
            .iter()
            .fold(format!("# {name}: {first}\n"), |text, other| format!("{text}#   also: {other}\n")),
    };
    let text = properties.iter().map(line).collect();
    let named = properties.map(|(name, values)| (name.to_lowercase().replace(' ', "_"), json!(values)));
    Section { name: "system", text, json: Map::from_iter(named).into() }
}

fn build(config: &Config) -> Section {
    let installed = Plugins::new(config);
    let mut defines = vec![
        ("PACKAGE_NAME".to_owned(), json!("ucx")),
        ("PACKAGE_VERSION".into(), json!(VERSION)),
        ("UCX_ARCH".into(), json!(env::consts::ARCH)),
        ("UCX_MODULE_DIR".into(), json!(installed_folder().unwrap_or_default().display().to_string())),
        ("ENABLE_MT".into(), json!(1)),
        ("ENABLE_ASSERT".into(), json!(u8::from(cfg!(debug_assertions)))),
    ];
    defines.extend(KNOWN.iter().map(|known| {
        let switch = known.package.rsplit('-').next().unwrap_or_default().to_uppercase();
        (format!("HAVE_{switch}"), json!(u8::from(installed.of_package(known.package).is_ok())))
    }));
    let text = defines.iter().map(|(name, value)| format!("#define {name:<25} {value}\n")).collect();
    Section { name: "build", text, json: Map::from_iter(defines).into() }
}

/// The settings of the C implementation that mean nothing here, as comments.
fn without_effect(filter: &str) -> Section {
    let (filter, mut text, mut groups) = (filter.to_uppercase(), String::new(), Vec::new());
    for inert in INERT {
        let spellings = |name| inert.prefixes().map(move |prefix| format!("UCX_{prefix}{name}"));
        // A name under a wildcard is found only by itself.
        let is_it = Inert::find(filter.trim_start_matches("UCX_"))
            .is_some_and(|found| found.names().eq(inert.names()));
        let is_wanted = |name: &String| name.contains(&filter) || (is_it && name.ends_with('*'));
        let names: Vec<_> = inert.names().flat_map(spellings).filter(is_wanted).collect();
        if !names.is_empty() {
            text += &format!("#\n# No effect, since {}:\n", inert.reason);
            names.iter().for_each(|name| text += &format!("#   {name}\n"));
            groups.push(json!({ "reason": inert.reason, "names": names }));
        }
    }
    Section { name: "without_effect", text, json: groups.into() }
}

fn settings(cli: &Cli, config: &Config) -> Section {
    let declared: Vec<_> =
        Plugins::new(config).report().into_iter().flat_map(|report| report.settings).collect();
    let mut entries = config.entries(declared.clone());
    if cli.unused {
        entries.extend(config.unused_entries(&declared));
    }
    if let Some(filter) = cli.filter.as_deref().map(str::to_uppercase) {
        entries.retain(|entry| entry.name.contains(&filter));
    }
    let object = |Entry { name, value, origin, declaration }: &Entry| {
        let (default, syntax, help) = (&declaration.default, &declaration.syntax, &declaration.help);
        let inherits: Vec<_> = declaration.names().skip(1).map(|name| format!("UCX_{name}")).collect();
        json!({
            "name": name, "value": value, "origin": origin, "inherits": inherits,
            "default": default, "syntax": syntax, "help": help,
        })
    };
    let json = entries.iter().map(object).collect();
    let style =
        Style { help: cli.explained, origins: cli.origin, comment_out_defaults: cli.comment_out_defaults };
    Section { name: "settings", text: Listing { entries, style }.to_string(), json }
}
