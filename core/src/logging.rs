//! The sink to which the core and all plugins log.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};
use std::time::{Duration, SystemTime};
use std::{env, process, slice};

use parking_lot::Mutex;
pub use ucx_plugin_api::log::warn_once;
use ucx_plugin_api::log::{self, Level};

use crate::config::Config;

enum Destination {
    Stdout,
    File(LogFile),
}

struct LogFile {
    file: File,
    path: PathBuf,
    limit: usize,
    backups: u16,
}

impl LogFile {
    fn open(path: &str, config: &Config) -> io::Result<Self> {
        // The program may change its folder before the file is full.
        let path = path::absolute(path)?;
        let file = File::options().append(true).create(true).open(&path)?;
        Ok(Self { file, path, limit: config.log_file_size, backups: config.log_file_rotate })
    }

    fn write(&self, line: &str) -> io::Result<()> {
        let is_full = |now: fs::Metadata| now.len() > 0 && now.len() + line.len() as u64 > self.limit as u64;
        if self.limit != usize::MAX && self.file.metadata().is_ok_and(is_full) {
            self.rotate()?;
        }
        (&self.file).write_all(line.as_bytes())
    }

    /// The file is copied and emptied rather than renamed, since other ranks may have it open.
    fn rotate(&self) -> io::Result<()> {
        let backup = |number: u16| self.path.with_added_extension(number.to_string());
        let kept = (1..self.backups).take_while(|&number| backup(number).exists()).count() as u16;
        for number in (1..=kept).rev() {
            let _ = fs::rename(backup(number), backup(number + 1));
        }
        if self.backups > 0 {
            let _ = fs::copy(&self.path, backup(1));
        }
        self.file.set_len(0)
    }
}

/// Standard error until it is set. A process has one log, so the first other choice stays.
static DESTINATION: OnceLock<Destination> = OnceLock::new();
static IS_STDERR_NAMED: AtomicBool = AtomicBool::new(false);
static STARTED: Once = Once::new();
static PINNED_LEVEL: Mutex<Option<Level>> = Mutex::new(None);
static DIVERSION: OnceLock<fn(Level, &str)> = OnceLock::new();

/// Makes [`init`] use this level, whatever its configuration says.
pub fn pin_level(level: Level) {
    *PINNED_LEVEL.lock() = Some(level);
}

/// Gives every line to `handler`, which may [`write`] it. The first handler given stays.
pub fn divert(handler: fn(Level, &str)) {
    DIVERSION.get_or_init(|| handler);
}

/// Applies `UCX_LOG_LEVEL` and `UCX_LOG_FILE`, and logs the configuration's warnings.
pub fn init(config: &Config) {
    STARTED.call_once(|| {});
    log::install(PINNED_LEVEL.lock().unwrap_or(config.log_level), sink);
    let place = config.log_file.strip_prefix("file:").unwrap_or(&config.log_file);
    match place.to_ascii_lowercase().as_str() {
        "" => {}
        "stderr" => IS_STDERR_NAMED.store(true, Relaxed),
        _ if DESTINATION.get().is_some() => {}
        "stdout" => drop(DESTINATION.set(Destination::Stdout)),
        _ => {
            let path = expand(place);
            match LogFile::open(&path, config) {
                Ok(file) => drop(DESTINATION.set(Destination::File(file))),
                Err(error) => {
                    warn_once(format!("logging to stderr, as UCX_LOG_FILE {path} cannot be opened: {error}"))
                }
            }
        }
    }
    config.warnings().into_iter().for_each(warn_once);
}

/// Makes logging work before there is a context, even if the settings are wrong.
pub fn ensure() {
    if !STARTED.is_completed() {
        init(&Config::load().unwrap_or_default());
    }
}

/// Fills in the `%` fields of a file name.
pub fn expand(template: &str) -> String {
    let mut path = String::new();
    let mut characters = template.chars();
    while let Some(character) = characters.next() {
        if character != '%' {
            path.push(character);
            continue;
        }
        path += &match characters.next() {
            Some('h') => host_name().into(),
            Some('p') => process::id().to_string(),
            Some('u' | 'i') => rustix::process::geteuid().as_raw().to_string(),
            Some('e') => {
                let program = PathBuf::from(env::args_os().next().unwrap_or_default());
                program.file_name().unwrap_or_default().display().to_string()
            }
            Some('c') => {
                let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
                (0..rustix::thread::CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap_or(0).to_string()
            }
            Some('t') => now().as_secs().to_string(),
            Some('%') | None => "%".into(),
            Some(other) => format!("%{other}"),
        };
    }
    path
}

pub fn host_name() -> &'static str {
    static NAME: OnceLock<String> = OnceLock::new();
    NAME.get_or_init(|| fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default()).trim()
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) unsafe extern "C" fn sink(level: Level, text: *const u8, length: usize) {
    // SAFETY: a sink's caller passes a valid range.
    let text = String::from_utf8_lossy(unsafe { slice::from_raw_parts(text, length) });
    DIVERSION.get().copied().unwrap_or(write)(level, &text);
}

/// Puts a line into the log, whatever its level.
pub fn write(level: Level, text: &str) {
    write_to(DESTINATION.get(), level, text);
}

/// The same for a line of the program's own, which it expects on standard output unless `UCX_LOG_FILE` is set.
pub fn write_for_program(level: Level, text: &str) {
    let usual = (!IS_STDERR_NAMED.load(Relaxed)).then_some(&Destination::Stdout);
    write_to(DESTINATION.get().or(usual), level, text);
}

fn write_to(destination: Option<&Destination>, level: Level, text: &str) {
    let (time, level) = (now(), format!("{level:?}").to_uppercase());
    let (seconds, micros) = (time.as_secs(), time.subsec_micros());
    // One write, so that the lines of many ranks do not mix.
    let line =
        format!("[{seconds}.{micros:06}] [{}:{}] UCX  {level:<5} {text}\n", host_name(), process::id());
    // There is nowhere to report a log that cannot be written.
    let _ = match destination {
        None => io::stderr().write_all(line.as_bytes()),
        Some(Destination::Stdout) => io::stdout().write_all(line.as_bytes()),
        Some(Destination::File(file)) => file.write(&line),
    };
}
