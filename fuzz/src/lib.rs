//! Fuzz targets. Each takes any bytes, and panics only on a fault in the code under test.

#[cfg(feature = "manifest")]
mod manifest;
mod packed;
mod peer;
mod settings;
mod single_copy;
mod wire;

pub struct Target {
    pub name: &'static str,
    /// Returns whether the input was accepted, as opposed to refused.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: &[Target] = &[
    Target { name: "wire", run: wire::run, seeds: wire::seeds },
    Target { name: "address", run: packed::address, seeds: packed::address_seeds },
    Target { name: "key", run: packed::key, seeds: packed::key_seeds },
    Target { name: "settings", run: settings::run, seeds: settings::seeds },
    #[cfg(feature = "manifest")]
    Target { name: "manifest", run: manifest::run, seeds: manifest::seeds },
];

/// Saves `contents` in a folder that holds nothing else.
fn saved_as(name: &str, contents: &[u8]) -> std::path::PathBuf {
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().expect("a temporary folder"));
    let path = FOLDER.with(|folder| folder.path().join(name));
    // Cutting a file short makes some file systems write it out.
    let _ = std::fs::remove_file(&path);
    std::fs::write(&path, contents).expect("a temporary file");
    path
}
