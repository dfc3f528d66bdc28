//! Checks of the RDMA plugins at the level of their traits, for a machine that has a device.
//!
//! `rdma-checks lanes TRANSPORT`, `rdma-checks rdmacm ADDRESS`, or `rdma-checks open TRANSPORT`, which makes a
//! lane or says why it cannot. Settings come from `UCX_*` variables.

mod connections;
mod lanes;
#[path = "../../../plugins/ib/src/engine/recorder.rs"]
mod recorder;
mod worker;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, slice, thread};

use ucx_plugin_api::log::{self, Level};
use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::{Device, Plugin, Result, fail};

/// Catches hangs, and measures nothing.
const TIME_LIMIT: Duration = Duration::from_secs(30);

fn settings() -> Settings {
    let mut settings = Settings::default();
    for (name, value) in env::vars() {
        name.strip_prefix("UCX_")
            .into_iter()
            .for_each(|name| settings.assign(name, &value, "the environment"));
    }
    settings
}

fn device(transport: &str) -> Result<Box<dyn Device>> {
    let plugin: &dyn Plugin = match transport {
        "srd" => &ucx_ib_efa::Efa,
        _ if transport.ends_with("mlx5") => &ucx_ib_mlx5::Mlx5,
        _ => &ucx_ib::Ib,
    };
    match plugin.devices(&settings())?.into_iter().find(|device| device.info().transport == transport) {
        Some(device) => Ok(device),
        None => fail!(NO_DEVICE, "no device has {transport}"),
    }
}

#[track_caller]
fn until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < TIME_LIMIT, "gave up waiting until {what}");
        thread::sleep(Duration::from_micros(20));
    }
}

unsafe extern "C" fn print(level: Level, text: *const u8, length: usize) {
    // SAFETY: a sink is given a whole line.
    eprintln!("{level:?}: {}", String::from_utf8_lossy(unsafe { slice::from_raw_parts(text, length) }));
}

fn main() -> ExitCode {
    log::install(Level::Warn, print);
    let arguments: Vec<_> = env::args().skip(1).collect();
    let outcome = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["lanes", transport] => device(transport).map(|device| lanes::check(&*device)),
        ["open", transport] => device(transport).and_then(|device| lanes::open(&*device)),
        ["echo", transport] => device(transport).map(|device| lanes::echo(&*device)),
        ["rdmacm", address] => connections::check(address.parse().expect("an IP address")),
        _ => panic!("usage: rdma-checks lanes|open TRANSPORT, or rdma-checks rdmacm ADDRESS"),
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
