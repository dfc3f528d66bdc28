//! A server that opens a table of its own to any number of clients, each of which claims a row and fills it.
//!
//! ```text
//! cargo run --example table -- serve 127.0.0.1:7000
//! cargo run --example table -- add 127.0.0.1:7000 "a row"
//! ```

use std::error::Error;
use std::net::SocketAddr;
use std::thread;

use ucx::config::Config;
use ucx::{Atomic, Context, Endpoint, Registration, Shared, block_on};

const ROW: usize = 64;
/// Row 0 starts with the number of rows that have been claimed.
const ROWS: usize = 1000;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

async fn read_number(peer: &Endpoint<Shared>) -> Outcome<usize> {
    let bytes = peer.read(vec![0; 2]).await?;
    Ok(u16::from_le_bytes([bytes[0], bytes[1]]).into())
}

async fn write_number(peer: &Endpoint<Shared>, number: usize) -> Outcome {
    peer.write(u16::try_from(number)?.to_le_bytes().to_vec()).await?;
    Ok(())
}

/// A read from the stream fails if the client dies, so this never waits for one that has gone.
async fn attend(client: Endpoint<Shared>, table: &Registration) -> Outcome {
    let key = table.key();
    write_number(&client, key.len()).await?;
    client.write(key).await?;
    let (row, mut text) = (read_number(&client).await?, [0; ROW]);
    table.read(row * ROW, &mut text)?;
    println!("row {row}: {}", String::from_utf8_lossy(&text).trim_end_matches('\0'));
    write_number(&client, row).await?;
    Ok(client.close().await?)
}

fn serve(context: &Context, address: SocketAddr) -> Outcome {
    let table = context.register(vec![0u64; ROWS * ROW / 8])?;
    let mut listener = context.shared_worker()?.listen(address)?;
    println!("listening on {}", listener.address());
    // With an executor, each client would be a task.
    thread::scope(|scope| {
        loop {
            let ((client, from), table) = (block_on(listener.accept()), &table);
            scope.spawn(move || {
                block_on(attend(client, table)).unwrap_or_else(|error| eprintln!("{from}: {error}"))
            });
        }
    })
}

async fn add(context: &Context, server: SocketAddr, text: &str) -> Outcome {
    if text.len() > ROW {
        return Err(format!("a row holds {ROW} bytes").into());
    }
    let server = context.shared_worker()?.dial(server, None)?;
    let key = server.read(vec![0; read_number(&server).await?]).await?;
    let table = server.open(&key)?;
    let row = 1 + table.atomic(0, Atomic::Add(1)).await? as usize;
    table.put(row * ROW, text.to_owned()).await?;
    // The put has arrived before the server hears of it.
    server.flush().await?;
    write_number(&server, row).await?;
    println!("added row {}", read_number(&server).await?);
    Ok(())
}

fn main() -> Outcome {
    let (context, arguments) = (Context::new(&Config::load()?)?, Vec::from_iter(std::env::args().skip(1)));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["serve", address] => serve(&context, address.parse()?),
        ["add", server, text] => block_on(add(&context, server.parse()?, text)),
        _ => Err("usage: table serve IP:PORT | table add IP:PORT TEXT".into()),
    }
}
