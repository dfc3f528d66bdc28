//! File operations whose errors name the file.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sha2::Digest;

pub fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

pub fn create(path: &Path) -> Result<File> {
    path.parent().map(create_folder).transpose()?;
    File::create(path).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    create(path)?.write_all(content.as_ref()).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write(path, serde_json::to_string_pretty(value)? + "\n")
}

/// Puts a file in place in one step, so that a reader or a running program never sees half of it.
pub fn replace(path: &Path, mode: u32, mut content: impl io::Read) -> Result<()> {
    let folder = std::path::absolute(path)?.with_file_name("");
    create_folder(&folder)?;
    let mut attempt = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        io::copy(&mut content, file.as_file_mut())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes `path` a new, empty folder.
pub fn reset_folder(path: PathBuf) -> Result<PathBuf> {
    if path.exists() {
        // A build may leave folders that their owner cannot write.
        let open_up = |_| {
            crate::process::succeeds(std::process::Command::new("chmod").args(["-R", "u+rwX"]).arg(&path));
            fs::remove_dir_all(&path)
        };
        fs::remove_dir_all(&path)
            .or_else(open_up)
            .with_context(|| format!("cannot clear {}", path.display()))?;
    }
    create_folder(&path)?;
    Ok(path)
}

/// Removes a file or link, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
        .with_context(|| format!("cannot change {}", path.display()))
}

pub fn set_modified(path: &Path, seconds: u32) -> Result<()> {
    Ok(open(path)?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()))?)
}

/// Copies in pieces that fit a processor's cache, through one buffer for each thread.
pub fn copy(mut reader: impl io::Read, sink: &mut dyn Write) -> Result<u64> {
    thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut buffer = Some(BUFFER.take()).filter(|it| !it.is_empty()).unwrap_or_else(|| vec![0; 1 << 17]);
    let mut total = 0;
    loop {
        match reader.read(&mut buffer)? {
            0 => break,
            count => sink.write_all(&buffer[..count]).map(|()| total += count as u64)?,
        }
    }
    BUFFER.set(buffer);
    Ok(total)
}

/// The digest of a stream, in hex.
pub fn digest<D: Digest + Write>(reader: impl io::Read) -> Result<String> {
    let mut hasher = D::new();
    copy(reader, &mut hasher)?;
    Ok(hex::encode(hasher.finalize()))
}

pub fn md5(reader: impl io::Read) -> Result<[u8; 16]> {
    let mut hasher = md5::Context::new();
    copy(reader, &mut hasher)?;
    Ok(hasher.finalize().0)
}

pub fn sha256(path: &Path) -> Result<String> {
    digest::<sha2::Sha256>(open(path)?)
}

pub fn gzip(content: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(content)?;
    Ok(encoder.finish()?)
}

pub fn name_below(folder: &Path, path: &Path) -> Result<String> {
    let name = path.strip_prefix(folder)?.to_str().filter(|name| !name.contains(char::is_control));
    Ok(name.with_context(|| format!("{path:?} is not a printable UTF-8 name; rename it"))?.to_owned())
}

/// Everything below `folder`, in a fixed order and without following links, with its relative name.
pub fn walk(folder: &Path) -> Result<Vec<(String, walkdir::DirEntry)>> {
    let named = |entry: walkdir::Result<walkdir::DirEntry>| {
        let entry = entry?;
        Ok((name_below(folder, entry.path())?, entry))
    };
    walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().map(named).collect()
}
