//! What tests with real processes share. Whatever goes wrong in here panics with its cause.
//!
//! ```text
//! let tree = Tree::staged();
//! let program = tree.compile("ping", &["tests/system/c/ping.c"], &[]);
//! let network = Network::new(2);
//! let server = network.host(0).enter(&tree.command(&program)).start();
//! network.host(1).enter(tree.command(&program).arg(network.host(0).address())).succeed();
//! server.finish().success();
//! ```

mod network;
mod process;
mod tree;

use std::path::{Path, PathBuf};
use std::{env, fs};

pub use network::{Host, Network, privileged};
pub use process::{Finished, Process, Run, TIME_LIMIT, wait_until, wrapped};
pub use tempfile::TempDir;
pub use tree::{Tree, compile};

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the kit lies two folders deep")
}

/// A folder under `target/` that outlives the test, for what is slow to make.
pub fn cache(name: &str) -> PathBuf {
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let folder = workspace().join(target).join("testkit").join(name);
    fs::create_dir_all(&folder).unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
    folder
}

/// An empty folder that goes away with the value.
pub fn scratch() -> TempDir {
    TempDir::with_prefix("ucx-test-").expect("cannot create a temporary folder")
}

/// Runs `make` once in a test run for each `stamp` file, and makes other threads and processes wait for it.
pub fn once_per_run(stamp: &Path, make: impl FnOnce()) {
    // scripts/test and nextest start many processes, and tell them which run they belong to.
    let run = env::var("TEST_RUN_ID").or_else(|_| env::var("NEXTEST_RUN_ID")).unwrap_or_else(|_| {
        static STARTED: std::sync::OnceLock<std::time::SystemTime> = std::sync::OnceLock::new();
        format!("{} {:?}", std::process::id(), STARTED.get_or_init(std::time::SystemTime::now))
    });
    let lock = fs::File::options().create(true).append(true).open(stamp).expect("cannot open a stamp file");
    lock.lock().expect("cannot lock a stamp file");
    if fs::read_to_string(stamp).expect("cannot read a stamp file") != run {
        make();
        fs::write(stamp, run).expect("cannot write a stamp file");
    }
}
