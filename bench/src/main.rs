//! Runs each case on several UCX libraries in turn, and prints how many times better the first is than the
//! best of the others.

mod cases;
mod clients;
mod rust_client;

use std::error::Error;
use std::process::ExitCode;

use cases::Case;
use clients::{Clients, Contender};

const USAGE: &str = "usage: ucx-bench OUR_LIB_DIR PEER[:PEER...] [--rounds N] [NAME_PREFIX | NAME-SIZE]...
A peer is a folder with a libucp.so.0, or ob1, libfabric or bare.";
/// The plot has this many marks for each doubling of the ratio.
const MARKS: f64 = 6.0;
/// No row counts as more in the geometric mean, which a few would otherwise carry.
const CAP: f64 = 4.0;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// Prints a row for each of the case's sizes, and returns their ratios. The first contender is ours.
fn compare(clients: &Clients<'_>, case: &Case, contenders: &[Contender], rounds: usize) -> Result<Vec<f64>> {
    let entrants: Vec<usize> =
        (0..contenders.len()).filter(|&number| contenders[number].runs(case)).collect();
    if entrants.len() < 2 {
        return Ok(Vec::new());
    }
    let round = |_| entrants.iter().map(|&number| clients.run(case, &contenders[number])).collect();
    let rounds: Vec<Vec<Vec<f64>>> = (0..rounds).map(round).collect::<Result<_>>()?;
    let row = |(at, size)| {
        // Runs of one round are close in time, so a machine that changes its pace changes both.
        let against =
            |peer: usize| (median(rounds.iter().map(|costs| costs[peer][at] / costs[0][at])), entrants[peer]);
        let (ratio, peer) =
            (1..entrants.len()).map(against).min_by(|one, other| one.0.total_cmp(&other.0))?;
        let (label, ours) =
            (format!("{}-{size}", case.name), median(rounds.iter().map(|costs| costs[0][at])));
        let bar = if ratio < 1.0 { "-" } else { "+" }.repeat((ratio.log2().abs() * MARKS).round() as usize);
        println!("{label:38}{ours:13.1}{:13.1}{peer:5}{ratio:8.2}  {bar}", ours * ratio);
        Some(ratio)
    };
    Ok(case.sizes.iter().enumerate().filter_map(row).collect())
}

fn run(arguments: &[String]) -> Result<()> {
    let (ours, peers, rest) = match arguments {
        [flag, rest @ ..] if flag == rust_client::FLAG => return rust_client::run(rest),
        [ours, peers, rest @ ..] => (ours, peers, rest),
        _ => return Err(USAGE.into()),
    };
    let (rounds, prefixes) = match rest {
        [flag, rounds, prefixes @ ..] if flag == "--rounds" => {
            (rounds.parse().ok().filter(|&n: &usize| n > 0).ok_or(USAGE)?, prefixes)
        }
        prefixes => (5, prefixes),
    };
    let ours = clients::library(ours)?;
    let mut contenders = vec![Contender::Ours(ours.clone())];
    for peer in peers.split(':') {
        println!("peer {}: {peer}", contenders.len());
        contenders.push(Contender::peer(peer)?);
    }

    println!("{:38}{:>13}{:>13}{:>5}{:>8}", "case", "ours", "best peer", "no.", "ratio");
    let (clients, mut ratios) = (Clients::new(&ours)?, Vec::new());
    for case in cases::chosen(prefixes) {
        ratios.extend(compare(&clients, &case, &contenders, rounds)?);
    }
    let worst = ratios.iter().copied().reduce(f64::min).ok_or("no case has such a name")?;
    let mean = (ratios.iter().map(|ratio| ratio.min(CAP).ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!("median {:.2}, worst {worst:.2}, capped mean {mean:.2}", median(ratios));
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(&std::env::args().skip(1).collect::<Vec<_>>()) else { return ExitCode::SUCCESS };
    eprintln!("ucx-bench: {error}");
    ExitCode::FAILURE
}
