//! `ucx_perftest`.

mod channel;
mod classic;
pub mod cli;
mod meter;
mod offload;
mod plan;
mod report;
mod session;

use std::ffi::OsString;
use std::sync::Arc;

use channel::Channel;
pub use cli::Cli;
pub use meter::Meter;
pub use plan::Planned;
use serde_json::json;
pub use session::{Outcome, Role, Seat, Side};
use ucx_core::config::Config;

use crate::Result;

/// `arguments` are those that gave `cli`. Batch files add to them.
pub fn run(cli: Cli, arguments: &[OsString], side: Side) -> Result {
    let mut config = Config::load()?;
    if cli.output.quiet {
        config.set("LOG_LEVEL", "fatal")?;
    }
    ucx_core::logging::init(&config);
    let cli = Arc::new(cli);
    if cli.server.is_none() && !cli.loopback {
        return Channel::open(&cli, &config)?.telling_failure(|channel| serve(&cli, &config, side, channel));
    }
    let arguments = arguments.iter().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let tests = plan::plan(&cli, arguments.collect())?;
    let is_misled = |Planned { test, .. }: &Planned| {
        !test.is_classic() && (test.transport.is_some() || test.device.is_some())
    };
    if tests.iter().any(is_misled) {
        ucx_plugin_api::log!(
            Warn,
            "-x and -d count only in the classic tests; set UCX_TLS and UCX_NET_DEVICES"
        );
    }
    if cli.loopback {
        return measure(&cli, &config, side, tests, None);
    }
    Channel::open(&cli, &config)?.telling_failure(|channel| {
        measure(&cli, &config, side, tests, Some(channel))?;
        channel.send(&json!({ "test": null }))
    })
}

fn measure(
    cli: &Arc<Cli>,
    config: &Config,
    side: Side,
    tests: Vec<Planned>,
    mut channel: Option<&mut Channel>,
) -> Result {
    let role = if channel.is_some() { Role::Client } else { Role::Both };
    if let ([only], Role::Both) = (&tests[..], role) {
        cli.output.describe(only);
    }
    cli.output.heading(&plan::headings(cli), &tests);
    for planned in tests.into_iter().map(Arc::new) {
        cli.output.begin(&planned);
        if let Some(channel) = &mut channel {
            channel.send(&json!({ "test": planned.arguments }))?;
        }
        let outcome = session::run(cli, config, side, &planned, role, channel.as_deref_mut())?;
        cli.output.result(&planned, &outcome.reading, &outcome.protocol);
    }
    Ok(())
}

fn serve(cli: &Arc<Cli>, config: &Config, side: Side, channel: &mut Channel) -> Result {
    while let Some(arguments) = serde_json::from_value(channel.expect("test")?)? {
        let planned = Arc::new(Planned::parse(Vec::new(), arguments)?);
        cli.output.describe(&planned);
        cli.output.close_description();
        session::run(cli, config, side, &planned, Role::Server, Some(channel))?;
    }
    Ok(())
}
