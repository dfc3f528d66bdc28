//! Where settings come from, and which of those places may say what.

use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ucx_plugin_api::settings::{Assignment, Settings};
use ucx_plugin_api::{Result, fail};

use super::file;
use super::location::{Location, is_privileged};
use super::machine::Property;

const MAX_FILE_SIZE: u64 = 1 << 20;

/// Settings that choose code to run or a file to write.
const PRIVILEGED: [&str; 3] = ["MODULE_DIR", "LOG_FILE", "PROFILE_FILE"];

/// The assignments so far, by their names as written.
#[derive(Default)]
pub struct Sources {
    pub written: Vec<Assignment>,
    pub warnings: Vec<String>,
    pub files: Vec<PathBuf>,
}

impl Sources {
    pub fn gather(extra_file: Option<&Path>) -> Result<Self> {
        let mut sources = Self::default();
        let from_environment =
            |name| env::var_os(name).filter(|folder| !folder.is_empty() && !is_privileged());
        let installed =
            Location::get().prefix().filter(|&prefix| prefix != "/").map(|prefix| prefix.join("etc/ucx"));
        let users = ["HOME", "UCX_CONFIG_DIR"].map(|name| from_environment(name).map(PathBuf::from));
        for folder in [Some("/etc/ucx".into()), installed].into_iter().chain(users).flatten() {
            sources.read_file(&folder.join("ucx.conf"))?;
        }
        if !is_privileged() {
            sources.read_current_folder()?;
        }
        if let Some(path) = extra_file {
            sources.read_file(path)?;
        }
        sources.read_environment();
        Ok(sources)
    }

    /// Jobs often run in folders that others can write to.
    fn read_current_folder(&mut self) -> Result<()> {
        let path = Path::new("./ucx.conf");
        let (Ok(entry), Ok(target)) = (fs::symlink_metadata(path), fs::metadata(path)) else { return Ok(()) };
        let trusted = [0, rustix::process::geteuid().as_raw()];
        if !trusted.contains(&entry.uid()) || !trusted.contains(&target.uid()) {
            self.warnings.push("./ucx.conf is ignored, because it belongs to another user".into());
            return Ok(());
        }
        let known = self.written.len();
        self.read_file(path)?;
        for line in self.written.split_off(known) {
            let is_same = |other: &Assignment| (&other.name, &other.value) == (&line.name, &line.value);
            if !line.name.ends_with("UCX_MODULE_DIR") {
                self.written.push(line);
            } else if !self.written.iter().any(is_same) {
                let Assignment { origin, name, .. } = line;
                self.warnings.push(format!("{origin}: {name} is ignored here; set it in the environment"));
            }
        }
        Ok(())
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        // Opening a pipe of that name would block.
        if !path.is_file() {
            return Ok(());
        }
        let name = path.display().to_string();
        let mut bytes = Vec::with_capacity(4096);
        if let Err(error) =
            File::open(path).and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        {
            self.warnings.push(format!("{name} is ignored: {error}"));
            return Ok(());
        }
        if bytes.len() as u64 > MAX_FILE_SIZE {
            fail!(EXCEEDS_LIMIT, "{name} is longer than 1 MiB, the limit for a file of settings");
        }
        let contents = file::parse(&name, &String::from_utf8_lossy(&bytes), Property::matches)?;
        self.written.extend(contents.assignments);
        self.warnings.extend(contents.warnings);
        self.files.push(path.into());
        Ok(())
    }

    fn read_environment(&mut self) {
        for (name, value) in env::vars_os() {
            let Some(name) = name.to_str().filter(|name| name.contains("UCX_")) else { continue };
            if is_privileged() && PRIVILEGED.iter().any(|setting| name.ends_with(setting)) {
                continue;
            }
            let (value, origin) = (value.to_string_lossy().trim().into(), format!("${name}"));
            self.written.push(Assignment { name: name.into(), value, origin });
        }
    }

    /// The `UCX_` names, and over them the `<prefix>_UCX_` ones.
    pub fn settings(&self, prefix: Option<&str>) -> Settings {
        let mut settings = Settings::default();
        for prefix in ["UCX_".into()].into_iter().chain(prefix.map(|prefix| format!("{prefix}_UCX_"))) {
            for Assignment { name, value, origin } in &self.written {
                if let Some(name) = name.strip_prefix::<&String>(&prefix).filter(|&name| name != "CONFIG_DIR")
                {
                    settings.assign(name, value, origin);
                }
            }
        }
        settings
    }
}
